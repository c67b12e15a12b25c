//! Names a request as RBAC and the audit log do, without the object's name.

use http::{Method, Uri};

#[derive(Debug, PartialEq)]
pub(super) struct Call {
    pub verb: &'static str,
    /// The resource with its subresource, such as `pods/eviction`.
    pub resource: String,
}

impl Call {
    pub fn of(method: &Method, uri: &Uri) -> Self {
        let segments: Vec<&str> = uri.path().trim_matches('/').split('/').collect();
        let in_group = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let target = match in_group {
            ["namespaces", _, rest @ ..] if !rest.is_empty() => rest,
            rest => rest,
        };
        let resource = match target {
            [] => "discovery".to_owned(),
            [resource] | [resource, _] => (*resource).to_owned(),
            [resource, _, subresource, ..] => format!("{resource}/{subresource}"),
        };
        let verb = match *method {
            Method::GET if uri.query().unwrap_or_default().split('&').any(|pair| pair == "watch=true") => "watch",
            Method::GET if target.len() == 1 => "list",
            Method::GET => "get",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "other",
        };
        Self { verb, resource }
    }

    pub fn is_watch(&self) -> bool {
        self.verb == "watch"
    }

    pub fn writes(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_named_without_object_names() {
        for (method, uri, verb, resource) in [
            (Method::GET, "/api/v1/nodes?&limit=500", "list", "nodes"),
            (Method::GET, "/api/v1/nodes?&watch=true&timeoutSeconds=290", "watch", "nodes"),
            (Method::GET, "/api/v1/pods?labelSelector=watch%3Dtrue", "list", "pods"),
            (Method::GET, "/api/v1/namespaces/team", "get", "namespaces"),
            (Method::PATCH, "/api/v1/nodes/gpu-1/status?", "patch", "nodes/status"),
            (Method::POST, "/api/v1/namespaces/team/pods/job-0/eviction", "create", "pods/eviction"),
            (Method::PUT, "/apis/coordination.k8s.io/v1/namespaces/ns/leases/x", "update", "leases"),
            (Method::GET, "/apis/skyhook.nvidia.com/v1alpha1", "get", "discovery"),
        ] {
            assert_eq!(Call::of(&method, &uri.parse().unwrap()), Call { verb, resource: resource.into() }, "{uri}");
        }
    }
}
