//! The commands for properties that namespaces and topics share.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Subcommand;
use geminga_client::Admin;

use super::shared::ScopeOf;
use crate::cli::output::{Format, table};
use crate::cli::values::parse_property;

#[derive(Subcommand)]
pub enum PropertyCommand {
    /// Show its properties, which are labels for your own use
    Properties {
        /// The namespace or the topic
        name: String,
    },
    /// Set some properties, and leave the others
    SetProperties {
        /// The namespace or the topic
        name: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_property)]
        properties: Vec<(String, String)>,
    },
    /// Remove some properties
    RemoveProperties {
        /// The namespace or the topic
        name: String,
        #[arg(required = true)]
        keys: Vec<String>,
    },
}

pub async fn print_properties(format: Format, properties: &BTreeMap<String, String>) -> Result<()> {
    let rows =
        properties.iter().map(|(key, value)| [key, value].map(|it| it.escape_debug().to_string()));
    format.print(properties, |_| table(["KEY", "VALUE"], rows)).await
}

impl PropertyCommand {
    pub async fn run(self, admin: &Admin, format: Format, scope: ScopeOf) -> Result<()> {
        match self {
            Self::Properties { name } => {
                print_properties(format, &admin.properties(scope(&name)).await?).await
            }
            Self::SetProperties { name, properties } => {
                Ok(admin.set_properties(scope(&name), BTreeMap::from_iter(properties)).await?)
            }
            Self::RemoveProperties { name, keys } => {
                Ok(admin.remove_properties(scope(&name), &keys).await?)
            }
        }
    }
}
