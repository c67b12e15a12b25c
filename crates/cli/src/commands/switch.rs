//! `pause`, `resume`, `disable` and `enable`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use nodewright_types::{NodeWright, keys};
use serde_json::json;

use crate::{
    arguments::{Confirmation, Global, object_name},
    cluster::{Cluster, Subresource},
    output::say,
};

#[derive(Args)]
pub struct Switch {
    /// The NodeWright
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    name: String,

    #[command(flatten)]
    confirmation: Confirmation,
}

/// What one of the commands does to which annotation.
pub struct Position {
    /// Ends in "e", so that a "d" makes its past tense.
    verb: &'static str,
    key: &'static str,
    value: Option<&'static str>,
}

pub const PAUSE: Position = Position { verb: "pause", key: keys::PAUSE, value: Some(keys::TRUE) };
pub const RESUME: Position = Position { verb: "resume", key: keys::PAUSE, value: None };
pub const DISABLE: Position = Position { verb: "disable", key: keys::DISABLE, value: Some(keys::TRUE) };
pub const ENABLE: Position = Position { verb: "enable", key: keys::DISABLE, value: None };

impl Switch {
    pub async fn run(&self, global: &Global, Position { verb, key, value }: Position) -> Result<ExitCode> {
        let name = &self.name;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let resource: NodeWright = cluster.get(name).await?;
        if global.dry_run {
            say!("[dry-run] Would {verb} NodeWright \"{name}\"")?;
            return Ok(ExitCode::SUCCESS);
        }
        if self.confirmation.will_ask() {
            say!("This will {verb} NodeWright \"{name}\".")?;
        }
        if self.confirmation.allows(global)? {
            cluster
                .update(resource, Subresource::None, |_| Ok(Some(json!({"metadata": {"annotations": {key: value}}}))))
                .await?;
            say!("NodeWright \"{name}\" {verb}d")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
