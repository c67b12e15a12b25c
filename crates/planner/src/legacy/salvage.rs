//! Reading an object that was stored under a laxer schema.

use nodewright_types::decode;
use serde_json::{Value, json};

use super::Specified;

/// As much of an object as decodes, and why its spec does not. Even then it can be told so, and be let go.
pub fn salvage<K: Specified>(object: &Value) -> Result<(K, Option<decode::Error>), decode::Error> {
    let with = |part: &str| decode::from_value::<K>(json!({"metadata": object["metadata"], part: object[part]}));
    match with("spec") {
        Ok(without_status) => Ok((decode::from_value(object.clone()).unwrap_or(without_status), None)),
        Err(fault) => Ok((with("status").or_else(|_| with("metadata"))?, Some(fault))),
    }
}
