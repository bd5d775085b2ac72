//! The client declares and fetches schemas, and leaves encoding to its user.

use anyhow::{Context, Result};
use pulsar::proto::{Schema, schema::Type};
use pulsar::{ProducerOptions, SubType};
use serde_json::{Value, json};

use crate::check::refused;
use crate::env::{Consumer, Env, Producer, earliest};
use crate::messages::{next, send};
use crate::scenario::{Scenario, group};

pub const GROUP: &[Scenario] =
    group![each_type_is_kept, messages_name_their_versions, incompatible_schemas_are_refused];

pub fn schema(kind: Type, definition: &str) -> Schema {
    Schema { r#type: kind.into(), schema_data: definition.into(), ..Default::default() }
}

/// A record with an id and, if given, one more field.
fn record(kind: Type, extra: Option<Value>) -> Schema {
    let fields = Vec::from_iter([json!({"name": "id", "type": "long"})].into_iter().chain(extra));
    schema(kind, &json!({"type": "record", "name": "Order", "fields": fields}).to_string())
}

pub async fn produce(env: &Env, schema: &Schema) -> Result<Producer> {
    env.producer_with(ProducerOptions { schema: Some(schema.clone()), ..Default::default() }).await
}

async fn subscribe(env: &Env, schema: &Schema) -> Result<Consumer> {
    let options = earliest().with_schema(schema.clone());
    Ok(env.consumer(SubType::Shared).with_options(options).build().await?)
}

/// Checks the next message, and the schema that its version stands for.
async fn expect_written(consumer: &mut Consumer, payload: &[u8], written: &Schema) -> Result<()> {
    let message = next(consumer).await?;
    assert_eq!(message.payload.data, payload);
    let version = message.metadata().schema_version.clone().context("no schema version")?;
    let fetched = consumer.get_schema(&message.topic, Some(version)).await?.context("no schema")?;
    assert_eq!(fetched.r#type(), written.r#type());
    assert_eq!(str::from_utf8(&fetched.schema_data)?, str::from_utf8(&written.schema_data)?);
    Ok(())
}

async fn each_type_is_kept(env: Env) -> Result<()> {
    for (schema, payload) in [
        (schema(Type::String, ""), "naïve".as_bytes()),
        (schema(Type::Int64, ""), &7_i64.to_be_bytes()),
        (record(Type::Json, None), br#"{"id":7}"#),
    ] {
        let env = env.beside(schema.r#type().as_str_name());
        let mut consumer = subscribe(&env, &schema).await?;
        send(&mut produce(&env, &schema).await?, [payload]).await?;
        expect_written(&mut consumer, payload, &schema).await?;
    }
    Ok(())
}

async fn messages_name_their_versions(env: Env) -> Result<()> {
    let old = record(Type::Avro, None);
    let new = record(Type::Avro, Some(json!({"name": "price", "type": "int", "default": 0})));
    let mut consumer = subscribe(&env, &old).await?;
    for (schema, payload) in [(&old, &[2_u8][..]), (&new, &[4, 6]), (&old, &[8])] {
        send(&mut produce(&env, schema).await?, [payload]).await?;
        expect_written(&mut consumer, payload, schema).await?;
    }
    let latest = consumer.get_schema(&env.topic, None).await?.context("no latest schema")?;
    assert_eq!(latest.schema_data, new.schema_data);
    Ok(())
}

async fn incompatible_schemas_are_refused(env: Env) -> Result<()> {
    let _first = produce(&env, &record(Type::Avro, None)).await?;
    let without_default = record(Type::Avro, Some(json!({"name": "price", "type": "int"})));
    for other in [without_default, schema(Type::String, "")] {
        refused(produce(&env, &other).await, "IncompatibleSchema");
        refused(subscribe(&env, &other).await, "IncompatibleSchema");
    }
    Ok(())
}
