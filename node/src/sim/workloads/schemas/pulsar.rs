//! The requests of Pulsar's protocol that carry schemas. Each gives `None` for a refusal.

use geminga_client::SubscriptionType;
use geminga_proto::pulsar::{self, Code, Command, Frame, MessageMetadata};
use geminga_proto::{Result, entry, unix_millis};
use prost::Message;

use super::model::Record;
use crate::sim::pulsar_client::{Connection, unexpected};
use crate::sim::workloads::User;

const AVRO: i32 = 4;
const INCOMPATIBLE: i32 = Code::IncompatibleSchema as i32;
const NOT_FOUND: i32 = Code::TopicNotFound as i32;

fn schema_of(record: Record) -> pulsar::Schema {
    pulsar::Schema { data: record.definition().into_bytes(), r#type: AVRO, ..Default::default() }
}

fn version_in(user: &User, bytes: &[u8]) -> u64 {
    let version = <[u8; 8]>::try_from(bytes).map(u64::from_be_bytes);
    version.unwrap_or_else(|_| panic!("{}: it was given the version {bytes:?}", user.topic))
}

/// Through any node, as a producer does that changes its schema.
pub async fn register(user: &User, record: Record) -> Result<Option<u64>> {
    let (topic, schema) = (user.topic.clone(), schema_of(record));
    let request = pulsar::GetOrCreateSchema { topic, schema, ..Default::default() };
    let mut connection = Connection::to_any_node(&user.world).await?;
    match connection.ask(Command::GetOrCreateSchema(request)).await? {
        Command::GetOrCreateSchemaResponse(it) if it.error.is_none() => {
            Ok(Some(version_in(user, it.schema_version())))
        }
        Command::GetOrCreateSchemaResponse(it) if it.error == Some(INCOMPATIBLE) => Ok(None),
        other => Err(unexpected(other)),
    }
}

/// That version's definition, through any node.
pub async fn look_up(user: &User, version: u64) -> Result<Option<Vec<u8>>> {
    let (topic, schema_version) = (user.topic.clone(), Some(version.to_be_bytes().to_vec()));
    let request = pulsar::GetSchema { topic, schema_version, ..Default::default() };
    let mut connection = Connection::to_any_node(&user.world).await?;
    match connection.ask(Command::GetSchema(request)).await? {
        Command::GetSchemaResponse(it) if it.error.is_none_or(|code| code == NOT_FOUND) => {
            Ok(it.schema.map(|schema| schema.data))
        }
        other => Err(unexpected(other)),
    }
}

pub async fn subscribe(
    user: &User,
    record: Record,
    subscription: &str,
    kind: SubscriptionType,
) -> Result<Option<Connection>> {
    let request = pulsar::Subscribe {
        topic: user.topic.clone(),
        subscription: subscription.to_owned(),
        r#type: kind.into(),
        schema: Some(schema_of(record)),
        ..Default::default()
    };
    let mut connection = Connection::to_owner_of(&user.world, &user.topic).await?;
    match connection.ask(Command::Subscribe(request)).await? {
        Command::Success(_) => Ok(Some(connection)),
        Command::Failure(it) if it.error == INCOMPATIBLE => Ok(None),
        other => Err(unexpected(other)),
    }
}

pub struct Producer {
    connection: Connection,
    name: String,
    pub version: u64,
}

impl Producer {
    pub async fn attach(user: &User, record: Record) -> Result<Option<Self>> {
        let name = format!("p{}", user.world.next_operation());
        let request = pulsar::Producer {
            topic: user.topic.clone(),
            producer_name: Some(name.clone()),
            schema: Some(schema_of(record)),
            ..Default::default()
        };
        let mut connection = Connection::to_owner_of(&user.world, &user.topic).await?;
        match connection.ask(Command::Producer(request)).await? {
            Command::ProducerSuccess(it) => {
                Ok(Some(Self { connection, name, version: version_in(user, it.schema_version()) }))
            }
            Command::Failure(it) if it.error == INCOMPATIBLE => Ok(None),
            other => Err(unexpected(other)),
        }
    }

    /// The SDK's entries have no schema version, so this frames its own.
    pub async fn send(&mut self, sequence_id: u64) -> Result<()> {
        let metadata = MessageMetadata {
            producer_name: self.name.clone(),
            sequence_id,
            publish_time: unix_millis(),
            schema_version: Some(self.version.to_be_bytes().to_vec()),
            ..Default::default()
        };
        let mut bytes = (metadata.encoded_len() as u32).to_be_bytes().to_vec();
        bytes.extend(metadata.encode_to_vec());
        bytes.extend_from_slice(b"an order");
        let command = Command::Publish(pulsar::Publish { sequence_id, ..Default::default() });
        let frame = Frame { command, entry: entry::with_checksum(bytes.into()) };
        match self.connection.ask(frame).await? {
            Command::SendReceipt(_) => Ok(()),
            other => Err(unexpected(other)),
        }
    }
}
