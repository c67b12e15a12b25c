//! Values as Python prints them. The first agent was written in Python, and flag names and log lines keep its spelling.

use std::sync::LazyLock;

use regex::Regex;

pub fn boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

pub fn strings(items: &[String]) -> String {
    list(items.iter().map(|item| string(item)))
}

pub fn integers(items: &[i64]) -> String {
    list(items.iter().map(i64::to_string))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

fn string(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let body: String = text
        .chars()
        .map(|c| match c {
            '\t' | '\n' | '\r' | '\\' => c.escape_default().to_string(),
            _ if c == quote => format!("\\{c}"),
            _ if is_printable(c) => c.to_string(),
            '\0'..='\u{ff}' => format!("\\x{:02x}", u32::from(c)),
            '\u{100}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
            _ => format!("\\U{:08x}", u32::from(c)),
        })
        .collect();
    format!("{quote}{body}{quote}")
}

/// Python prints all but Unicode's separators and "other" characters.
fn is_printable(c: char) -> bool {
    static UNPRINTABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"[\p{C}\p{Z}]").ok());
    if c.is_ascii() {
        !c.is_ascii_control()
    } else {
        UNPRINTABLE.as_ref().is_some_and(|it| !it.is_match(&c.to_string()))
    }
}
