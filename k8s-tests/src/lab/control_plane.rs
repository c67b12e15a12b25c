//! The lab's control plane. Unlike a scenario's, it runs every controller, and nodes and pods can reach it.

use std::path::PathBuf;

use super::{API_SERVICE, CONTEXT, HUB, dir, write};
use crate::api::Http;
use crate::etcd::Etcd;
use crate::paths::tool;
use crate::plane::{write_certificates, write_tokens};
use crate::process::{Process, isolated};

pub struct ControlPlane {
    pub kubeconfig: PathBuf,
    _processes: [Process; 3],
    _etcd: Etcd,
}

impl ControlPlane {
    pub fn start() -> Self {
        let etcd = Etcd::start(dir());
        let authority = write_certificates(dir(), API_SERVICE);
        write(&dir().join("authority.crt"), &authority);
        let (url, token) = (format!("https://{API_SERVICE}"), write_tokens(dir()).admin);
        let kubeconfig = dir().join("kubeconfig");
        let config = crate::plane::kubeconfig(CONTEXT, &url, &authority, &token);
        write(&kubeconfig, &config.to_string());

        let addresses = [format!("--etcd-servers={}", etcd.url), format!("--advertise-address={HUB}")];
        let reachable = [
            "--secure-port=443",
            "--kubelet-preferred-address-types=InternalIP",
            // It then dials a webhook's pods itself, as there is no kube-proxy.
            "--enable-aggregator-routing",
        ];
        let api_server = start(
            "kube-apiserver",
            &[&addresses.each_ref().map(String::as_str), &reachable[..], crate::plane::COMMON_FLAGS].concat(),
        );
        let admin = Http::new(&url, Some(&token));
        api_server.wait_until(|| admin.probe("/readyz") == Some(200));

        let client = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"];
        let accounts = ["--root-ca-file=authority.crt", "--service-account-private-key-file=accounts.key"];
        let plugins = ["--flex-volume-plugin-dir=volume-plugins"];
        let controllers = start("kube-controller-manager", &[&client[..], &accounts, &plugins].concat());
        Self { kubeconfig, _processes: [api_server, controllers, start("kube-scheduler", &client)], _etcd: etcd }
    }
}

fn start(program: &str, arguments: &[&str]) -> Process {
    Process::spawn(isolated(tool(program)).args(arguments).current_dir(dir()), dir().join(format!("{program}.log")))
}
