//! Reads [`Settings`] from environment variables: the operator's own, or those of its Deployment.

use std::fmt::Display;

use jiff::SignedDuration;
use nodewright_types::{agent_protocol::Protocol, duration, selector, syntax, taint, text};

use crate::{Settings, budget::Share, settings::Claim};

/// A variable whose value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {name}={}: {reason}", text::quoted(.value))]
pub struct InvalidSetting {
    /// The variable.
    pub name: &'static str,
    /// What it was set to.
    pub value: String,
    /// What it must be.
    pub reason: String,
}

/// Variables, looked up by name.
pub struct Environment<F>(pub F);

impl<F: Fn(&str) -> Option<String>> Environment<F> {
    /// The parsed value, or `default` if the variable is not set. An empty value is parsed like any other.
    pub fn read<T, E: Display>(
        &self,
        name: &'static str,
        default: T,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, InvalidSetting> {
        let Some(value) = self.0(name) else { return Ok(default) };
        parse(&value).map_err(|reason| InvalidSetting { name, reason: reason.to_string(), value })
    }
}

impl Settings {
    /// Unset variables give the defaults.
    pub fn from_environment(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, InvalidSetting> {
        let (env, default) = (Environment(lookup), Self::default());
        let agent_image = env.read("AGENT_IMAGE", default.agent_image, image)?;
        let spoken = if is_nvidia_agent(&agent_image) { Protocol::V1 } else { default.agent_protocol };
        let minute = SignedDuration::from_mins(1);
        Ok(Self {
            namespace: env.read("NAMESPACE", default.namespace, dns_label)?,
            image_pull_secret: env.read("IMAGE_PULL_SECRET", default.image_pull_secret, optional(object_name))?,
            copy_dir_root: env.read("COPY_DIR_ROOT", default.copy_dir_root, host_folder)?,
            agent_log_root: env.read("AGENT_LOG_ROOT", default.agent_log_root, host_folder)?,
            reapply_on_reboot: env.read("REAPPLY_ON_REBOOT", default.reapply_on_reboot, flag)?,
            runtime_required_taint: env.read(
                "RUNTIME_REQUIRED_TAINT",
                default.runtime_required_taint,
                taint::parse_runtime_required,
            )?,
            agent_protocol: env.read("AGENT_PROTOCOL", spoken, |value| protocol(value, spoken))?,
            agent_image,
            succeeded_pod_ttl: env.read("JOB_TTL_SUCCEEDED", default.succeeded_pod_ttl, at_least(minute))?,
            failed_pod_ttl: env.read("JOB_TTL_FAILED", default.failed_pod_ttl, at_least(minute))?,
            stage_timeout: env.read("JOB_STAGE_TIMEOUT", default.stage_timeout, |value| {
                at_least(SignedDuration::ZERO)(value).map(|timeout| Some(timeout).filter(|it| !it.is_zero()))
            })?,
            backoff_limit: env.read("JOB_BACKOFF_LIMIT", default.backoff_limit, |value| {
                value.parse().map_err(|_| "must be a whole number, 0 or more")
            })?,
            legacy_cleanup_delay: env.read("LEGACY_CLEANUP_DELAY", default.legacy_cleanup_delay, duration::parse)?,
            resync_interval: env.read("DEFAULT_INTERVAL", default.resync_interval, at_least(minute))?,
            max_unavailable: env.read("MAX_UNAVAILABLE", default.max_unavailable, optional(share))?,
            hold_nodes: env.read("HOLD_NODES", default.hold_nodes, claims)?,
            protected_pods: env.read("PROTECTED_PODS", default.protected_pods, |value| {
                (!value.trim().is_empty()).then(|| selector::from_query(value)).transpose()
            })?,
            package_priority_class: env.read("PACKAGE_PRIORITY_CLASS", None, optional(object_name))?,
        })
    }
}

type Parsed<T> = Result<T, &'static str>;

/// A boolean in any of Go's spellings.
pub fn flag(value: &str) -> Parsed<bool> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("must be true or false"),
    }
}

/// Such as the name of a namespace.
pub fn dns_label(value: &str) -> Parsed<String> {
    syntax::is_dns_label(value).then(|| value.to_owned()).ok_or("must be 1 to 63 lower-case letters, digits or '-'")
}

/// Such as the name of a Secret.
pub fn object_name(value: &str) -> Parsed<String> {
    let valid = syntax::is_dns_subdomain(value);
    valid.then(|| value.to_owned()).ok_or("must be 1 to 253 lower-case letters, digits, '-' or '.'")
}

fn optional<T>(parse: fn(&str) -> Parsed<T>) -> impl FnOnce(&str) -> Parsed<Option<T>> {
    move |value| (!value.is_empty()).then(|| parse(value)).transpose()
}

fn host_folder(value: &str) -> Parsed<String> {
    let folder = value.trim_end_matches('/');
    let valid = folder.starts_with('/') && !folder.split('/').any(|part| part == "..");
    valid.then(|| folder.to_owned()).ok_or("must be an absolute path below /, without '..'")
}

fn image(value: &str) -> Parsed<String> {
    let versioned = value.rsplit('/').next().and_then(|name| name.split_once(':'));
    let valid = versioned.is_some_and(|(name, version)| !name.is_empty() && !version.is_empty())
        && !value.contains(char::is_whitespace);
    valid.then(|| value.to_owned()).ok_or("must be an image with a tag or a digest")
}

/// Also true for a mirror that keeps the path.
fn is_nvidia_agent(image: &str) -> bool {
    let image = image.to_ascii_lowercase();
    ["nvidia/nodewright/agent", "nvidia/skyhook/agent"]
        .iter()
        .any(|path| image.split_once(path).is_some_and(|(_, version)| version.starts_with([':', '@'])))
}

/// `spoken` is the newest protocol that the agent image is known to speak.
fn protocol(value: &str, spoken: Protocol) -> Result<Protocol, String> {
    if value.is_empty() {
        return Ok(spoken);
    }
    match value.parse::<Protocol>().map_err(|error| error.to_string())? {
        Protocol::V2 if spoken == Protocol::V1 => Err("AGENT_IMAGE is NVIDIA's agent, which speaks only v1".to_owned()),
        protocol => Ok(protocol),
    }
}

fn at_least(minimum: SignedDuration) -> impl FnOnce(&str) -> Result<SignedDuration, String> {
    move |value| match duration::parse(value) {
        Ok(parsed) if parsed >= minimum => Ok(parsed),
        Ok(_) => Err(format!("must be at least {}", duration::format(minimum))),
        Err(error) => Err(error.to_string()),
    }
}

fn share(value: &str) -> Parsed<Share> {
    match (value.parse(), value.strip_suffix('%').map(str::parse)) {
        (Ok(count @ 1..), _) => Ok(Share::Count(count)),
        (_, Some(Ok(percent @ 1..=100))) => Ok(Share::Percent(percent)),
        _ => Err("must be a count from 1, or a percentage from 1% to 100%; empty means no ceiling"),
    }
}

fn claims(value: &str) -> Parsed<Vec<Claim>> {
    let claim = |entry: &str| {
        let (kind, mark) = entry.split_once(':')?;
        let (key, value) = mark.split_once('=').map_or((mark, None), |(key, value)| (key, Some(value.to_owned())));
        let is_valid = ["label", "annotation"].contains(&kind) && syntax::is_label_key(key);
        is_valid.then(|| Claim { is_label: kind == "label", key: key.to_owned(), value })
    };
    let entries = value.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries
        .map(claim)
        .collect::<Option<_>>()
        .ok_or("must list label:key or annotation:key, each with an optional =value")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings, InvalidSetting> {
        Settings::from_environment(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    #[test]
    fn unset_and_optional_variables_give_the_defaults() {
        let optional =
            [("IMAGE_PULL_SECRET", ""), ("MAX_UNAVAILABLE", ""), ("AGENT_PROTOCOL", ""), ("PROTECTED_PODS", "")];
        assert_eq!(read(&optional), Ok(Settings::default()));
    }

    #[test]
    fn every_variable_reaches_its_setting() {
        let settings = read(&[
            ("NAMESPACE", "skyhook"),
            ("IMAGE_PULL_SECRET", "pull"),
            ("COPY_DIR_ROOT", "/opt/work/"),
            ("AGENT_LOG_ROOT", "/opt/logs"),
            ("REAPPLY_ON_REBOOT", "True"),
            ("RUNTIME_REQUIRED_TAINT", "new=yes:NoExecute"),
            ("AGENT_IMAGE", "localhost:5000/agent:1"),
            ("AGENT_PROTOCOL", "v1"),
            ("JOB_TTL_SUCCEEDED", "1m"),
            ("JOB_TTL_FAILED", "1h30m"),
            ("JOB_STAGE_TIMEOUT", "0"),
            ("JOB_BACKOFF_LIMIT", "0"),
            ("LEGACY_CLEANUP_DELAY", "-1s"),
            ("DEFAULT_INTERVAL", "2m"),
            ("MAX_UNAVAILABLE", "5%"),
            ("HOLD_NODES", "annotation:repair, label:example.com/state=busy"),
            ("PROTECTED_PODS", "tier=training"),
            ("PACKAGE_PRIORITY_CLASS", "high"),
        ]);
        let expected = Settings {
            namespace: "skyhook".into(),
            image_pull_secret: Some("pull".into()),
            copy_dir_root: "/opt/work".into(),
            agent_log_root: "/opt/logs".into(),
            reapply_on_reboot: true,
            runtime_required_taint: taint::parse("new=yes:NoExecute").unwrap(),
            agent_image: "localhost:5000/agent:1".into(),
            agent_protocol: Protocol::V1,
            succeeded_pod_ttl: SignedDuration::from_mins(1),
            failed_pod_ttl: SignedDuration::from_mins(90),
            stage_timeout: None,
            backoff_limit: 0,
            legacy_cleanup_delay: SignedDuration::from_secs(-1),
            resync_interval: SignedDuration::from_mins(2),
            max_unavailable: Some(Share::Percent(5)),
            hold_nodes: vec![
                Claim { is_label: false, key: "repair".into(), value: None },
                Claim { is_label: true, key: "example.com/state".into(), value: Some("busy".into()) },
            ],
            protected_pods: selector::from_query("tier=training").ok(),
            package_priority_class: Some("high".into()),
        };
        assert_eq!(settings, Ok(expected));
        assert_eq!(read(&[("MAX_UNAVAILABLE", "200")]).unwrap().max_unavailable, Some(Share::Count(200)));
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for (name, values) in [
            ("NAMESPACE", &["", "Team A"][..]),
            ("IMAGE_PULL_SECRET", &["a,b"]),
            ("COPY_DIR_ROOT", &["", "/", "var/lib", "/var/.."]),
            ("REAPPLY_ON_REBOOT", &["", "yes"]),
            ("RUNTIME_REQUIRED_TAINT", &["", "key=value", "example.com/key=value:NoSchedule"]),
            ("AGENT_IMAGE", &["agent", "localhost:5000/agent", "agent:", ":1", "agent:1\n"]),
            ("AGENT_PROTOCOL", &["v3"]),
            ("JOB_TTL_FAILED", &["59s", "1d"]),
            ("JOB_STAGE_TIMEOUT", &["-1s", "60"]),
            ("JOB_BACKOFF_LIMIT", &["-1", "1.5"]),
            ("DEFAULT_INTERVAL", &["30s"]),
            ("MAX_UNAVAILABLE", &["0", "0%", "101%", "-1", "%", "2.5%"]),
            ("HOLD_NODES", &["repair", "taint:repair", "label:", "label:a b"]),
            ("PROTECTED_PODS", &["a in", "=b"]),
            ("PACKAGE_PRIORITY_CLASS", &["High"]),
        ] {
            for value in values {
                assert_eq!(read(&[(name, value)]).map_err(|error| error.name), Err(name), "{value:?}");
            }
        }
    }

    #[test]
    fn nvidias_agent_is_never_called_with_the_newer_protocol() {
        for image in ["ghcr.io/nvidia/nodewright/agent:v7.0.0", "mirror.example.com/nvidia/skyhook/agent@sha256:0"] {
            assert_eq!(read(&[("AGENT_IMAGE", image)]).unwrap().agent_protocol, Protocol::V1);
            let error = read(&[("AGENT_IMAGE", image), ("AGENT_PROTOCOL", "v2")]).unwrap_err();
            assert!(error.to_string().contains("speaks only v1"), "{error}");
        }
        assert_eq!(read(&[("AGENT_IMAGE", "example.com/nodewright/agent:1")]).unwrap().agent_protocol, Protocol::V2);
    }
}
