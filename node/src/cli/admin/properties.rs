//! The commands for properties that namespaces and topics share.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Subcommand;
use geminga_client::Admin;
use geminga_client::admin::Scope;

use crate::cli::output::{Format, table};

#[derive(Subcommand)]
pub enum PropertyCommand {
    /// Show its properties, which are labels for your own use
    Properties { name: String },
    /// Set some properties, and leave the others
    SetProperties {
        name: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_property)]
        properties: Vec<(String, String)>,
    },
    /// Remove some properties
    RemoveProperties {
        name: String,
        #[arg(required = true)]
        keys: Vec<String>,
    },
}

pub fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

pub async fn print_properties(format: Format, properties: &BTreeMap<String, String>) -> Result<()> {
    let rows =
        properties.iter().map(|(key, value)| [key, value].map(|it| it.escape_debug().to_string()));
    format.print(properties, |_| table(["KEY", "VALUE"], rows)).await
}

impl PropertyCommand {
    pub async fn run(
        self,
        admin: &Admin,
        format: Format,
        scope: fn(&str) -> Scope<'_>,
    ) -> Result<()> {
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
