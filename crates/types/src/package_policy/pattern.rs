//! Lists of regular expressions that match a whole string.

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::text;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any_matches(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.0.is_match(text.as_bytes()))
    }

    /// An empty list sets no condition.
    pub fn accept(&self, text: &str) -> bool {
        self.is_empty() || self.any_matches(text)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        // Without Unicode, `\d` and `\w` mean what they do in RE2.
        let compile = |pattern: &str| RegexBuilder::new(pattern).unicode(false).build();
        // Alone first, or `a)|(b` would break out of the anchors.
        compile(&pattern).and_then(|_| compile(&format!("^(?:{pattern})$"))).map(Self).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{} is not a regular expression: {cause}", text::quoted(&pattern))
        })
    }
}
