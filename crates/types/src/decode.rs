//! Reading objects from files and from raw JSON, with errors that name the field.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::text;

const MAX_MESSAGE: usize = 400;

/// Input that is not the object it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text does not parse.
    #[error("not valid YAML: {0}")]
    Yaml(String),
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

/// The documents of a YAML or JSON file, without the empty ones.
pub fn documents(yaml: &str) -> Result<Vec<Value>, Error> {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(yaml)
        .map_err(|error| Error::Yaml(text::safe(&error.without_snippet().to_string(), MAX_MESSAGE)))?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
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
