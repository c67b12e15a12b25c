//! Reading objects from files and from raw JSON, with errors that name the field.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{Error as YamlError, ExternalMessageSource, budget::BudgetBreach, granit_parser::ErrorKind};

use crate::text;

const MAX_MESSAGE: usize = 400;
const MAX_DEPTH: usize = 200;
/// Aliases are the one way for a small file to cost much. kubectl lets them make a document 100 times as large, and
/// add about 1.2 million values, each of which takes the parser one or two events.
const ALIAS_EVENTS_PER_BYTE: usize = 200;
const MAX_ALIAS_EVENTS: usize = 3_000_000;
const MAX_TEXT_MIB: usize = 256;

/// Input that is not the object it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text does not parse.
    #[error("not valid YAML: {0}")]
    Yaml(String),
    /// The text would cost too much to read.
    #[error("{0}")]
    TooLarge(String),
    /// A field has the wrong form.
    #[error("{path}: {message}")]
    Field {
        /// Such as `spec.priority`.
        path: String,
        /// What is wrong with it.
        message: String,
    },
}

/// Decodes an object. A field that is null counts as absent, as it does on the API server.
pub fn from_value<T: DeserializeOwned>(mut value: Value) -> Result<T, Error> {
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| Error::Field {
        path: text::safe(&error.path().to_string(), MAX_MESSAGE),
        message: text::safe(&error.inner().to_string(), MAX_MESSAGE),
    })
}

/// The documents of a YAML or JSON file, without the empty ones. The caller limits the file's size.
pub fn documents(yaml: &str) -> Result<Vec<Value>, Error> {
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(yaml, limits(yaml.len())).map_err(|error| reword(&error))?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// What is written out in the file is limited by the file's size alone.
fn limits(size: usize) -> serde_saphyr::Options {
    let alias_events = size.saturating_mul(ALIAS_EVENTS_PER_BYTE).min(MAX_ALIAS_EVENTS);
    let mut options = serde_saphyr::options! {
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
            max_recorded_anchor_events: size.saturating_add(alias_events),
            max_recorded_anchor_bytes: MAX_TEXT_MIB << 20,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            max_depth: MAX_DEPTH,
        },
    };
    options.alias_limits.max_total_replayed_events = alias_events;
    options
}

fn reword(error: &YamlError) -> Error {
    let mut cause = error;
    while let YamlError::AliasError { error, .. } = cause {
        cause = error;
    }
    let too_deep = format!("it is nested more than {MAX_DEPTH} levels deep");
    let is_recursion = |source: &ExternalMessageSource| matches!(source, ExternalMessageSource::Parser(it) if matches!(it.kind(), ErrorKind::RecursionLimitExceeded));
    let problem = match cause {
        YamlError::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep,
        YamlError::ExternalMessage { source, .. } if is_recursion(source) => too_deep,
        YamlError::Budget { .. } | YamlError::AliasReplayLimitExceeded { .. } => {
            "its aliases (*name) expand to far more than the file holds: look for anchors that repeat other anchors"
                .to_owned()
        }
        _ => return Error::Yaml(text::safe(&error.to_string(), MAX_MESSAGE)),
    };
    Error::TooLarge(error.location().map_or(problem.clone(), |at| format!("line {}: {problem}", at.line())))
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
