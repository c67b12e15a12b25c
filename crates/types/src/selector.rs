//! Label selectors, matched against any store of labels.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::{syntax, text};

/// What is wrong with one requirement.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Its key is not a label key.
    #[error("{} is not a valid label key", text::quoted(.0))]
    Key(String),
    /// One of its values is not a label value.
    #[error("{} is not a valid label value", text::quoted(.0))]
    Value(String),
    /// Its operator is unknown.
    #[error("the operator {} is not one of In, NotIn, Exists, DoesNotExist", text::quoted(.0))]
    Operator(String),
    /// `In` or `NotIn` without values.
    #[error("the operator {0} needs at least one value")]
    MissingValues(String),
    /// `Exists` or `DoesNotExist` with values.
    #[error("the operator {0} takes no values")]
    UnexpectedValues(String),
}

/// Everything that is wrong with a selector.
pub fn validate(selector: &LabelSelector) -> Vec<Error> {
    let all_values = labels(selector).map(|(_, value)| value).chain(expressions(selector).flat_map(values));
    let bad_keys = keys(selector).filter(|key| !syntax::is_label_key(key)).map(|key| Error::Key(key.to_owned()));
    let bad_values = all_values.filter(|value| !syntax::is_label_value(value)).cloned().map(Error::Value);
    let bad_operators = expressions(selector).filter_map(|expression| {
        let operator = expression.operator.clone();
        match operator.as_str() {
            "In" | "NotIn" => values(expression).is_empty().then_some(Error::MissingValues(operator)),
            "Exists" | "DoesNotExist" => (!values(expression).is_empty()).then_some(Error::UnexpectedValues(operator)),
            _ => Some(Error::Operator(operator)),
        }
    });
    bad_keys.chain(bad_values).chain(bad_operators).collect()
}

/// Whether the selector has no requirement.
pub fn is_empty(selector: &LabelSelector) -> bool {
    keys(selector).next().is_none()
}

/// The label keys that the selector reads.
pub fn keys(selector: &LabelSelector) -> impl Iterator<Item = &str> {
    labels(selector).map(|(key, _)| key.as_str()).chain(expressions(selector).map(|expression| expression.key.as_str()))
}

/// Whether the labels that `label` looks up meet every requirement. An empty selector matches everything, and an
/// unknown operator nothing.
pub fn matches<'a>(selector: &LabelSelector, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    labels(selector).all(|(key, value)| label(key) == Some(value))
        && expressions(selector).all(|expression| {
            let found = label(&expression.key);
            let listed = || values(expression).iter().any(|value| found == Some(value));
            match expression.operator.as_str() {
                "In" => listed(),
                "NotIn" => !listed(),
                "Exists" => found.is_some(),
                "DoesNotExist" => found.is_none(),
                _ => false,
            }
        })
}

/// [`matches()`] for labels in a map.
pub fn matches_labels(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    matches(selector, |key| labels.get(key).map(String::as_str))
}

/// The selector as a `labelSelector` query, in a canonical order. An invalid selector is refused, since its text
/// could read as other requirements.
pub fn to_query(selector: &LabelSelector) -> Result<String, Error> {
    if let Some(error) = validate(selector).into_iter().next() {
        return Err(error);
    }
    let equalities = labels(selector).map(|(key, value)| format!("{key}={value}"));
    let others = expressions(selector).map(|expression| {
        let (key, mut values) = (&expression.key, values(expression).to_vec());
        values.sort();
        match expression.operator.as_str() {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    let mut requirements: Vec<_> = equalities.chain(others).collect();
    requirements.sort();
    Ok(requirements.join(","))
}

/// Reads a selector as kubectl takes it, such as `team=vision,tier in (train,eval),!scratch`.
pub fn from_query(query: &str) -> Result<LabelSelector, Error> {
    let mut depth = 0;
    let requirements = query.split(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    let selector =
        LabelSelector { match_expressions: Some(requirements.map(requirement).collect()), match_labels: None };
    validate(&selector).into_iter().next().map_or(Ok(selector), Err)
}

/// What it cannot take apart is left whole as the key, for validation to refuse.
fn requirement(text: &str) -> LabelSelectorRequirement {
    let text = text.trim();
    let listed = text.strip_suffix(')').and_then(|text| text.split_once('(')).and_then(|(head, values)| {
        let (key, operator) = head.trim_end().rsplit_once(' ')?;
        Some((key, [("in", "In"), ("notin", "NotIn")].iter().find(|(word, _)| *word == operator)?.1, Some(values)))
    });
    let compared = [("!=", "NotIn"), ("==", "In"), ("=", "In")]
        .into_iter()
        .find_map(|(sign, operator)| text.split_once(sign).map(|(key, value)| (key, operator, Some(value))));
    let absent = text.strip_prefix('!').map(|key| (key, "DoesNotExist", None));
    let (key, operator, values) = listed.or(compared).or(absent).unwrap_or((text, "Exists", None));
    let values = values.map(|values| values.split(',').map(|value| value.trim().to_owned()).collect());
    LabelSelectorRequirement { key: key.trim().to_owned(), operator: operator.to_owned(), values }
}

fn labels(selector: &LabelSelector) -> impl Iterator<Item = (&String, &String)> {
    selector.match_labels.iter().flatten()
}

fn expressions(selector: &LabelSelector) -> impl Iterator<Item = &LabelSelectorRequirement> {
    selector.match_expressions.iter().flatten()
}

fn values(expression: &LabelSelectorRequirement) -> &[String] {
    expression.values.as_deref().unwrap_or_default()
}
