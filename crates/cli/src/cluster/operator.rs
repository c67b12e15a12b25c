//! Finding the operator's Deployment, and reading its version and settings from it.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Taint},
};
use kube::{Api, ResourceExt, api::ListParams};
use nodewright_planner::Settings;
use nodewright_types::{
    Image,
    package_policy::{self, PackagePolicy},
    taint,
};

use super::{Cluster, RequestError};
use crate::output;

const LABEL: &str = "control-plane=controller-manager";
const LEGACY_NAMESPACE: &str = "skyhook";
const PRODUCT_NAMES: [&str; 2] = ["nodewright", "skyhook"];
const TAINT_VARIABLE: &str = "RUNTIME_REQUIRED_TAINT";

pub struct Operator(Deployment);

impl Cluster {
    /// The operators in the first place that has any. An empty answer means that every place could be looked at.
    pub async fn operators(&self) -> Result<Vec<Operator>, RequestError> {
        let usual = Settings::default().namespace;
        let places = match &self.namespace {
            Some(namespace) => vec![Some(namespace.as_str())],
            None => vec![Some(usual.as_str()), Some(LEGACY_NAMESPACE), None],
        };
        let mut refusal = None;
        for place in places {
            let api = place.map_or_else(|| self.api(), |namespace| Api::namespaced(self.client.clone(), namespace));
            match self.list(&api, ListParams::default().labels(LABEL)).await {
                Ok(deployments) => {
                    let operators: Vec<_> = deployments.into_iter().map(Operator).filter(Operator::is_ours).collect();
                    if !operators.is_empty() {
                        return Ok(operators);
                    }
                }
                Err(error) if error.is_refusal() => refusal = Some(error),
                Err(error) => return Err(error),
            }
        }
        refusal.map_or(Ok(Vec::new()), Err)
    }

    pub async fn operator(&self) -> Result<Option<Operator>, RequestError> {
        let operator = self.operators().await?.into_iter().next();
        if self.namespace.is_none() && operator.as_ref().is_some_and(|it| it.namespace() == LEGACY_NAMESPACE) {
            output::note(format_args!("Note: using the operator in the namespace \"{LEGACY_NAMESPACE}\""));
        }
        Ok(operator)
    }

    /// The operator's settings. Where they cannot be read, says so and goes on with the defaults.
    pub async fn settings(&self) -> Settings {
        let defaults = |namespace: Option<&str>| {
            let defaults = Settings::default();
            Settings { namespace: namespace.map_or(defaults.namespace.clone(), str::to_owned), ..defaults }
        };
        let assume_defaults = |cause: anyhow::Error, namespace| {
            output::warn(format_args!("assuming that the operator has its default settings: {cause}"));
            defaults(namespace)
        };
        match self.operator().await {
            Ok(Some(operator)) => {
                operator.settings().unwrap_or_else(|error| assume_defaults(error, Some(operator.namespace())))
            }
            Ok(None) => defaults(self.namespace.as_deref()),
            Err(error) => assume_defaults(error.into(), self.namespace.as_deref()),
        }
    }
}

impl Operator {
    /// Many operators carry the label, so the product's name must be in an image or a label too.
    fn is_ours(&self) -> bool {
        let images = self.containers().iter().filter_map(|container| container.image.as_ref());
        let labels = self.0.labels().iter().flat_map(|(key, value)| [key, value]);
        images.chain(labels).any(|text| PRODUCT_NAMES.iter().any(|name| text.to_lowercase().contains(name)))
    }

    fn containers(&self) -> &[Container] {
        self.0.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()).map_or(&[], |pod| &pod.containers)
    }

    /// Older charts put a metrics proxy beside it.
    fn manager(&self) -> Option<&Container> {
        self.containers().iter().find(|container| container.name == "manager").or(self.containers().first())
    }

    fn namespace(&self) -> &str {
        self.0.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn version(&self) -> Option<&str> {
        let label = self.0.labels().get("app.kubernetes.io/version").map(String::as_str);
        label.filter(|version| !version.is_empty()).or_else(|| Image::split(self.manager()?.image.as_ref()?).tag)
    }

    /// An error if the Deployment only refers to the value.
    fn variable(&self, name: &str) -> Result<Option<&str>> {
        match self.manager().and_then(|it| it.env.as_ref()?.iter().rfind(|variable| variable.name == name)) {
            Some(variable) if variable.value_from.is_some() => {
                bail!("Deployment {}/{} sets {name} through valueFrom", self.namespace(), self.0.name_any())
            }
            variable => Ok(variable.map(|variable| variable.value.as_deref().unwrap_or_default())),
        }
    }

    /// Reads this one setting alone, since the operator may be one whose other settings differ from ours.
    pub fn runtime_required_taint(&self) -> Result<Taint> {
        match self.variable(TAINT_VARIABLE)? {
            Some(value) => taint::parse(value).with_context(|| format!("the operator's {TAINT_VARIABLE} is invalid")),
            None => Ok(Settings::default().runtime_required_taint),
        }
    }

    pub fn package_policy(&self) -> Result<Option<PackagePolicy>> {
        Ok(PackagePolicy::parse(self.variable(package_policy::VARIABLE)?.unwrap_or_default())?)
    }

    fn settings(&self) -> Result<Settings> {
        Ok(Settings::from_environment(|name| match (name, self.variable(name)) {
            ("NAMESPACE", Ok(None) | Err(_)) => Some(self.namespace().to_owned()),
            (_, Ok(value)) => value.map(str::to_owned),
            (_, Err(error)) => {
                output::warn(format_args!("{error}; assuming its default"));
                None
            }
        })?)
    }
}
