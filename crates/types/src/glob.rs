//! File name patterns, by the rules of Go's `filepath.Match`: `*`, `?`, `[a-z]`, `[^a-z]` and `\` to escape.

use std::{iter::Peekable, ops::RangeInclusive, str::Chars};

use crate::text;

/// A pattern that does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a valid glob", text::quoted(.0))]
pub struct Error(String);

/// Whether a key of `configInterrupts` is a pattern instead of a file's name.
pub fn is_glob(key: &str) -> bool {
    key.contains('*')
}

/// Parses `pattern`, and tries it on `name`.
pub fn matches(pattern: &str, name: &str) -> Result<bool, Error> {
    Glob::parse(pattern).map(|glob| glob.matches(name))
}

/// A parsed pattern.
#[derive(Clone, Debug)]
pub struct Glob(Vec<Token>);

#[derive(Clone, Debug)]
enum Token {
    Star,
    Any,
    Literal(char),
    Class { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Glob {
    /// Reads a pattern.
    pub fn parse(pattern: &str) -> Result<Self, Error> {
        let mut rest = pattern.chars().peekable();
        let mut tokens = Vec::new();
        while let Some(character) = rest.next() {
            let token = match character {
                '*' => Some(Token::Star),
                '?' => Some(Token::Any),
                '[' => class(&mut rest),
                '\\' => rest.next().map(Token::Literal),
                _ => Some(Token::Literal(character)),
            };
            tokens.push(token.ok_or_else(|| Error(pattern.to_owned()))?);
        }
        Ok(Self(tokens))
    }

    /// Whether the whole of `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        let (mut tokens, mut rest) = (self.0.iter(), name.chars());
        // Where to resume if the latest star has to take one more character.
        let mut retry = None;
        loop {
            match tokens.next() {
                Some(Token::Star) => retry = Some((tokens.clone(), rest.clone())),
                Some(token) if rest.next().is_some_and(|character| token.accepts(character)) => {}
                None if rest.as_str().is_empty() => return true,
                _ => {
                    let Some((after_star, remaining)) = &mut retry else { return false };
                    if remaining.next().is_none_or(|character| character == '/') {
                        return false;
                    }
                    (tokens, rest) = (after_star.clone(), remaining.clone());
                }
            }
        }
    }
}

impl Token {
    fn accepts(&self, character: char) -> bool {
        match self {
            Self::Star | Self::Any => character != '/',
            Self::Literal(literal) => character == *literal,
            Self::Class { negated, ranges } => ranges.iter().any(|range| range.contains(&character)) != *negated,
        }
    }
}

/// Reads a character class after its `[`.
fn class(rest: &mut Peekable<Chars<'_>>) -> Option<Token> {
    let negated = rest.next_if_eq(&'^').is_some();
    let mut ranges = Vec::new();
    while ranges.is_empty() || rest.next_if_eq(&']').is_none() {
        let low = class_member(rest)?;
        let high = if rest.next_if_eq(&'-').is_some() { class_member(rest)? } else { low };
        ranges.push(low..=high);
    }
    Some(Token::Class { negated, ranges })
}

fn class_member(rest: &mut Peekable<Chars<'_>>) -> Option<char> {
    match rest.next()? {
        '-' | ']' => None,
        '\\' => rest.next(),
        character => Some(character),
    }
}
