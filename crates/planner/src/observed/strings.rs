//! Labels and annotations, stored once however many nodes carry them.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    fmt,
    sync::Arc,
};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};

/// A small sorted map of shared strings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StringMap(Box<[(Arc<str>, Arc<str>)]>);

impl StringMap {
    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.get_shared(key).map(|value| &**value)
    }

    /// The same, cheap to keep.
    pub fn get_shared(&self, key: &str) -> Option<&Arc<str>> {
        let index = self.0.binary_search_by(|(candidate, _)| (**candidate).cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    /// Whether it has the key.
    pub fn contains(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Whether the key is set to `true`.
    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some(nodewright_types::keys::TRUE)
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// In order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    /// The keys that start with this prefix.
    pub fn keys_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let first = self.0.partition_point(|(key, _)| **key < *prefix);
        self.0[first..].iter().map(|(key, _)| &**key).take_while(move |key| key.starts_with(prefix))
    }

    /// The keys that only one of the two maps has, or that they give different values.
    pub fn differing_keys<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let (mut mine, mut theirs) = (self.0.iter().peekable(), other.0.iter().peekable());
        std::iter::from_fn(move || {
            while mine.next_if(|pair| theirs.next_if_eq(pair).is_some()).is_some() {}
            let key = [mine.peek(), theirs.peek()].into_iter().flatten().map(|&(key, _)| key).min()?;
            mine.next_if(|(candidate, _)| candidate == key);
            theirs.next_if(|(candidate, _)| candidate == key);
            Some(&**key)
        })
    }

    /// A copy with the given keys set, or removed where the value is `None`.
    pub fn with<'a>(&self, changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        let mut map: BTreeMap<_, _> = self.0.iter().cloned().collect();
        for (key, value) in changes {
            match value {
                Some(value) => map.insert(key.into(), value.into()),
                None => map.remove(key),
            };
        }
        Self(map.into_iter().collect())
    }
}

impl<K: Into<Arc<str>>, V: Into<Arc<str>>> FromIterator<(K, V)> for StringMap {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs: Vec<(Arc<str>, _)> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        // The API server sends them in order.
        match pairs.is_sorted_by(|one, next| one.0 < next.0) {
            true => Self(pairs.into()),
            false => Self(BTreeMap::from_iter(pairs).into_iter().collect()),
        }
    }
}

/// Every watch event has a hundred labels, so they are read with no tree and one allocation for each string.
impl<'de> Deserialize<'de> for StringMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Pairs)
    }
}

struct Pairs;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Pairs {
    type Value = StringMap;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map of strings")
    }

    fn visit_unit<E>(self) -> Result<StringMap, E> {
        Ok(StringMap::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<StringMap, A::Error> {
        let mut pairs = Vec::<(Arc<str>, Arc<str>)>::new();
        while let Some((Text(key), Text(value))) = map.next_entry()? {
            pairs.push((key.into(), value.into()));
        }
        Ok(pairs.into_iter().collect())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Interner {
    strings: HashSet<Arc<str>>,
    purge_at: usize,
}

impl Interner {
    /// Makes `map` share its strings with equal ones seen before.
    pub fn share(&mut self, map: &mut StringMap) {
        for string in map.0.iter_mut().flat_map(|(key, value)| [key, value]) {
            match self.strings.get(&**string) {
                Some(known) => *string = known.clone(),
                None => drop(self.strings.insert(string.clone())),
            }
        }
        if self.strings.len() > self.purge_at {
            self.strings.retain(|string| Arc::strong_count(string) > 1);
            self.purge_at = self.strings.len() + self.strings.len() / 4 + 256;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differing_keys_are_those_added_removed_or_changed() {
        let one = StringMap::from_iter([("a", "1"), ("b", "1"), ("c", "1"), ("e", "1")]);
        let other = StringMap::from_iter([("b", "1"), ("c", "2"), ("d", "1"), ("e", "1"), ("f", "1")]);
        assert_eq!(one.differing_keys(&other).collect::<Vec<_>>(), ["a", "c", "d", "f"]);
        assert_eq!(one.differing_keys(&one).count(), 0);
    }

    #[test]
    fn a_map_is_read_in_any_order_and_null_is_empty() {
        let read = |json| serde_json::from_str::<StringMap>(json).unwrap();
        assert_eq!(read(r#"{"b": "\"", "a": "1"}"#), StringMap::from_iter([("a", "1"), ("b", "\"")]));
        assert_eq!(read("null"), StringMap::default());
    }

    #[test]
    fn strings_that_no_node_carries_any_more_are_dropped() {
        let mut interner = Interner::default();
        let mut kept = StringMap::from_iter([("zone", "a")]);
        interner.share(&mut kept);
        for round in 0..10_000 {
            interner.share(&mut StringMap::from_iter([("heartbeat", round.to_string())]));
        }
        let mut equal = StringMap::from_iter([("zone", "a")]);
        interner.share(&mut equal);
        assert!(interner.strings.len() < 1000);
        assert!(Arc::ptr_eq(kept.get_shared("zone").unwrap(), equal.get_shared("zone").unwrap()));
    }
}
