//! `report`: what is on every host, beside what should be.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use nodewright_planner::inventory::{self, Compliance, Row};
use nodewright_types::text;

use crate::{
    arguments::{Global, object_name},
    cluster::{Cluster, add_protected},
    output,
};

const HEADERS: [&str; 12] = [
    "NODE",
    "NODEWRIGHT",
    "PACKAGE",
    "STATE",
    "WANTED",
    "IN-EFFECT",
    "DIGEST",
    "CONFIG",
    "INSTALLED",
    "REBOOTED",
    "VERIFIED",
    "REASON",
];

#[derive(Args)]
pub struct Report {
    /// The NodeWright [default: all]
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    name: Option<String>,

    /// Only this package
    #[arg(long, value_name = "PACKAGE")]
    package: Option<String>,
}

impl Report {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let mut cache = cluster.snapshot().await?.into_cache();
        match cluster.protected_pods(cache.world()).await {
            Ok(pods) => add_protected(cache.world_mut(), &pods),
            Err(error) => output::warn(error),
        }
        cache.dispatch(Timestamp::now());
        let world = cache.world();
        let mut rows = Vec::new();
        for mut inventory in inventory::of_fleet(world, self.name.as_deref()) {
            inventory.explain(world);
            if let (Some(error), false) = (&inventory.error, inventory.is_managed()) {
                output::warn(format_args!(
                    "{}: NodeWright \"{}\": {error}",
                    inventory.node.name, inventory.node_wright
                ));
            }
            rows.extend(
                inventory.rows.into_iter().filter(|row| self.package.as_ref().is_none_or(|it| *it == row.package)),
            );
        }
        global.output.print_rows(&rows, &HEADERS, |row| cells(row, global.output))?;

        // A misspelt name, or a selector that matches nothing, must not pass for a clean report.
        let managed = rows.iter().filter(|row| row.state != Compliance::Unmanaged).count();
        let name = self.name.as_ref().map(|name| format!(" \"{name}\"")).unwrap_or_default();
        let package =
            self.package.as_ref().map_or("a package".to_owned(), |it| format!("package {}", text::quoted(it)));
        ensure!(managed > 0, "no NodeWright{name} wants {package} on any node");
        let amiss = rows.iter().filter(|row| row.state.is_amiss()).count();
        ensure!(amiss == 0, "{amiss} of {managed} row(s) are not as wanted");
        Ok(ExitCode::SUCCESS)
    }
}

fn cells(row: &Row, format: output::Format) -> Vec<String> {
    let config = row.config_current.map(|is_current| if is_current { "current" } else { "outdated" });
    vec![
        row.node.to_string(),
        row.node_wright.to_string(),
        row.package.clone(),
        row.state.to_string(),
        row.wanted.clone().unwrap_or_default(),
        row.in_effect.clone().unwrap_or_default(),
        format.digest(row.digest.as_deref()),
        config.unwrap_or_default().to_owned(),
        row.installed_at.to_string(),
        row.rebooted_at.to_string(),
        row.verified_at.to_string(),
        reason(row),
    ]
}

fn reason(row: &Row) -> String {
    let found = match row.state {
        Compliance::Drifted | Compliance::Unverified => row.check.as_ref().map(|it| it.words.clone()),
        Compliance::Outdated if row.is_complete => {
            Some("the spec pins another digest, which alone runs nothing".into())
        }
        _ => None,
    };
    let hold = row.hold.iter().map(|it| match &it.detail {
        Some(detail) => format!("{}: {detail}", it.summary),
        None => it.summary.clone(),
    });
    found.into_iter().chain(hold).collect::<Vec<_>>().join("; ")
}
