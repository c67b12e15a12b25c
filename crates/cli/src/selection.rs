//! Picking nodes by the names and patterns on the command line.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use nodewright_planner::observed::View;
use nodewright_types::text;
use regex::Regex;

use crate::cluster::Node;

pub struct Selection {
    /// By name.
    pub nodes: Vec<Node>,
    /// The patterns that matched nothing.
    pub unmatched: Vec<String>,
}

/// With no patterns, every node.
pub fn select(mut nodes: Vec<Node>, patterns: &[String]) -> Result<Selection> {
    nodes.sort_by(|a, b| a.view.name.cmp(&b.view.name));
    let (mut chosen, mut unmatched) = (BTreeSet::new(), Vec::new());
    for pattern in patterns {
        let found = matching(pattern, nodes.iter().map(|node| node.view.name()))?;
        if found.is_empty() {
            unmatched.push(pattern.clone());
        }
        chosen.extend(found);
    }
    nodes.retain(|node| patterns.is_empty() || chosen.contains(node.view.name()));
    Ok(Selection { nodes, unmatched })
}

/// A node's exact name means that node alone, though the dots in it would make it a regular expression.
pub fn matching<'a>(pattern: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<BTreeSet<String>> {
    if names.clone().any(|name| name == pattern) {
        return Ok([pattern.to_owned()].into());
    }
    // Alone first, or an unbalanced `a)|(b` would escape the anchors.
    let whole_name = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        anyhow!("{} is not a valid regular expression: {cause}", text::quoted(pattern))
    })?;
    Ok(names.filter(|name| whole_name.is_match(name)).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(pattern: &str) -> Result<Vec<String>> {
        Ok(matching(pattern, ["gpu-1", "gpu-10", "a.b", "a-b", "old-gpu-2"].into_iter())?.into_iter().collect())
    }

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        assert_eq!(found("gpu-1").unwrap(), ["gpu-1"]);
        assert_eq!(found("gpu-.*").unwrap(), ["gpu-1", "gpu-10"]);
        assert_eq!(found("gpu-1|gpu-2").unwrap(), ["gpu-1"]);
        assert!(found("gpu").unwrap().is_empty());
    }

    #[test]
    fn a_name_with_dots_picks_only_that_node() {
        assert_eq!(found("a.b").unwrap(), ["a.b"]);
    }

    #[test]
    fn a_broken_pattern_is_refused_with_its_cause() {
        assert!(found("gpu-(").unwrap_err().to_string().ends_with("unclosed group"));
        assert!(found("gpu)|(2").is_err());
    }
}
