//! The API server's own record of who asked for what.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use serde::Deserialize;

/// One request: any write but the kubelet's, or any request of a ServiceAccount.
#[derive(Clone, Debug)]
pub struct Call {
    pub user: String,
    pub verb: String,
    /// With its subresource, as in `pods/eviction`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// The path and the query.
    pub uri: String,
    pub code: u16,
    /// Whether RBAC refused it.
    pub forbidden: bool,
    /// What the package policy noted of it in the mode `Audit`.
    pub package_policy: String,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.resource.ends_with("reviews")
    }

    pub fn is_by_operator(&self) -> bool {
        self.user.starts_with("system:serviceaccount:") && self.user.ends_with("controller-manager")
    }

    /// A write by the operator other than the renewal of its Lease.
    pub fn is_operator_write(&self) -> bool {
        self.is_by_operator() && self.is_write() && self.resource != "leases"
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} ({})", self.verb, self.resource, self.name, self.code)
    }
}

/// Follows the audit log from the moment it was opened.
pub(crate) struct AuditLog {
    reader: BufReader<File>,
    line: Vec<u8>,
    calls: Vec<Call>,
}

impl AuditLog {
    pub fn follow(path: PathBuf) -> Self {
        let mut file = File::open(path).expect("open the audit log");
        file.seek(SeekFrom::End(0)).expect("skip earlier scenarios in the audit log");
        Self { reader: BufReader::new(file), line: Vec::new(), calls: Vec::new() }
    }

    pub fn calls(&mut self) -> &mut [Call] {
        while self.reader.read_until(b'\n', &mut self.line).expect("read the audit log") > 0 {
            if self.line.ends_with(b"\n") {
                // Killing the API server can tear a line.
                self.calls.extend(serde_json::from_slice::<Entry>(&self.line).ok().map(Call::from));
                self.line.clear();
            }
        }
        &mut self.calls
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: Fields,
    #[serde(default)]
    object_ref: Fields,
    #[serde(default)]
    response_status: Fields,
    #[serde(default)]
    annotations: Fields,
}

/// The fields that we read from an entry's parts.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    username: String,
    resource: String,
    subresource: Option<String>,
    namespace: String,
    name: String,
    code: u16,
    #[serde(rename = "authorization.k8s.io/decision")]
    decision: String,
    #[serde(
        rename = "validate-nodewright.nvidia.com/package-policy",
        alias = "validate-skyhook.nvidia.com/package-policy"
    )]
    package_policy: String,
}

impl From<Entry> for Call {
    fn from(entry: Entry) -> Self {
        let Fields { resource, subresource, namespace, name, .. } = entry.object_ref;
        Self {
            user: entry.user.username,
            verb: entry.verb,
            resource: subresource.map_or(resource.clone(), |part| format!("{resource}/{part}")),
            namespace,
            name,
            uri: entry.uri,
            code: entry.response_status.code,
            forbidden: entry.annotations.decision == "forbid",
            package_policy: entry.annotations.package_policy,
        }
    }
}
