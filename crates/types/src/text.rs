//! Users' text in messages and on terminals.

const ELLIPSIS: &str = "...";

/// `text` as one line of at most `max_chars` characters, ending in `...` if it was cut. Anything that could move a
/// cursor, start an escape sequence or reorder the line is written as an escape such as `\n` or `\u{1b}`.
pub fn safe(text: &str, max_chars: usize) -> String {
    let mut line = Vec::new();
    for character in text.chars() {
        if is_unsafe(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
        if line.len() > max_chars {
            line.truncate(max_chars.saturating_sub(ELLIPSIS.len()));
            return line.into_iter().chain(ELLIPSIS.chars()).take(max_chars).collect();
        }
    }
    line.into_iter().collect()
}

/// A short value, made [`safe`] and put in double quotes.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", safe(text, 80))
}

fn is_unsafe(character: char) -> bool {
    // The ranges are the direction marks, zero-width characters and line separators.
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}
