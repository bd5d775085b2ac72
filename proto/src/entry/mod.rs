//! Entries in Pulsar's format: one message or a batch, perhaps compressed.
//!
//! `0x0e01 | u32 CRC32C of the rest | u32 metadata size | MessageMetadata | payload`

mod batch;
mod chunk;
mod compression;
mod copying;
mod dividing;
mod message;
mod transaction;

use bytes::{Buf, BufMut, Bytes};
use prost::Message as _;
use prost::encoding::{DecodeContext, decode_key, skip_field};

pub use batch::{Origin, pack, pack_in};
pub use chunk::{Chunk, Joining, MAX_WHOLE_MESSAGE_BYTES, Split, Tally, check_whole_size};
pub use compression::Compression;
pub use copying::LOCAL_ONLY;
pub use dividing::Keys;
pub use message::Message;

use crate::pulsar::MessageMetadata;
use crate::{Error, ErrorKind, Result, TransactionId, bounded, routing};

/// How far an entry may exceed the message size limit, for its metadata.
pub const METADATA_ALLOWANCE: usize = 10 << 10;
/// The most messages that one entry may hold.
pub const MAX_BATCH_MESSAGES: u32 = 1 << 16;

const MAGIC: u16 = 0x0e01;
const CHECKED_FROM: usize = 6;
const HEADER_BYTES: usize = 10;

/// An entry whose checksum and metadata are valid. Its payload has not been looked at.
#[derive(Clone, Debug)]
pub struct Entry {
    bytes: Bytes,
    metadata: MessageMetadata,
    payload_start: usize,
    chunk: Option<Chunk>,
    transaction: Option<TransactionId>,
}

impl Entry {
    /// Checks the entry's checksum and metadata.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let mut entry = Self::parse_foreign(bytes)?;
        let MessageMetadata { txn_most_bits, txn_least_bits, .. } = entry.metadata;
        entry.transaction = TransactionId::from_halves(txn_most_bits, txn_least_bits)?;
        entry.chunk = entry.chunk.map(|chunk| chunk.within(entry.transaction));
        match entry.is_marker() {
            true => Err(Error::unsupported("Pulsar's replication markers are not supported")),
            false => Ok(entry),
        }
    }

    /// Parses an entry that Pulsar has stored. It may be a marker, and its transaction means
    /// nothing here.
    #[doc(hidden)]
    pub fn parse_foreign(bytes: Bytes) -> Result<Self> {
        let mut rest = &bytes[..];
        if rest.len() < HEADER_BYTES || rest.get_u16() != MAGIC {
            return Err(Error::corrupt("the entry does not start with a valid header"));
        }
        if rest.get_u32() != crc32c::crc32c(rest) {
            return Err(Error::corrupt("the entry fails its checksum"));
        }
        let metadata_size = rest.get_u32() as usize;
        let metadata = (rest.get(..metadata_size))
            .ok_or_else(|| Error::corrupt("the entry is shorter than its metadata"))?;
        let metadata: MessageMetadata = bounded::decode(metadata)
            .map_err(|error| error.context("the entry's metadata is invalid"))?;
        if let Some(count) = metadata.num_messages_in_batch
            && !(1..=MAX_BATCH_MESSAGES as i32).contains(&count)
        {
            return Err(Error::invalid(format!(
                "a batch must hold 1 to {MAX_BATCH_MESSAGES} messages, not {count}"
            )));
        }
        Ok(Self {
            chunk: Chunk::of(&metadata)?,
            transaction: None,
            bytes,
            metadata,
            payload_start: HEADER_BYTES + metadata_size,
        })
    }

    /// Its metadata as it is encoded, undeclared fields too, but for the fields with these numbers.
    fn metadata_without(&self, numbers: &[u32]) -> Result<Vec<u8>> {
        let mut rest = &self.bytes[HEADER_BYTES..self.payload_start];
        let mut kept = Vec::new();
        let invalid = |error: prost::DecodeError| Error::corrupt(error.to_string());
        while !rest.is_empty() {
            let field = rest;
            let (number, wire_type) = decode_key(&mut rest).map_err(invalid)?;
            skip_field(wire_type, number, &mut rest, DecodeContext::default()).map_err(invalid)?;
            if !numbers.contains(&number) {
                kept.put_slice(&field[..field.len() - rest.len()]);
            }
        }
        Ok(kept)
    }

    /// Its payload, framed anew behind metadata that is encoded already.
    fn with_metadata(&self, metadata: &[u8]) -> Bytes {
        frame_around(metadata.len(), self.payload_size(), |bytes| {
            bytes.put_slice(metadata);
            bytes.put_slice(&self.bytes[self.payload_start..]);
        })
    }

    /// Frees the decoded properties. A broker passes the bytes on, and need not hold them twice.
    pub fn without_properties(mut self) -> Self {
        self.metadata.properties = Vec::new();
        self.metadata.encryption_keys.truncate(1);
        self.metadata.encryption_keys.shrink_to_fit();
        self
    }

    /// The entry exactly as it was given.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    #[doc(hidden)]
    pub fn metadata(&self) -> &MessageMetadata {
        &self.metadata
    }

    pub fn is_encrypted(&self) -> bool {
        !self.metadata.encryption_keys.is_empty()
    }

    pub fn producer_name(&self) -> &str {
        &self.metadata.producer_name
    }

    pub fn publish_time(&self) -> u64 {
        self.metadata.publish_time
    }

    pub fn first_sequence_id(&self) -> u64 {
        self.metadata.sequence_id
    }

    /// Never derived from the message count: some clients spend one id on a whole batch.
    pub fn last_sequence_id(&self) -> u64 {
        self.metadata.sequence_id.max(self.metadata.highest_sequence_id())
    }

    pub fn message_count(&self) -> u32 {
        self.metadata.num_messages_in_batch.map_or(1, |count| count as u32)
    }

    pub fn is_batch(&self) -> bool {
        self.metadata.num_messages_in_batch.is_some()
    }

    /// The entry's own key. Of a batch, that is its first message's at best.
    pub fn key(&self) -> Option<Bytes> {
        let key = self.metadata.partition_key.as_deref()?;
        batch::decode_key(key, self.metadata.partition_key_b64_encoded()).ok()
    }

    /// What chooses the entry's consumer in a Key_Shared subscription.
    pub fn key_slot(&self) -> Option<u16> {
        match &self.metadata.ordering_key {
            Some(key) => Some(routing::key_slot(key)),
            None => self.key().map(|key| routing::key_slot(&key)),
        }
    }

    pub fn deliver_at(&self) -> Option<u64> {
        self.metadata.deliver_at_time?.try_into().ok()
    }

    pub fn chunk(&self) -> Option<Chunk> {
        self.chunk
    }

    /// False for a chunk that is not its message's last.
    pub fn completes_message(&self) -> bool {
        self.chunk.is_none_or(|chunk| chunk.is_last())
    }

    /// The size that the payload claims once decompressed. Of a chunk, that is its whole message's.
    pub fn plain_size(&self) -> usize {
        match (self.metadata.compression(), self.chunk) {
            (0, None) => self.payload_size(),
            (0, Some(chunk)) => chunk.total_size as usize,
            _ => self.metadata.uncompressed_size() as usize,
        }
    }

    /// The payload, decompressed but with a batch left whole.
    pub fn plain_payload(&self) -> Result<Bytes> {
        batch::decompress(&self.metadata, self.raw_payload())
    }

    /// The payload as sent, so after any compression and encryption.
    pub fn raw_payload(&self) -> Bytes {
        self.bytes.slice(self.payload_start..)
    }

    /// The size of the payload as sent, so after any compression.
    pub fn payload_size(&self) -> usize {
        self.bytes.len() - self.payload_start
    }

    /// Decompresses the payload and splits a batch. The messages share one buffer.
    pub fn messages(&self) -> Result<Vec<Message>> {
        self.each_message()?.collect()
    }

    /// Gives the messages one by one, up to the first error. Decoded all at once, a batch can take
    /// many times its size.
    #[doc(hidden)]
    pub fn each_message(&self) -> Result<impl Iterator<Item = Result<Message>>> {
        batch::unpack(&self.metadata, self.raw_payload())
    }

    /// About the most memory that [`Self::each_message`] takes, known without decompressing.
    #[doc(hidden)]
    pub fn unpacking_bytes(&self) -> usize {
        // The payload, and either the decoder's window or one message's key and properties.
        let is_as_sent = self.metadata.compression() == 0 && !self.is_batch();
        if is_as_sent { self.payload_start } else { self.payload_start + 2 * self.plain_size() }
    }
}

/// Adds the magic number and checksum that Pulsar's protocol lets a producer leave out.
pub fn with_checksum(bytes: Bytes) -> Bytes {
    if bytes.starts_with(&MAGIC.to_be_bytes()) {
        return bytes;
    }
    [&MAGIC.to_be_bytes()[..], &crc32c::crc32c(&bytes).to_be_bytes(), &bytes].concat().into()
}

/// The error for a message of `size` bytes that is over the broker's `limit`.
pub fn too_large(size: usize, limit: usize) -> Error {
    Error::new(
        ErrorKind::MessageTooLarge,
        format!(
            "a message of {size} bytes is over the limit of {limit} (broker.max_message_size); \
             to send it in chunks, use the producer option chunking_enabled, or PublishStream's large_message"
        ),
    )
}

/// Frames `metadata` and the payload that `write_payload` appends.
fn frame(
    metadata: &MessageMetadata,
    payload_size: usize,
    write_payload: impl FnOnce(&mut Vec<u8>),
) -> Bytes {
    frame_with(metadata, &[], payload_size, write_payload)
}

/// The same, with further fields of the metadata that are encoded already.
fn frame_with(
    metadata: &MessageMetadata,
    further_fields: &[u8],
    payload_size: usize,
    write_payload: impl FnOnce(&mut Vec<u8>),
) -> Bytes {
    frame_around(metadata.encoded_len() + further_fields.len(), payload_size, |bytes| {
        metadata.encode(bytes).expect("a Vec grows as needed");
        bytes.put_slice(further_fields);
        write_payload(bytes);
    })
}

/// `write` appends the metadata and the payload.
fn frame_around(
    metadata_size: usize,
    payload_size: usize,
    write: impl FnOnce(&mut Vec<u8>),
) -> Bytes {
    let mut bytes = Vec::with_capacity(HEADER_BYTES + metadata_size + payload_size);
    bytes.put_u16(MAGIC);
    bytes.put_u32(0);
    bytes.put_u32(metadata_size as u32);
    write(&mut bytes);
    let checksum = crc32c::crc32c(&bytes[CHECKED_FROM..]);
    bytes[2..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

#[cfg(test)]
mod tests;
