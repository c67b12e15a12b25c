//! kubectl's connection flags.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use kube::{
    Config,
    config::{AuthInfo, Cluster, Context, KubeConfigOptions, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};

use super::duration;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Connection, as for kubectl")]
pub struct Connection {
    /// The operator's namespace [default: found by looking]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,

    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    /// The kubeconfig cluster to use
    #[arg(long, global = true, hide_short_help = true, value_name = "NAME")]
    cluster: Option<String>,

    /// The kubeconfig user to use
    #[arg(long, global = true, hide_short_help = true, value_name = "NAME")]
    user: Option<String>,

    /// The API server's address
    #[arg(short, long, global = true, hide_short_help = true, value_name = "URL")]
    server: Option<String>,

    /// The name to expect in the server's certificate
    #[arg(long, global = true, hide_short_help = true, value_name = "NAME")]
    tls_server_name: Option<String>,

    /// The certificate authority that signed the server's certificate
    #[arg(long, global = true, hide_short_help = true, value_name = "FILE")]
    certificate_authority: Option<String>,

    /// Do not check the server's certificate
    #[arg(long, global = true, hide_short_help = true, value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,

    /// A client certificate
    #[arg(long, global = true, hide_short_help = true, value_name = "FILE")]
    client_certificate: Option<String>,

    /// The client certificate's key
    #[arg(long, global = true, hide_short_help = true, value_name = "FILE")]
    client_key: Option<String>,

    /// A bearer token
    #[arg(long, global = true, hide_short_help = true)]
    token: Option<String>,

    /// A user name for basic authentication
    #[arg(long, global = true, hide_short_help = true)]
    username: Option<String>,

    /// A password for basic authentication
    #[arg(long, global = true, hide_short_help = true)]
    password: Option<String>,

    /// A user to impersonate
    #[arg(long = "as", global = true, hide_short_help = true, value_name = "USER")]
    as_user: Option<String>,

    /// A group to impersonate; repeatable
    #[arg(long, global = true, hide_short_help = true, value_name = "GROUP")]
    as_group: Vec<String>,

    /// A UID to impersonate
    #[arg(long, global = true, hide_short_help = true, value_name = "UID")]
    as_uid: Option<String>,

    /// How long to wait for one request; 0 is no limit
    #[arg(long, global = true, hide_short_help = true, value_name = "DURATION")]
    #[arg(default_value = "1m", value_parser = duration)]
    pub request_timeout: Duration,

    /// Accepted as kubectl's flag; the plugin caches nothing
    #[arg(long = "cache-dir", global = true, hide = true)]
    _cache_dir: Option<PathBuf>,

    /// Accepted as kubectl's flag; the plugin never asks for compression
    #[arg(long = "disable-compression", global = true, hide = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    _disable_compression: Option<bool>,
}

impl Connection {
    pub async fn config(&self) -> Result<Config> {
        let kubeconfig = self.read_kubeconfig()?;
        let names_nothing = self.context.is_none() && self.cluster.is_none() && self.server.is_none();
        if names_nothing && self.kubeconfig.is_none() && kubeconfig.current_context.is_none() {
            let Ok(mut config) = Config::incluster() else {
                bail!("no cluster to connect to: set KUBECONFIG, or pass --kubeconfig, --context or --server");
            };
            self.override_user(&mut config.auth_info);
            return Ok(config);
        }
        let (mut cluster, mut user) = self.choose(kubeconfig)?;
        self.override_cluster(&mut cluster);
        self.override_user(&mut user);
        Ok(Config::from_custom_kubeconfig(only(cluster, user), &KubeConfigOptions::default()).await?)
    }

    /// As kubectl does, passes over the files in `KUBECONFIG` that do not exist.
    fn read_kubeconfig(&self) -> Result<Kubeconfig> {
        let paths: Vec<PathBuf> = match (&self.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let mut wanted = paths.iter().filter(|path| self.kubeconfig.is_some() || path.exists());
        wanted.try_fold(Kubeconfig::default(), |merged, path| {
            let next = Kubeconfig::read_from(path).and_then(|next| merged.merge(next));
            next.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
        })
    }

    fn choose(&self, kubeconfig: Kubeconfig) -> Result<(Cluster, AuthInfo)> {
        let context = match self.context.clone().or(kubeconfig.current_context).filter(|name| !name.is_empty()) {
            Some(name) => {
                let named = kubeconfig.contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
                named.with_context(|| format!("the kubeconfig has no context \"{name}\""))?
            }
            None => Context::default(),
        };
        let cluster_name = self.cluster.as_ref().unwrap_or(&context.cluster);
        let cluster = kubeconfig.clusters.into_iter().find(|it| it.name == *cluster_name).and_then(|it| it.cluster);
        if cluster.is_none() && (self.cluster.is_some() || self.server.is_none()) {
            ensure!(!cluster_name.is_empty(), "the kubeconfig has no current context: pass --context");
            bail!("the kubeconfig has no cluster \"{cluster_name}\"");
        }
        let user_name = self.user.as_ref().or(context.user.as_ref());
        let user = kubeconfig.auth_infos.into_iter().find(|it| Some(&it.name) == user_name);
        if let (Some(name), None) = (&self.user, &user) {
            bail!("the kubeconfig has no user \"{name}\"");
        }
        Ok((cluster.unwrap_or_default(), user.and_then(|it| it.auth_info).unwrap_or_default()))
    }

    fn override_cluster(&self, cluster: &mut Cluster) {
        if let Some(server) = &self.server {
            cluster.server = Some(if server.contains("://") { server.clone() } else { format!("https://{server}") });
            cluster.tls_server_name = None;
        }
        if self.certificate_authority.is_some() {
            cluster.certificate_authority.clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name.take());
        cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
    }

    fn override_user(&self, user: &mut AuthInfo) {
        if self.client_certificate.is_some() {
            user.client_certificate.clone_from(&self.client_certificate);
            user.client_certificate_data = None;
        }
        if self.client_key.is_some() {
            user.client_key.clone_from(&self.client_key);
            user.client_key_data = None;
        }
        if let Some(token) = &self.token {
            user.token = Some(token.clone().into());
            (user.token_file, user.exec, user.auth_provider) = (None, None, None);
        }
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        user.username = self.username.clone().or(user.username.take());
        user.password = self.password.clone().map(Into::into).or(user.password.take());
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid.take());
    }
}

/// A kubeconfig that holds just this cluster and this user.
fn only(cluster: Cluster, user: AuthInfo) -> Kubeconfig {
    let name = || "chosen".to_owned();
    let context = Context { cluster: name(), user: Some(name()), ..Context::default() };
    Kubeconfig {
        clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..NamedCluster::default() }],
        auth_infos: vec![NamedAuthInfo { name: name(), auth_info: Some(user), ..NamedAuthInfo::default() }],
        contexts: vec![NamedContext { name: name(), context: Some(context), ..NamedContext::default() }],
        current_context: Some(name()),
        ..Kubeconfig::default()
    }
}
