//! `geminga schemas`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use geminga_client::Admin;
use geminga_client::admin::Schema;
use geminga_proto::Error;
use serde::Deserialize;
use serde_json::{Value, json};

use super::AdminCommand;
use crate::cli::output::{Format, table};
use crate::cli::values::parse_property;
use crate::model::text;
use crate::model::time::rfc3339;

#[derive(Subcommand)]
pub enum Schemas {
    /// List a topic's schema versions
    List { topic: String },
    /// Print a version's definition
    #[command(aliases = ["show", "describe"])]
    Get {
        topic: String,
        /// [default: the latest]
        version: Option<u64>,
    },
    /// Add a version, unless an equal one exists; the topic need not exist yet
    Upload(SchemaArgs),
    /// Fail as an upload would, naming the cause, but add nothing
    Check(SchemaArgs),
    /// Delete every version; clients can then no longer look up those that stored messages name
    Delete { topic: String },
}

#[derive(Args)]
pub struct SchemaArgs {
    topic: String,
    /// A definition, such as an .avsc file; or what pulsar-admin uploads, with "type" and "schema"
    #[arg(required_unless_present = "kind")]
    file: Option<PathBuf>,
    /// STRING, JSON, AVRO, PROTOBUF_NATIVE, KEY_VALUE, INT64 and so on [default: the file's, or AVRO]
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// May be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = parse_property)]
    properties: Vec<(String, String)>,
}

/// What `pulsar-admin schemas upload` reads.
#[derive(Deserialize)]
struct Payload {
    r#type: String,
    /// As a string, or as the JSON itself.
    schema: Value,
    properties: Option<BTreeMap<String, String>>,
}

impl SchemaArgs {
    async fn read(self) -> Result<(String, Schema)> {
        let mut schema = Schema::new("AVRO", "");
        if let Some(path) = &self.file {
            let unreadable =
                |cause: String| Error::invalid(format!("cannot read {}: {cause}", path.display()));
            let bytes = tokio::fs::read(path).await.map_err(|it| unreadable(it.to_string()))?;
            let text = String::from_utf8(text::to_utf8(&bytes))
                .map_err(|_| unreadable("it must be saved as UTF-8".to_owned()))?;
            schema = match serde_json::from_str::<Payload>(&text) {
                Ok(Payload { r#type, schema, properties }) => {
                    let mut schema = Schema::new(
                        r#type,
                        schema.as_str().map_or_else(|| schema.to_string(), str::to_owned),
                    );
                    schema.properties = properties.unwrap_or_default();
                    schema
                }
                Err(_) => Schema::new("AVRO", text.trim()),
            };
        }
        schema.r#type = self.kind.unwrap_or(schema.r#type);
        schema.properties.extend(self.properties);
        Ok((self.topic, schema))
    }
}

impl AdminCommand for Schemas {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::List { topic } => {
                let row = |it: &Schema| {
                    [it.version.to_string(), it.r#type.clone(), rfc3339(it.creation_time)]
                };
                let describe =
                    |all: &Vec<_>| table(["VERSION", "TYPE", "CREATED"], all.iter().map(row));
                format.print(&admin.list_schemas(&topic).await?, describe).await
            }
            Self::Get { topic, version } => {
                let describe = |it: &Schema| {
                    if it.definition.is_empty() { &it.r#type } else { &it.definition }.clone()
                };
                format.print(&admin.schema(&topic, version).await?, describe).await
            }
            Self::Upload(args) => {
                let (topic, schema) = args.read().await?;
                let version = admin.upload_schema(&topic, schema).await?;
                format.print(&json!({ "version": version }), |_| format!("version {version}")).await
            }
            Self::Check(args) => {
                let (topic, schema) = args.read().await?;
                let version = admin.check_schema(&topic, schema).await?;
                let verdict = version
                    .map_or("compatible".to_owned(), |it| format!("the same as version {it}"));
                format.print(&json!({ "version": version }), |_| verdict).await
            }
            Self::Delete { topic } => Ok(admin.delete_schemas(&topic).await?),
        }
    }
}
