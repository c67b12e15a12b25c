//! JSON over HTTP. Objects stay untyped, so that tests see what a user sees and share no mistake with the product.

use anyhow::Context;
use http::{Method, Request, header};
use kube::{Client, Config};
use serde_json::Value;

use crate::{NAMESPACE, RUNTIME, block_on, wait};

pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";

/// A kind of Kubernetes object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind<'a> {
    pub api_version: &'a str,
    pub plural: &'a str,
    pub namespaced: bool,
}

impl<'a> Kind<'a> {
    pub const fn namespaced(api_version: &'a str, plural: &'a str) -> Self {
        Self { api_version, plural, namespaced: true }
    }

    pub const fn global(api_version: &'a str, plural: &'a str) -> Self {
        Self { api_version, plural, namespaced: false }
    }

    /// The path of all objects of this kind.
    pub fn all(&self) -> String {
        format!("{}/{}", group_path(self.api_version), self.plural)
    }

    /// The path of this kind's objects in a namespace, if it has namespaces.
    pub fn within(&self, namespace: &str) -> String {
        if !self.namespaced {
            return self.all();
        }
        format!("{}/namespaces/{namespace}/{}", group_path(self.api_version), self.plural)
    }

    /// The path of `namespace/name`. A bare name is in the operator's namespace.
    pub fn path(&self, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or((NAMESPACE, name));
        format!("{}/{name}", self.within(namespace))
    }
}

pub(crate) fn group_path(api_version: &str) -> String {
    if api_version.contains('/') { format!("/apis/{api_version}") } else { format!("/api/{api_version}") }
}

pub mod kinds {
    use super::Kind;

    const ADMISSION: &str = "admissionregistration.k8s.io/v1";

    pub const NODE: Kind = Kind::global("v1", "nodes");
    pub const POD: Kind = Kind::namespaced("v1", "pods");
    pub const CONFIG_MAP: Kind = Kind::namespaced("v1", "configmaps");
    pub const SECRET: Kind = Kind::namespaced("v1", "secrets");
    pub const SERVICE: Kind = Kind::namespaced("v1", "services");
    pub const EVENT: Kind = Kind::namespaced("events.k8s.io/v1", "events");
    pub const LEASE: Kind = Kind::namespaced("coordination.k8s.io/v1", "leases");
    pub const JOB: Kind = Kind::namespaced("batch/v1", "jobs");
    pub const PDB: Kind = Kind::namespaced("policy/v1", "poddisruptionbudgets");
    pub const CRD: Kind = Kind::global("apiextensions.k8s.io/v1", "customresourcedefinitions");
    pub const VALIDATING_WEBHOOKS: Kind = Kind::global(ADMISSION, "validatingwebhookconfigurations");
    pub const MUTATING_WEBHOOKS: Kind = Kind::global(ADMISSION, "mutatingwebhookconfigurations");
    pub const NODEWRIGHT: Kind = Kind::global("nodewright.nvidia.com/v1alpha1", "nodewrights");
    pub const POLICY: Kind = Kind::global("nodewright.nvidia.com/v1alpha1", "deploymentpolicies");
    pub const SKYHOOK: Kind = Kind::global("skyhook.nvidia.com/v1alpha1", "skyhooks");
    pub const LEGACY_POLICY: Kind = Kind::global("skyhook.nvidia.com/v1alpha1", "deploymentpolicies");
}

/// A server's answer.
#[derive(Debug)]
pub struct Reply {
    pub request: String,
    pub code: u16,
    pub text: String,
    /// `text` as JSON, or null.
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// The object; the request must have succeeded.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.is_ok(), "{} answered {}: {}", self.request, self.code, self.message());
        self.body
    }

    /// The reason given; the request must have been refused.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert!(!self.is_ok(), "{} should have been refused", self.request);
        self.message().to_owned()
    }

    fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or(&self.text)
    }
}

/// A connection to one server.
#[derive(Clone)]
pub struct Http {
    pub client: Client,
}

impl Http {
    /// For a server that we started on loopback. Its certificate is not checked.
    pub fn new(url: &str, token: Option<&str>) -> Self {
        let _runtime = RUNTIME.enter();
        let mut config = Config::new(url.parse().expect("parse a server's URL"));
        config.accept_invalid_certs = true;
        config.default_retry = false;
        config.auth_info.token = token.map(Into::into);
        Self { client: Client::try_from(config).expect("build an HTTP client") }
    }

    /// Sends a request, and leaves the reply's `body` undecoded.
    pub async fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> anyhow::Result<Reply> {
        let line = format!("{method} {path}");
        let request = Request::builder().method(method).uri(path);
        let request = match body {
            Some((media, body)) => request.header(header::CONTENT_TYPE, media).body(serde_json::to_vec(body)?.into()),
            None => request.body(Vec::new().into()),
        }?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            anyhow::Ok((head, body.collect_bytes().await?))
        };
        let (head, bytes) = tokio::time::timeout(wait::patience(), exchange).await?.with_context(|| line.clone())?;
        let warnings = head.headers.get_all(header::WARNING).iter().map(|value| warning_text(value.as_bytes()));
        Ok(Reply {
            request: line,
            code: head.status.as_u16(),
            text: String::from_utf8_lossy(&bytes).into_owned(),
            body: Value::Null,
            warnings: warnings.collect(),
        })
    }

    /// Sends a request that the server must answer.
    #[track_caller]
    pub fn call(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Reply {
        // An API server fills its cache of a custom resource on first use, and turns some requests away meanwhile.
        let answer = wait::until(path, || match block_on(self.send(method.clone(), path, body)) {
            Ok(reply) if reply.code == 429 && reply.text.contains("storage is (re)initializing") => Err(reply.text),
            answer => Ok(answer),
        });
        match answer {
            Ok(reply) => Reply { body: serde_json::from_str(&reply.text).unwrap_or_default(), ..reply },
            Err(error) => panic!("no answer to {path}: {error:#}"),
        }
    }

    /// The status code of a GET, if the server answers.
    pub fn probe(&self, path: &str) -> Option<u16> {
        block_on(self.send(Method::GET, path, None)).ok().map(|reply| reply.code)
    }
}

/// The text of a header such as `299 - "text"`.
fn warning_text(header: &[u8]) -> String {
    let header = String::from_utf8_lossy(header);
    serde_json::from_str(header.trim_start_matches("299 - ")).unwrap_or_else(|_| header.into_owned())
}

/// The members of a JSON array; none if it is absent.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string; empty if it is absent.
pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}
