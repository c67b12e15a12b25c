//! The NodeWright API: resources, keys, node state and validation. Nothing here does I/O.

#![deny(missing_docs)]

pub mod agent_protocol;
mod api;
pub mod conditions;
pub mod crd;
pub mod decode;
pub mod duration;
pub mod glob;
pub mod keys;
pub mod names;
pub mod package_policy;
pub mod quantity;
pub mod selector;
pub mod syntax;
pub mod taint;
pub mod text;
pub mod validation;
pub mod version;
pub mod window;

pub use api::*;
pub use duration::GoDuration;
pub use quantity::Quantity;

#[expect(clippy::expect_used, reason = "only maps with keys that are not strings fail, and callers have none")]
fn compact_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the value has only string keys")
}

/// Splits `12.5rest` into its whole digits, its fraction's digits and the rest. One of the two may have no digits.
fn split_decimal(text: &str) -> Option<(&str, &str, &str)> {
    fn digits(text: &str) -> (&str, &str) {
        text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
    }
    let (whole, rest) = digits(text);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), digits);
    (!whole.is_empty() || !fraction.is_empty()).then_some((whole, fraction, rest))
}
