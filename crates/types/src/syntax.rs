//! What Kubernetes, and we, accept as a name.

/// The longest label value, DNS label, or name part of a label key.
pub const MAX_LABEL: usize = 63;
/// The longest object name or ConfigMap key.
pub const MAX_SUBDOMAIN: usize = 253;
/// The longest package name. `<name>-post-interruptcheck` must fit in a container's name.
pub const MAX_PACKAGE_NAME: usize = 43;

/// A label, annotation or taint key, or a resource name: a name with an optional `prefix/`.
pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// A label's or a taint's value, which may be empty.
pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || (value.len() <= MAX_LABEL && is_word(value, u8::is_ascii_alphanumeric, b"-_."))
}

/// A container or volume name.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= MAX_LABEL && is_word(name, is_lower_alphanumeric, b"-")
}

/// The name of a Node, Pod, ConfigMap or custom resource.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN && name.split('.').all(|part| is_word(part, is_lower_alphanumeric, b"-"))
}

/// A key of `spec.packages`.
pub fn is_package_name(name: &str) -> bool {
    (2..=MAX_PACKAGE_NAME).contains(&name.len()) && is_word(name, u8::is_ascii_lowercase, b"-0123456789")
}

/// A ConfigMap key, which becomes a file in one folder.
pub fn is_file_name(name: &str) -> bool {
    (1..=MAX_SUBDOMAIN).contains(&name.len())
        && name != "."
        && !name.starts_with("..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_lower_alphanumeric(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

/// Whether `text` starts and ends with an `edge` byte and has only those and `inner` ones between.
fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}
