//! Taints, and the tolerations that match them.

use k8s_openapi::api::core::v1::{Taint, Toleration};

use crate::{keys, syntax, text};

/// What a taint's effect can be.
pub const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// The longest key of the runtime-required taint, which becomes part of an annotation's key.
const MAX_RUNTIME_REQUIRED_KEY: usize = syntax::MAX_LABEL - keys::AUTO_TAINT_STEM.len();

/// Text that is not a taint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It has the wrong form.
    #[error("{} is not a taint of the form key[=value]:effect", text::quoted(.0))]
    Form(String),
    /// Its key is not a label key.
    #[error("{} is not a valid taint key", text::quoted(.0))]
    Key(String),
    /// Its value is not a label value.
    #[error("{} is not a valid taint value", text::quoted(.0))]
    Value(String),
    /// Its effect is not one of [`EFFECTS`].
    #[error("the effect {} is not one of {}", text::quoted(.0), EFFECTS.join(", "))]
    Effect(String),
    /// Its key does not fit in the `autoTaint_` annotation.
    #[error("the taint key {} must have no \"/\" and at most {MAX_RUNTIME_REQUIRED_KEY} characters", text::quoted(.0))]
    RuntimeRequiredKey(String),
}

/// Reads `key[=value]:effect`, as `kubectl taint` does.
pub fn parse(text: &str) -> Result<Taint, Error> {
    let (pair, effect) = text.split_once(':').ok_or_else(|| Error::Form(text.to_owned()))?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    if !syntax::is_label_key(key) {
        Err(Error::Key(key.to_owned()))
    } else if !syntax::is_label_value(value) {
        Err(Error::Value(value.to_owned()))
    } else if !EFFECTS.contains(&effect) {
        Err(Error::Effect(effect.to_owned()))
    } else {
        Ok(new(key, value, effect))
    }
}

/// Like [`parse`], for a taint whose key must also fit in the `autoTaint_` annotation.
pub fn parse_runtime_required(text: &str) -> Result<Taint, Error> {
    let taint = parse(text)?;
    if taint.key.contains('/') || taint.key.len() > MAX_RUNTIME_REQUIRED_KEY {
        return Err(Error::RuntimeRequiredKey(taint.key));
    }
    Ok(taint)
}

/// [`keys::LEGACY_RUNTIME_REQUIRED_TAINT`].
pub fn legacy_runtime_required() -> Taint {
    new(keys::LEGACY_GROUP, "runtime-required", "NoSchedule")
}

fn new(key: &str, value: &str, effect: &str) -> Taint {
    let value = (!value.is_empty()).then(|| value.to_owned());
    Taint { key: key.to_owned(), value, effect: effect.to_owned(), time_added: None }
}

/// Writes a taint as [`parse`] reads it.
pub fn format(taint: &Taint) -> String {
    match or_empty(&taint.value) {
        "" => format!("{}:{}", taint.key, taint.effect),
        value => format!("{}={value}:{}", taint.key, taint.effect),
    }
}

/// Whether two taints have the same key, value and effect.
pub fn same(left: &Taint, right: &Taint) -> bool {
    left.key == right.key && or_empty(&left.value) == or_empty(&right.value) && left.effect == right.effect
}

/// The scheduler's rule: an empty key or effect matches any, and the operator defaults to `Equal`.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let value_matches = match or_empty(&toleration.operator) {
        "" | "Equal" => or_empty(&toleration.value) == or_empty(&taint.value),
        operator => operator == "Exists",
    };
    value_matches
        && ["", &taint.key].contains(&or_empty(&toleration.key))
        && ["", &taint.effect].contains(&or_empty(&toleration.effect))
}

/// Whether any of them [`tolerates`] the taint.
pub fn is_tolerated(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| tolerates(toleration, taint))
}

/// The toleration of exactly this taint.
pub fn toleration_for(taint: &Taint) -> Toleration {
    Toleration {
        key: Some(taint.key.clone()),
        operator: Some("Equal".to_owned()),
        value: taint.value.clone(),
        effect: Some(taint.effect.clone()),
        toleration_seconds: None,
    }
}

pub(crate) fn or_empty(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or_default()
}
