//! Turns messages into an entry, and back. A batch's payload, before compression, repeats
//! `u32 size | SingleMessageMetadata | payload`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut, Bytes};
use prost::Message as _;

use super::{Compression, Message, frame};
use crate::pulsar::{KeyValue, MessageMetadata, SingleMessageMetadata};
use crate::{Error, Result};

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
    let first = describe(&messages[0]);
    let mut metadata = MessageMetadata {
        producer_name: origin.producer_name.to_owned(),
        publish_time: origin.publish_time,
        sequence_id: first.sequence_id(),
        partition_key: first.partition_key,
        partition_key_b64_encoded: first.partition_key_b64_encoded,
        ..MessageMetadata::default()
    };
    if let [message] = messages {
        metadata.properties = first.properties;
        metadata.event_time = first.event_time;
        return frame_compressed(metadata, compression, &message.payload);
    }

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

fn frame_compressed(mut metadata: MessageMetadata, codec: Compression, plain: &[u8]) -> Bytes {
    let compressed = codec.compress(plain).filter(|compressed| compressed.len() < plain.len());
    if compressed.is_some() {
        metadata.compression = Some(codec as i32);
        metadata.uncompressed_size = Some(plain.len() as u32);
    }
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
    }
}

pub(super) fn unpack(metadata: &MessageMetadata, payload: Bytes) -> Result<Vec<Message>> {
    let mut rest = Compression::from_number(metadata.compression())?
        .decompress(payload, metadata.uncompressed_size() as usize)?;
    let Some(count) = metadata.num_messages_in_batch else {
        let description = SingleMessageMetadata {
            properties: metadata.properties.clone(),
            partition_key: metadata.partition_key.clone(),
            partition_key_b64_encoded: metadata.partition_key_b64_encoded,
            event_time: metadata.event_time,
            ..SingleMessageMetadata::default()
        };
        return Ok(vec![assemble(description, metadata.sequence_id, rest)?]);
    };

    let cut_short = || Error::corrupt(format!("a batch ends before its {count} messages do"));
    let take = |rest: &mut Bytes, size: usize| match size <= rest.len() {
        true => Ok(rest.split_to(size)),
        false => Err(cut_short()),
    };
    (0..count as u64)
        .map(|index| {
            let size = rest.try_get_u32().map_err(|_| cut_short())?;
            let description = SingleMessageMetadata::decode(take(&mut rest, size as usize)?)
                .map_err(|error| Error::corrupt(format!("a batch is invalid: {error}")))?;
            let payload = take(&mut rest, description.payload_size as usize)?;
            assemble(description, metadata.sequence_id.saturating_add(index), payload)
        })
        .collect()
}

fn assemble(
    description: SingleMessageMetadata,
    implied_sequence_id: u64,
    payload: Bytes,
) -> Result<Message> {
    let is_base64 = description.partition_key_b64_encoded();
    let key = match description.partition_key {
        Some(key) if is_base64 => Some(
            (BASE64_STANDARD.decode(key).map(Bytes::from))
                .map_err(|_| Error::corrupt("a key is marked as base64 but is not"))?,
        ),
        key => key.map(Bytes::from),
    };
    Ok(Message {
        payload,
        key,
        properties: (description.properties.into_iter())
            .map(|property| (property.key, property.value))
            .collect(),
        event_time: description.event_time,
        sequence_id: Some(description.sequence_id.unwrap_or(implied_sequence_id)),
    })
}
