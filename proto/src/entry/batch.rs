//! Turns messages into an entry, and back. A batch's payload, before compression, repeats
//! `u32 size | SingleMessageMetadata | payload`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut, Bytes};
use prost::Message as _;

use super::{Compression, Message, frame};
use crate::pulsar::{KeyValue, MessageMetadata, SingleMessageMetadata};
use crate::{Error, Result, TransactionId, bounded};

/// Who packs an entry, and when.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    pub producer_name: &'a str,
    pub publish_time: u64,
}

/// Encodes numbered messages as one entry. A payload that compression would not shrink is left
/// as it is, so an entry is never larger than its messages' [`Message::encoded_size`] and a header.
///
/// # Panics
/// If `messages` is empty.
pub fn pack(origin: Origin<'_>, compression: Compression, messages: &[Message]) -> Bytes {
    pack_in(None, origin, compression, messages)
}

/// The same, for messages that may be in a transaction.
pub fn pack_in(
    transaction: Option<TransactionId>,
    origin: Origin<'_>,
    compression: Compression,
    messages: &[Message],
) -> Bytes {
    let mut metadata = MessageMetadata {
        producer_name: origin.producer_name.to_owned(),
        publish_time: origin.publish_time,
        ..describe_alone(&messages[0])
    };
    metadata.set_transaction(transaction);
    if let [message] = messages {
        return frame_compressed(metadata, compression, &message.payload);
    }
    (metadata.properties, metadata.event_time, metadata.null_value) = Default::default();
    metadata.num_messages_in_batch = Some(messages.len() as i32);
    metadata.highest_sequence_id = messages.last().and_then(|last| last.sequence_id);
    let size = messages.iter().map(Message::encoded_size).sum();
    if compression == Compression::None {
        return frame(&metadata, size, |out| write_batch(messages, out));
    }
    let mut plain = Vec::with_capacity(size);
    write_batch(messages, &mut plain);
    frame_compressed(metadata, compression, &plain)
}

/// The metadata of an entry that holds just this message, but for its origin.
pub(super) fn describe_alone(message: &Message) -> MessageMetadata {
    let description = describe(message);
    MessageMetadata {
        sequence_id: description.sequence_id(),
        partition_key: description.partition_key,
        partition_key_b64_encoded: description.partition_key_b64_encoded,
        ordering_key: description.ordering_key,
        deliver_at_time: message.deliver_at.map(|time| time.try_into().unwrap_or(i64::MAX)),
        properties: description.properties,
        event_time: description.event_time,
        null_value: description.null_value,
        replicate_to: message.replicate_to.clone(),
        ..MessageMetadata::default()
    }
}

/// Compresses the payload, and notes that in `metadata`. Returns `None` unless the codec makes it
/// smaller.
pub(super) fn compress(
    metadata: &mut MessageMetadata,
    codec: Compression,
    plain: &[u8],
) -> Option<Vec<u8>> {
    let compressed = codec.compress(plain).filter(|compressed| compressed.len() < plain.len())?;
    metadata.compression = Some(codec as i32);
    metadata.uncompressed_size = Some(plain.len() as u32);
    Some(compressed)
}

fn frame_compressed(mut metadata: MessageMetadata, codec: Compression, plain: &[u8]) -> Bytes {
    let compressed = compress(&mut metadata, codec, plain);
    let payload = compressed.as_deref().unwrap_or(plain);
    frame(&metadata, payload.len(), |out| out.put_slice(payload))
}

fn write_batch(messages: &[Message], out: &mut Vec<u8>) {
    for message in messages {
        let description = describe(message);
        out.put_u32(description.encoded_len() as u32);
        description.encode(out).expect("a Vec grows as needed");
        out.put_slice(&message.payload);
    }
}

fn describe(message: &Message) -> SingleMessageMetadata {
    let (partition_key, partition_key_b64_encoded) = match &message.key {
        None => (None, None),
        Some(key) => match str::from_utf8(key) {
            Ok(text) => (Some(text.to_owned()), None),
            Err(_) => (Some(BASE64_STANDARD.encode(key)), Some(true)),
        },
    };
    SingleMessageMetadata {
        properties: (message.properties.iter())
            .map(|(key, value)| KeyValue { key: key.clone(), value: value.clone() })
            .collect(),
        partition_key,
        partition_key_b64_encoded,
        payload_size: message.payload.len() as i32,
        event_time: message.event_time,
        sequence_id: message.sequence_id,
        ordering_key: message.ordering_key.as_deref().map(Vec::from),
        null_value: message.is_null.then_some(true),
    }
}

pub(super) fn decompress(metadata: &MessageMetadata, payload: Bytes) -> Result<Bytes> {
    if !metadata.encryption_keys.is_empty() {
        return Err(Error::unsupported("the message is encrypted"));
    }
    if metadata.num_chunks_from_msg() > 1 {
        return Err(Error::unsupported("it is one chunk of a larger message"));
    }
    Compression::from_number(metadata.compression())?
        .decompress(payload, metadata.uncompressed_size() as usize)
}

pub(super) fn decode_key(key: &str, is_base64: bool) -> Result<Bytes> {
    if !is_base64 {
        return Ok(Bytes::copy_from_slice(key.as_bytes()));
    }
    let key = BASE64_STANDARD.decode(key);
    key.map(Bytes::from).map_err(|_| Error::corrupt("a key is marked as base64 but is not"))
}

/// The entry's messages. Stop at the first error, since what follows it has no meaning.
pub(super) fn unpack(
    metadata: &MessageMetadata,
    payload: Bytes,
) -> Result<impl Iterator<Item = Result<Message>>> {
    let mut rest = decompress(metadata, payload)?;
    let count = metadata.num_messages_in_batch;
    Ok((0..count.unwrap_or(1) as u64).map(move |index| {
        let (description, payload) = match count {
            Some(count) => take_from_batch(&mut rest, count)?,
            None => (describe_only_message(metadata), std::mem::take(&mut rest)),
        };
        assemble(metadata, description, index, payload)
    }))
}

fn describe_only_message(metadata: &MessageMetadata) -> SingleMessageMetadata {
    SingleMessageMetadata {
        properties: metadata.properties.clone(),
        partition_key: metadata.partition_key.clone(),
        partition_key_b64_encoded: metadata.partition_key_b64_encoded,
        event_time: metadata.event_time,
        ordering_key: metadata.ordering_key.clone(),
        null_value: metadata.null_value,
        ..SingleMessageMetadata::default()
    }
}

fn take_from_batch(rest: &mut Bytes, count: i32) -> Result<(SingleMessageMetadata, Bytes)> {
    let cut_short = || Error::corrupt(format!("a batch ends before its {count} messages do"));
    let take = |rest: &mut Bytes, size: usize| match size <= rest.len() {
        true => Ok(rest.split_to(size)),
        false => Err(cut_short()),
    };
    let size = rest.try_get_u32().map_err(|_| cut_short())?;
    let description: SingleMessageMetadata = bounded::decode(&take(rest, size as usize)?[..])
        .map_err(|error| error.context("a batch is invalid"))?;
    let payload = take(rest, description.payload_size as usize)?;
    Ok((description, payload))
}

fn assemble(
    metadata: &MessageMetadata,
    description: SingleMessageMetadata,
    index: u64,
    payload: Bytes,
) -> Result<Message> {
    let is_base64 = description.partition_key_b64_encoded();
    Ok(Message {
        payload,
        key: description
            .partition_key
            .as_deref()
            .map(|key| decode_key(key, is_base64))
            .transpose()?,
        is_null: description.null_value(),
        ordering_key: description.ordering_key.map(Bytes::from),
        deliver_at: metadata.deliver_at_time.and_then(|time| time.try_into().ok()),
        properties: (description.properties.into_iter())
            .map(|property| (property.key, property.value))
            .collect(),
        event_time: description.event_time,
        replicate_to: metadata.replicate_to.clone(),
        sequence_id: Some(
            description.sequence_id.unwrap_or(metadata.sequence_id.saturating_add(index)),
        ),
    })
}
