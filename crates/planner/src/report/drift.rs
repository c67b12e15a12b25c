//! The conditions for packages that are not known to be in effect.

use nodewright_types::conditions as types;

use super::{conditions::Conditions, survey::Survey};
use crate::record::Answer;

pub(super) fn add(conditions: &mut Conditions, survey: &Survey) {
    let kinds =
        [(Answer::NotInEffect, types::DRIFTED, "CheckFailed"), (Answer::Unknown, types::UNVERIFIED, "CheckCannotRun")];
    for (wanted, type_, reason) in kinds {
        let lines = survey.nodes.iter().flat_map(|node| {
            let findings = node.summary.findings.iter().filter(|(_, answer, _)| *answer == wanted);
            findings.map(|(package, _, words)| format!("{package} on {}: {words}", node.name))
        });
        conditions.raise_for(type_, reason, lines);
    }
}
