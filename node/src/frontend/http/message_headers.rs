//! A message as Pulsar's routes show it: its payload, with all else in headers.

use std::collections::BTreeMap;
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use geminga_proto::entry::{Entry, Message};
use geminga_proto::{Error, MessageId, Result};

use crate::model::time::rfc3339;

/// Of a message's key and properties. As headers they can take six times as much.
const MAX_DESCRIPTION_BYTES: usize = 512 << 10;
/// By their numbers.
const CODECS: [&str; 5] = ["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"];

pub type Headers = Vec<(&'static str, String)>;

/// One message, out of its batch if it is in one. An encrypted entry cannot be split.
pub fn of_message(entry: &Entry, id: MessageId) -> Result<(Headers, Bytes)> {
    if entry.is_encrypted() {
        return of_entry(entry, id);
    }
    let mut wanted = entry
        .each_message()?
        .zip(0..)
        .filter(|(it, index)| it.is_err() || *index == id.batch_index);
    let message =
        wanted.next().ok_or_else(|| Error::corrupt(format!("{id} is not in its entry")))?.0?;
    if message.encoded_size() - message.payload.len() > MAX_DESCRIPTION_BYTES {
        return Err(Error::invalid(format!(
            "the message has over {MAX_DESCRIPTION_BYTES} bytes of key and properties; peek by gRPC"
        )));
    }
    let mut headers = common(entry, id);
    headers.push(("x-pulsar-batch-index", id.batch_index.to_string()));
    let Message { key, ordering_key, properties, event_time, sequence_id, payload, .. } = message;
    describe(&mut headers, key, ordering_key.as_deref(), &properties, event_time);
    headers.extend(sequence_id.map(|it| ("x-pulsar-sequence-id", it.to_string())));
    Ok((headers, payload))
}

/// A whole entry. Pulsar's clients split a batch, and decrypt, by themselves.
pub fn of_entry(entry: &Entry, id: MessageId) -> Result<(Headers, Bytes)> {
    let metadata = entry.metadata();
    let mut headers = common(entry, id);
    let properties =
        metadata.properties.iter().map(|it| (it.key.clone(), it.value.clone())).collect();
    describe(
        &mut headers,
        entry.key(),
        metadata.ordering_key.as_deref(),
        &properties,
        metadata.event_time,
    );
    headers.push(("x-pulsar-sequence-id", metadata.sequence_id.to_string()));
    headers.extend(
        metadata.num_messages_in_batch.map(|it| ("x-pulsar-num-batch-message", it.to_string())),
    );
    headers.extend(metadata.null_value.map(|it| ("x-pulsar-null-value", it.to_string())));
    if !entry.is_encrypted() {
        return Ok((headers, entry.plain_payload()?));
    }
    let encoded = |name, bytes: &Vec<u8>| (name, BASE64_STANDARD.encode(bytes));
    headers.push(("x-pulsar-is-encrypted", "true".to_owned()));
    headers.extend(
        metadata.encryption_keys.iter().map(|it| encoded("x-pulsar-base64-encryption-keys", it)),
    );
    headers.extend(
        metadata
            .encryption_parameter
            .iter()
            .map(|it| encoded("x-pulsar-base64-encryption-param", it)),
    );
    let algorithm = metadata.encryption_algorithm.clone().filter(|it| is_plain(it.as_bytes()));
    headers.extend(algorithm.map(|it| ("x-pulsar-encryption-algo", it)));
    headers.extend(
        CODECS
            .get(metadata.compression() as usize)
            .map(|it| ("x-pulsar-compression", (*it).to_owned())),
    );
    headers.push(("x-pulsar-uncompressed-size", metadata.uncompressed_size().to_string()));
    Ok((headers, entry.raw_payload()))
}

fn common(entry: &Entry, id: MessageId) -> Headers {
    let mut headers = vec![
        ("x-pulsar-message-id", id.position.to_string()),
        ("x-pulsar-publish-time", rfc3339(entry.publish_time())),
        ("x-pulsar-producer-name", entry.producer_name().to_owned()),
        ("x-content-type-options", "nosniff".to_owned()),
    ];
    headers.extend(entry.deliver_at().map(|it| ("x-pulsar-deliver-at-time", rfc3339(it))));
    let version = entry.metadata().schema_version.as_ref();
    headers
        .extend(version.map(|it| ("x-pulsar-base64-schema-version", BASE64_STANDARD.encode(it))));
    headers
}

fn describe(
    headers: &mut Headers,
    key: Option<Bytes>,
    ordering_key: Option<&[u8]>,
    properties: &BTreeMap<String, String>,
    event_time: Option<u64>,
) {
    headers.push(("x-pulsar-property", ascii_json(&serde_json::json!(properties))));
    headers.extend(event_time.map(|it| ("x-pulsar-event-time", rfc3339(it))));
    headers.extend(
        ordering_key.map(|it| ("x-pulsar-base64-ordering-key", BASE64_STANDARD.encode(it))),
    );
    match key {
        Some(key) if is_plain(&key) => {
            headers.push(("x-pulsar-partition-key", String::from_utf8_lossy(&key).into()))
        }
        Some(key) => {
            headers.push(("x-pulsar-partition-key", BASE64_STANDARD.encode(key)));
            headers.push(("x-pulsar-partition-key-b64-encoded", "true".to_owned()));
        }
        None => {}
    }
}

fn is_plain(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_graphic)
}

/// JSON that a header can carry, whatever text it holds.
fn ascii_json(value: &serde_json::Value) -> String {
    value.to_string().encode_utf16().fold(String::new(), |mut text, unit| {
        match unit {
            0x20..0x7f => text.push(unit as u8 as char),
            _ => _ = write!(text, "\\u{unit:04x}"),
        }
        text
    })
}
