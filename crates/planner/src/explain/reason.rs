//! A reason, and the commands that go with it.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    hold::{EndedBy, Hold},
    time,
};

/// One thing that a node is doing or waiting for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    /// One word, for programs.
    pub kind: &'static str,
    /// Short, and the same for nodes that wait for the same thing.
    pub summary: String,
    /// What is particular to this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// When it began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When time alone changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Who ends it, if it is a wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<EndedBy>,
    /// Whether it only waits for another node of its domain, which has the real reason.
    #[serde(skip)]
    pub is_for_a_mate: bool,
    /// What would move it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
}

/// A command that a user can run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remedy {
    /// Follows "To".
    pub purpose: &'static str,
    /// Quoted for a shell.
    pub command: String,
}

impl Reason {
    pub(super) fn new(kind: &'static str, summary: impl Into<String>) -> Self {
        Self { kind, summary: summary.into(), ..Self::default() }
    }

    pub(super) fn of(Hold { cause, since, until }: &Hold) -> Self {
        let reason = Self::new(cause.kind(), cause.to_string()).since(*since);
        Self { is_for_a_mate: cause.kind() == "Domain", until: *until, ended_by: Some(cause.ended_by()), ..reason }
    }

    pub(super) fn detail(self, detail: &str) -> Self {
        Self { detail: (!detail.is_empty()).then(|| detail.to_owned()), ..self }
    }

    /// Has the first few of these nodes or pods as its detail.
    pub(super) fn naming(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.detail(&some_of(&Vec::from_iter(names), 5))
    }

    pub(super) fn since(self, since: Option<Timestamp>) -> Self {
        Self { since: since.filter(time::is_known), ..self }
    }

    /// Adds a `kubectl` command.
    pub(super) fn to(mut self, purpose: &'static str, words: &[&str]) -> Self {
        let words: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
        self.remedies.push(Remedy { purpose, command: format!("kubectl {}", words.join(" ")) });
        self
    }
}

/// The commands get pasted into shells, and some of their words come from annotations.
fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:=".contains(it));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")).into() }
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: &[T], most: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggested_command_quotes_what_a_shell_would_obey() {
        let reason = Reason::new("", "").to("", &["delete", "pod", "a; reboot", "it's", "", "-n", "team-1"]);
        assert_eq!(reason.remedies[0].command, r"kubectl delete pod 'a; reboot' 'it'\''s' '' -n team-1");
    }
}
