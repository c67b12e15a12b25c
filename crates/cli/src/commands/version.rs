//! `version`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use nodewright_planner::settings::OPERATOR_VERSION as PLUGIN_VERSION;
use serde_json::json;

use crate::{
    arguments::{Global, duration},
    cluster::Cluster,
    output,
};

#[derive(Args)]
pub struct Version {
    /// Print only the plugin's version, without asking the cluster
    #[arg(long)]
    client_only: bool,

    /// How long to wait for the cluster
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

impl Version {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let operator = if self.client_only { None } else { Some(self.operator_version(global).await) };
        let mut report = json!({"plugin": PLUGIN_VERSION});
        match &operator {
            Some(Ok(version)) => report["operator"] = json!(version),
            Some(Err(error)) => report["error"] = json!(format!("{error:#}")),
            None => {}
        }
        global.output.print(&report, || {
            output::fields(["NodeWright plugin:", PLUGIN_VERSION])?;
            let operator = operator.map(|found| found.unwrap_or_else(|error| format!("unknown ({error:#})")));
            operator.map_or(Ok(()), |version| output::fields(["NodeWright operator:", &version]))
        })?;
        Ok(ExitCode::SUCCESS)
    }

    async fn operator_version(&self, global: &Global) -> Result<String> {
        let cluster = Cluster::connect(&global.connection).await?;
        let limit = if self.timeout.is_zero() { Duration::MAX } else { self.timeout };
        let found = tokio::time::timeout(limit, cluster.operator()).await.context("the cluster did not answer")??;
        let operator = found.context("found no Deployment of the operator")?;
        Ok(operator.version().context("its Deployment has neither a version label nor an image tag")?.to_owned())
    }
}
