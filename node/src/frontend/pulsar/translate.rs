//! Between the broker core's types and Pulsar's.

use std::collections::BTreeMap;

use geminga_proto::pulsar::{self, Code, Command, Failure, KeyValue, MessageIdData};
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, ErrorKind, Position, Result};

use crate::model::records::Schema;
use crate::segment::Target;

/// The request id of a close that the broker starts.
pub const UNSOLICITED: u64 = u64::MAX;
/// Schema types that mean "no schema": none and bytes.
const BYTES: [i32; 2] = [0, -1];
/// Those that stand for whatever schema the topic has.
const FOLLOWING: [i32; 3] = [-3, -4, 21];

/// `ServiceNotReady` is the one code that every client retries.
pub fn code(error: &Error) -> Code {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::Timeout => Code::ServiceNotReady,
        ErrorKind::Unauthenticated => Code::Authentication,
        ErrorKind::PermissionDenied => Code::Authorization,
        ErrorKind::NotFound => Code::TopicNotFound,
        ErrorKind::Busy => Code::ProducerBusy,
        ErrorKind::Fenced => Code::ProducerFenced,
        ErrorKind::Terminated => Code::TopicTerminated,
        ErrorKind::BacklogFull => Code::BacklogHold,
        ErrorKind::QuotaExceeded | ErrorKind::DiskFull => Code::BacklogException,
        ErrorKind::IncompatibleSchema => Code::IncompatibleSchema,
        // Not `InvalidTopicName`, which the C++ client retries until it times out.
        ErrorKind::InvalidArgument
        | ErrorKind::MessageTooLarge
        | ErrorKind::Unsupported
        | ErrorKind::TransactionAborted
        | ErrorKind::TransactionCommitted
        | ErrorKind::TopicMigrated => Code::NotAllowed,
        ErrorKind::TransactionConflict => Code::TransactionConflict,
        _ => Code::Unknown,
    }
}

pub fn producer_code(error: &Error) -> Code {
    match error.kind() {
        // The one code that stops a live producer in every client.
        ErrorKind::TopicMigrated => Code::TopicTerminated,
        _ => code(error),
    }
}

pub fn consumer_code(error: &Error) -> Code {
    match error.kind() {
        ErrorKind::Busy => Code::ConsumerBusy,
        ErrorKind::AlreadyExists => Code::ConsumerAssign,
        _ => code(error),
    }
}

/// Unless a `ServiceNotReady` has this phrase, the C++ client closes the whole connection.
pub fn text(error: &Error) -> String {
    match code(error) {
        Code::ServiceNotReady => {
            format!("{error} (the topic is being unloaded or moved; try again)")
        }
        _ => error.to_string(),
    }
}

pub fn error_fields<T>(outcome: &Result<T>) -> (Option<i32>, Option<String>) {
    outcome.as_ref().err().map(|error| (code(error) as i32, text(error))).unzip()
}

pub fn failure(request_id: u64, code: Code, error: &Error) -> Command {
    Command::Failure(Failure { request_id, error: code as i32, message: text(error) })
}

pub fn success(request_id: u64) -> Command {
    Command::Success(pulsar::Request { request_id })
}

/// `None` becomes (-1, -1).
pub fn message_id(position: Option<Position>, partition: Option<u32>) -> MessageIdData {
    let Position { ledger, entry } =
        position.unwrap_or(Position { ledger: u64::MAX, entry: u64::MAX });
    MessageIdData {
        ledger,
        entry,
        partition: partition.map(|index| index as i32),
        ..Default::default()
    }
}

/// `None` for an id that names no entry, such as one with a -1.
pub fn position(id: &MessageIdData) -> Option<Position> {
    (id.ledger < i64::MAX as u64 && id.entry < i64::MAX as u64)
        .then_some(Position { ledger: id.ledger, entry: id.entry })
}

pub fn unacked(id: &MessageIdData) -> Unacked {
    Unacked::from_words(id.ack_set.iter().map(|&word| word as u64).collect())
}

pub fn target(id: &MessageIdData) -> Target {
    match id.ledger as i64 {
        ..0 => Target::Earliest,
        i64::MAX => Target::Latest,
        _ => Target::Position(
            Position { ledger: id.ledger, entry: (id.entry as i64).max(0) as u64 },
            unacked(id),
        ),
    }
}

pub fn properties(pairs: &[KeyValue]) -> BTreeMap<String, String> {
    pairs.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect()
}

pub fn is_bytes(schema: Option<&pulsar::Schema>) -> bool {
    schema.is_none_or(|schema| BYTES.contains(&schema.r#type))
}

pub fn schema(schema: Option<&pulsar::Schema>) -> Option<Schema> {
    schema
        .filter(|schema| !BYTES.contains(&schema.r#type) && !FOLLOWING.contains(&schema.r#type))
        .map(|schema| Schema {
            r#type: schema.r#type,
            name: schema.name.clone(),
            definition: schema.data.clone(),
            properties: properties(&schema.properties),
            ..Schema::default()
        })
}

pub fn wire_schema(Schema { r#type, name, definition, properties, .. }: Schema) -> pulsar::Schema {
    let properties = properties.into_iter().map(|(key, value)| KeyValue { key, value }).collect();
    pulsar::Schema { name, data: definition, r#type, properties }
}

pub fn schema_version(version: u64) -> Vec<u8> {
    version.to_be_bytes().into()
}
