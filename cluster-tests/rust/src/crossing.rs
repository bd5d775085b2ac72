//! Messages that cross between languages. None are chunked, since the client has no chunking.

use anyhow::Result;
use pulsar::proto::schema::Type;
use pulsar::{ProducerOptions, compression::Compression, producer::Message};

use crate::env::{Env, earliest};
use crate::messages::{keyed, send, take};
use crate::scenario::{Scenario, group};
use crate::schemas::{produce, schema};

pub const SEND: &[Scenario] = group![send_plain, send_avro];
pub const RECEIVE: &[Scenario] = group![receive_plain, receive_avro];

const PLAIN_COUNT: usize = 100;
const ORDER_COUNT: usize = 10;
const ORDER_SCHEMA: &str = r#"{"type":"record","name":"Order","namespace":"shop","fields":[
    {"name":"id","type":"long"},
    {"name":"item","type":["null","string"],"default":null},
    {"name":"price","type":"int"}]}"#;

fn plain(n: usize) -> Message {
    Message {
        properties: [("n".into(), n.to_string())].into(),
        event_time: Some(1000 + n as u64),
        ..keyed(format!("key-{}", n % 5), format!("message {n}"))
    }
}

async fn send_plain(env: Env) -> Result<()> {
    let compression = Some(Compression::Lz4(Default::default()));
    let options = ProducerOptions { compression, batch_size: Some(25), ..Default::default() };
    let mut producer = env.beside("plain").producer_with(options).await?;
    send(&mut producer, (0..PLAIN_COUNT).map(plain)).await.map(drop)
}

async fn receive_plain(env: Env) -> Result<()> {
    let mut reader = env.beside("plain").reader(earliest()).await?;
    for (n, message) in take(&mut reader, PLAIN_COUNT).await?.iter().enumerate() {
        let (sent, metadata) = (plain(n), message.metadata());
        let properties = metadata.properties.iter().map(|it| (it.key.clone(), it.value.clone()));
        assert_eq!(message.payload.data, sent.payload);
        assert_eq!(
            (message.key(), properties.collect(), metadata.event_time),
            (sent.partition_key, sent.properties, sent.event_time)
        );
    }
    Ok(())
}

/// An order in Avro's binary encoding, of which there is only one.
fn order(n: usize) -> Vec<u8> {
    const STRING_BRANCH: usize = 1;
    let item = format!("naïve {n}");
    [long(n), long(STRING_BRANCH), long(item.len()), item.into_bytes(), long(100 + n)].concat()
}

/// Avro's zigzag varint, of a number that is not negative.
fn long(n: usize) -> Vec<u8> {
    let (mut rest, mut bytes) = (2 * n, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

async fn send_avro(env: Env) -> Result<()> {
    let mut producer = produce(&env.beside("avro"), &schema(Type::Avro, ORDER_SCHEMA)).await?;
    send(&mut producer, (0..ORDER_COUNT).map(order)).await.map(drop)
}

async fn receive_avro(env: Env) -> Result<()> {
    let options = earliest().with_schema(schema(Type::Avro, ORDER_SCHEMA));
    let mut reader = env.beside("avro").reader(options).await?;
    for (n, message) in take(&mut reader, ORDER_COUNT).await?.iter().enumerate() {
        assert_eq!(message.payload.data, order(n), "order {n}");
        assert!(message.metadata().schema_version.is_some(), "order {n} has no schema version");
    }
    Ok(())
}
