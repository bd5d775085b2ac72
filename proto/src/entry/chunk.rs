//! Cutting a message into chunks, each an entry of its own, and joining them again.

use bytes::{BufMut, Bytes};

use super::batch::{compress, describe_alone};
use super::{CHECKED_FROM, Compression, Entry, HEADER_BYTES, Message, Origin, frame};
use crate::pulsar::MessageMetadata;
use crate::{Error, ErrorKind, Result, TransactionId};

/// The largest message, which is what the wire's size field holds.
pub const MAX_WHOLE_MESSAGE_BYTES: usize = i32::MAX as usize;
/// The most chunks that one message may have.
const MAX_CHUNKS: u32 = 1 << 16;

/// One part of a message that its producer cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// The same for all chunks of a message, and when they are resent. A uuid alone is not enough,
    /// as it recurs when a named producer restarts.
    pub message: u64,
    pub index: u32,
    pub count: u32,
    /// Of the message's payload, after compression.
    pub total_size: u32,
}

impl Chunk {
    pub fn is_last(&self) -> bool {
        self.index + 1 == self.count
    }

    /// Chunks in different transactions are never of one message.
    pub fn within(self, transaction: Option<TransactionId>) -> Self {
        Self { message: self.message ^ transaction.map_or(0, TransactionId::get), ..self }
    }

    pub(super) fn of(metadata: &MessageMetadata) -> Result<Option<Self>> {
        let (index, count, total_size) =
            (metadata.chunk_id(), metadata.num_chunks_from_msg(), metadata.total_chunk_msg_size());
        let fault = match count {
            0 | 1 if index == 0 => return Ok(None),
            _ if !(0..count).contains(&index) => format!("it is number {index} of {count}"),
            _ if count as u32 > MAX_CHUNKS => {
                format!("a message may have at most {MAX_CHUNKS}, not {count}")
            }
            _ if total_size < 1 => format!("its message has a size of {total_size}"),
            _ if metadata.uuid().is_empty() => "it has no uuid".to_owned(),
            _ if metadata.num_messages_in_batch.is_some() => "it is also a batch".to_owned(),
            _ => {
                let parts = [
                    metadata.producer_name.as_bytes(),
                    &[0],
                    metadata.uuid().as_bytes(),
                    &metadata.publish_time.to_le_bytes(),
                    metadata.replicated_from().as_bytes(),
                ];
                let hash = murmur3::murmur3_x64_128(&mut &parts.concat()[..], 0)
                    .expect("a slice can be read");
                return Ok(Some(Self {
                    message: hash as u64,
                    index: index as u32,
                    count: count as u32,
                    total_size: total_size as u32,
                }));
            }
        };
        Err(Error::invalid(format!("a chunk is inconsistent: {fault}")))
    }
}

/// How far a message has got, against what its first chunk declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub count: u32,
    pub total_size: u32,
    pub chunks: u32,
    pub size: u64,
}

impl Tally {
    pub fn new(first: Chunk) -> Self {
        Self { count: first.count, total_size: first.total_size, chunks: 0, size: 0 }
    }

    /// Counts the message's next chunk, unless it does not fit.
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let chunk = entry.chunk().ok_or_else(|| Error::invalid("the entry is not a chunk"))?;
        let (size, total) = (self.size + entry.payload_size() as u64, u64::from(self.total_size));
        // Each chunk is encrypted by itself, which adds to its size.
        let is_misfit = entry.metadata.encryption_keys.is_empty()
            && (size > total || (chunk.is_last() && size < total));
        let fault = if (chunk.count, chunk.total_size) != (self.count, self.total_size) {
            "its message's count or size has changed".to_owned()
        } else if chunk.index != self.chunks {
            format!("number {} came where {} was due", chunk.index, self.chunks)
        } else if is_misfit {
            format!("it brings a message of {total} bytes to {size}")
        } else {
            (self.chunks, self.size) = (self.chunks + 1, size);
            return Ok(());
        };
        Err(Error::invalid(format!("a chunk is inconsistent: {fault}")))
    }
}

/// A compressed message, from whose one buffer chunks are made as they are needed.
pub struct Split {
    metadata: MessageMetadata,
    payload: Bytes,
    chunk_size: usize,
}

impl Split {
    /// Blocks while it compresses.
    pub fn new(message: &Message, compression: Compression, chunk_size: usize) -> Result<Self> {
        check_whole_size(message.payload.len())?;
        let mut metadata = describe_alone(message);
        metadata.uncompressed_size = Some(message.payload.len() as u32);
        let payload = compress(&mut metadata, compression, &message.payload)
            .map_or_else(|| message.payload.clone(), Bytes::from);
        if payload.len().div_ceil(chunk_size) > MAX_CHUNKS as usize {
            let message = format!(
                "a message of {} bytes needs over {MAX_CHUNKS} chunks; raise broker.max_message_size",
                payload.len()
            );
            return Err(Error::new(ErrorKind::MessageTooLarge, message));
        }
        Ok(Self { metadata, payload, chunk_size })
    }

    pub fn set_transaction(&mut self, id: Option<TransactionId>) {
        self.metadata.set_transaction(id);
    }

    /// Call it once, before the first chunk is made.
    pub fn stamp(&mut self, origin: Origin<'_>, sequence_id: u64) {
        let count = self.count();
        let metadata = &mut self.metadata;
        metadata.producer_name = origin.producer_name.to_owned();
        metadata.publish_time = origin.publish_time;
        metadata.sequence_id = sequence_id;
        if count > 1 {
            metadata.uuid = Some(format!("{}-{sequence_id}", origin.producer_name));
            metadata.num_chunks_from_msg = Some(count as i32);
            metadata.total_chunk_msg_size = Some(self.payload.len() as i32);
        }
    }

    /// If it is 1, compression has made the message fit in an ordinary entry.
    pub fn count(&self) -> u32 {
        self.payload.len().div_ceil(self.chunk_size).max(1) as u32
    }

    /// The payload's bytes in the chunks before `index`.
    pub fn size_before(&self, index: u32) -> usize {
        (index as usize * self.chunk_size).min(self.payload.len())
    }

    pub fn chunk(&self, index: u32) -> Bytes {
        let part = &self.payload[self.size_before(index)..self.size_before(index + 1)];
        let chunk_id = (self.count() > 1).then_some(index as i32);
        frame(&MessageMetadata { chunk_id, ..self.metadata.clone() }, part.len(), |out| {
            out.put_slice(part)
        })
    }
}

pub fn check_whole_size(size: usize) -> Result<()> {
    match size {
        0..=MAX_WHOLE_MESSAGE_BYTES => Ok(()),
        _ => Err(Error::new(
            ErrorKind::MessageTooLarge,
            format!(
                "a message of {size} bytes is over the limit of {MAX_WHOLE_MESSAGE_BYTES}, even in chunks"
            ),
        )),
    }
}

/// A message being put together. It grows with the chunks that come, not with what they claim.
pub struct Joining {
    /// An entry's header and metadata, and the payload so far.
    bytes: Vec<u8>,
    checksum: u32,
    tally: Tally,
}

impl Joining {
    /// Takes the message's description from any chunk, and none of its payload.
    pub fn new(entry: &Entry) -> Result<Self> {
        let chunk = entry.chunk().ok_or_else(|| Error::invalid("the entry is not a chunk"))?;
        let metadata = MessageMetadata {
            uuid: None,
            num_chunks_from_msg: None,
            total_chunk_msg_size: None,
            chunk_id: None,
            ..entry.metadata.clone()
        };
        let bytes = Vec::from(frame(&metadata, 0, |_| {}));
        Ok(Self {
            checksum: crc32c::crc32c(&bytes[CHECKED_FROM..]),
            bytes,
            tally: Tally::new(chunk),
        })
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        let missing = u64::from(self.tally.total_size).saturating_sub(self.tally.size) as usize;
        self.tally.add(entry)?;
        let payload = &entry.bytes[entry.payload_start..];
        if self.bytes.capacity() - self.bytes.len() < payload.len() {
            self.bytes.reserve_exact(self.bytes.len().min(missing).max(payload.len()));
        }
        self.bytes.put_slice(payload);
        self.checksum = crc32c::crc32c_append(self.checksum, payload);
        Ok(())
    }

    /// The message as one entry, once its last chunk has been pushed.
    pub fn finish(mut self) -> Bytes {
        self.bytes[2..CHECKED_FROM].copy_from_slice(&self.checksum.to_be_bytes());
        self.bytes.into()
    }
}

/// Fields of the metadata. Appended to it, they override earlier values.
#[derive(prost::Message)]
struct Amendment {
    #[prost(uint32, optional, tag = "9")]
    uncompressed_size: Option<u32>,
    #[prost(string, optional, tag = "26")]
    uuid: Option<String>,
}

impl Entry {
    /// This chunk under a longer uuid. All else is kept, even fields that are not known here.
    pub fn with_uuid_suffix(&self, suffix: u64) -> Bytes {
        let uuid = Some(format!("{}-{suffix:x}", self.metadata.uuid()));
        self.amended(Amendment { uuid, uncompressed_size: None })
    }

    /// This chunk with its message's plain size, unless it has that. The C++ client gives none if it
    /// does not compress.
    pub fn with_plain_size(&self) -> Option<Bytes> {
        let is_lacking = self.metadata.uncompressed_size() == 0 && self.metadata.compression() == 0;
        let size = self.chunk().filter(|_| is_lacking)?.total_size;
        Some(self.amended(Amendment { uuid: None, uncompressed_size: Some(size) }))
    }

    fn amended(&self, fields: Amendment) -> Bytes {
        let mut metadata = self.bytes[HEADER_BYTES..self.payload_start].to_vec();
        metadata.extend(prost::Message::encode_to_vec(&fields));
        self.with_metadata(&metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: Origin = Origin { producer_name: "p", publish_time: 7 };

    fn chunks_of(message: &Message, compression: Compression, size: usize) -> Vec<Entry> {
        let mut split = Split::new(message, compression, size).unwrap();
        split.stamp(ORIGIN, 3);
        (0..split.count()).map(|index| Entry::parse(split.chunk(index)).unwrap()).collect()
    }

    #[test]
    fn a_chunk_under_a_longer_uuid_keeps_all_else() {
        let chunk = chunks_of(&Message::new("abcdef"), Compression::None, 3).remove(1);
        let renamed = Entry::parse(chunk.with_uuid_suffix(0xbeef)).unwrap();
        let uuid = Some("p-3-beef".to_owned());
        assert_eq!(renamed.metadata, MessageMetadata { uuid, ..chunk.metadata.clone() });
        assert!(
            renamed.bytes[HEADER_BYTES..]
                .starts_with(&chunk.bytes[HEADER_BYTES..chunk.payload_start])
        );
        assert_eq!(&renamed.bytes[renamed.payload_start..], b"def");
    }

    fn altered(entry: &Entry, change: impl FnOnce(&mut MessageMetadata)) -> Result<Entry> {
        let mut metadata = entry.metadata.clone();
        change(&mut metadata);
        Entry::parse(frame(&metadata, 0, |out| out.put_slice(&entry.bytes[entry.payload_start..])))
    }

    fn join(chunks: &[Entry]) -> Result<Vec<Message>> {
        let mut joining = Joining::new(&chunks[0])?;
        chunks.iter().try_for_each(|chunk| joining.push(chunk))?;
        Entry::parse(joining.finish())?.messages()
    }

    #[test]
    fn a_message_comes_back_whole_under_every_codec_and_chunk_size() {
        let payload: String = (0..500).map(|number| number.to_string()).collect();
        let message =
            Message::new(payload).with_key("k").with_property("a", "b").with_sequence_id(3);
        for compression in Compression::ALL {
            for size in [1, 139, 140, 300] {
                let chunks = chunks_of(&message, compression, size);
                assert!(
                    chunks.len() > 1 && chunks.iter().all(|chunk| chunk.payload_size() <= size)
                );
                assert_eq!(join(&chunks).unwrap(), std::slice::from_ref(&message));
            }
            assert_eq!(
                chunks_of(&message, compression, 5000)[0].messages().unwrap(),
                std::slice::from_ref(&message)
            );
        }
    }

    #[test]
    fn inconsistent_chunks_are_refused() {
        let chunks = chunks_of(&Message::new(vec![0; 30]), Compression::None, 10);
        let changes: [fn(&mut MessageMetadata); 7] = [
            |it| it.chunk_id = Some(3),
            |it| it.chunk_id = Some(-1),
            |it| it.num_chunks_from_msg = Some(i32::MAX),
            |it| it.num_chunks_from_msg = Some(-2),
            |it| it.total_chunk_msg_size = Some(-5),
            |it| it.uuid = None,
            |it| it.num_messages_in_batch = Some(1),
        ];
        for change in changes {
            assert!(altered(&chunks[1], change).unwrap_err().to_string().contains("inconsistent"));
        }
        let claiming = |size| {
            Vec::from_iter(
                chunks
                    .iter()
                    .map(|it| altered(it, |it| it.total_chunk_msg_size = Some(size)).unwrap()),
            )
        };
        for wrong in [
            claiming(29),
            claiming(31),
            vec![chunks[0].clone(), chunks[2].clone()],
            vec![chunks[0].clone(), claiming(31).remove(1)],
        ] {
            assert!(join(&wrong).unwrap_err().to_string().contains("inconsistent"));
        }
    }

    #[test]
    fn a_claimed_size_is_not_allocated() {
        let chunks = chunks_of(&Message::new(vec![0; 3000]), Compression::None, 1000);
        let boastful = altered(&chunks[0], |it| it.total_chunk_msg_size = Some(i32::MAX)).unwrap();
        let mut joining = Joining::new(&boastful).unwrap();
        joining.push(&boastful).unwrap();
        assert!(joining.bytes.capacity() < 4000);
    }

    #[test]
    fn a_message_that_decompresses_to_another_size_than_declared_is_refused() {
        let payload: String = (0..5000).map(|number| number.to_string()).collect();
        for compression in &Compression::ALL[1..] {
            for size in [100, i32::MAX as u32] {
                let chunks = chunks_of(&Message::new(payload.repeat(2)), *compression, 100);
                let chunks = Vec::from_iter(
                    chunks
                        .iter()
                        .map(|it| altered(it, |it| it.uncompressed_size = Some(size)).unwrap()),
                );
                assert!(join(&chunks).is_err(), "{compression:?} as {size}");
            }
        }
    }

    #[test]
    fn sizes_and_counts_beyond_the_wire_are_refused() {
        assert!(check_whole_size((2 << 30) - 1).is_ok());
        assert_eq!(check_whole_size(2 << 30).unwrap_err().kind(), ErrorKind::MessageTooLarge);
        assert!(
            Split::new(&Message::new(vec![0; MAX_CHUNKS as usize + 1]), Compression::None, 1)
                .is_err()
        );
    }
}
