//! Divides a batch by its messages' keys. Each message keeps its bytes, and each part all of the
//! entry's metadata that still holds, declared here or not.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::{Compression, Entry, batch, frame_with};
use crate::pulsar::{MessageKeys, MessageMetadata};
use crate::{Error, Result, bounded};

/// The fields of `MessageMetadata` that [`Part::into_entry`] writes anew.
const OF_EACH_PART: [u32; 11] = [1, 2, 3, 6, 8, 9, 11, 17, 18, 31, 33];

/// A message's key, and its ordering key.
pub type Keys<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

struct Part {
    first: MessageKeys,
    /// Of its messages, in the plain payload.
    ranges: Vec<Range<usize>>,
}

impl Entry {
    /// One entry for each place that `route` sends a message to. A message with none is left out, as is
    /// one that Pulsar's compaction has emptied.
    #[doc(hidden)]
    pub fn divide<P: Ord>(&self, route: impl Fn(Keys) -> Option<P>) -> Result<Vec<(P, Bytes)>> {
        let whole = |place: Option<P>| Ok(Vec::from_iter(place.map(|it| (it, self.bytes.clone()))));
        if !self.is_batch() || (self.is_encrypted() && self.message_count() == 1) {
            return whole(route((self.key().as_deref(), self.metadata.ordering_key.as_deref())));
        }
        if self.is_encrypted() {
            return Err(Error::unsupported(
                "an encrypted batch may have mixed keys, which a scalable topic cannot route; turn the producer's batching off",
            ));
        }
        let plain = self.plain_payload()?;
        let mut parts = BTreeMap::new();
        let mut start = 0;
        for _ in 0..self.message_count() {
            let (keys, size) = read_keys(&plain[start..])?;
            let range = start..start + size;
            start = range.end;
            let decoded = match keys.partition_key_b64_encoded() {
                true => Some(batch::decode_key(keys.partition_key(), true)?),
                false => None,
            };
            let key = decoded.as_deref().or(keys.partition_key.as_deref().map(str::as_bytes));
            if !keys.compacted_out()
                && let Some(place) = route((key, keys.ordering_key.as_deref()))
            {
                let new = Part { first: keys, ranges: Vec::new() };
                parts.entry(place).or_insert(new).ranges.push(range);
            }
        }
        if parts.values().any(|part| part.ranges.len() == self.message_count() as usize) {
            return whole(parts.into_keys().next());
        }
        let common = self.metadata_without(&OF_EACH_PART)?;
        let codec = Compression::from_number(self.metadata.compression())?;
        let pack = |part: Part| part.into_entry(&self.metadata, &common, &plain, codec);
        Ok(parts.into_iter().map(|(place, part)| (place, pack(part))).collect())
    }
}

/// The keys of the message that `batch` starts with, and how many bytes that message takes.
fn read_keys(batch: &[u8]) -> Result<(MessageKeys, usize)> {
    let cut_short = || Error::corrupt("a batch ends before its messages do");
    let mut rest = batch;
    let size = rest.try_get_u32().map_err(|_| cut_short())? as usize;
    let keys: MessageKeys = bounded::decode(rest.get(..size).ok_or_else(cut_short)?)
        .map_err(|error| error.context("a batch is invalid"))?;
    let end = usize::try_from(keys.payload_size).ok().map(|payload| 4 + size + payload);
    Ok((keys, end.filter(|&end| end <= batch.len()).ok_or_else(cut_short)?))
}

impl Part {
    /// It has the whole batch's sequence ids, so that a resend is known for one.
    fn into_entry(
        self,
        whole: &MessageMetadata,
        common: &[u8],
        plain: &[u8],
        codec: Compression,
    ) -> Bytes {
        let size: usize = self.ranges.iter().map(Range::len).sum();
        let write_plain =
            |out: &mut Vec<u8>| self.ranges.iter().for_each(|it| out.put_slice(&plain[it.clone()]));
        let mut own = MessageMetadata {
            producer_name: whole.producer_name.clone(),
            sequence_id: whole.sequence_id,
            publish_time: whole.publish_time,
            partition_key: self.first.partition_key,
            partition_key_b64_encoded: self.first.partition_key_b64_encoded,
            ordering_key: self.first.ordering_key,
            num_messages_in_batch: Some(self.ranges.len() as i32),
            uncompressed_size: Some(size as u32),
            ..MessageMetadata::default()
        };
        let compressed = (codec != Compression::None).then(|| {
            let mut joined = Vec::with_capacity(size);
            write_plain(&mut joined);
            batch::compress(&mut own, codec, &joined)
        });
        match compressed.flatten() {
            Some(payload) => frame_with(&own, common, payload.len(), |out| out.put_slice(&payload)),
            None => frame_with(&own, common, size, write_plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Message, Origin, frame, pack};
    use super::*;

    fn batch_of(codec: Compression, keys: &[Option<&'static [u8]>]) -> (Vec<Message>, Entry) {
        let message = |(id, key): (u64, &Option<&'static [u8]>)| Message {
            key: key.map(Bytes::from),
            ..Message::new("text ".repeat(40))
                .with_sequence_id(id)
                .with_property("n", id.to_string())
        };
        let messages = Vec::from_iter((5..).zip(keys).map(message));
        let origin = Origin { producer_name: "p", publish_time: 9 };
        let entry = Entry::parse(pack(origin, codec, &messages)).unwrap();
        (messages, entry)
    }

    fn by_first_byte((key, _): Keys) -> Option<u8> {
        key.map_or(Some(0), |key| (key != b"stored").then_some(key[0]))
    }

    #[test]
    fn each_message_is_in_the_part_of_its_key_unchanged_and_in_order() {
        let keys = [Some(&b"a1"[..]), None, Some(b"\xff"), Some(b"stored"), Some(b"a2")];
        for codec in Compression::ALL {
            let (messages, entry) = batch_of(codec, &keys);
            let parts = entry.divide(by_first_byte).unwrap();
            let expected = [(0, vec![1]), (b'a', vec![0, 4]), (0xff, vec![2])];
            assert_eq!(parts.len(), expected.len());
            for ((place, bytes), (wanted, indexes)) in parts.into_iter().zip(expected) {
                let part = Entry::parse(bytes).unwrap();
                let own = Vec::from_iter(indexes.into_iter().map(|it| messages[it].clone()));
                assert_eq!((place, part.key()), (wanted, own[0].key.clone()));
                assert_eq!(part.messages().unwrap(), own);
                assert_eq!((part.first_sequence_id(), part.last_sequence_id()), (5, 9));
                assert_eq!(part.metadata().compression(), codec as i32);
            }
        }
    }

    #[test]
    fn a_batch_that_has_one_place_is_left_as_it_is() {
        let (_, entry) = batch_of(Compression::Zstd, &[Some(b"a1"), Some(b"a2")]);
        assert_eq!(entry.divide(by_first_byte), Ok(vec![(b'a', entry.bytes().clone())]));
        assert_eq!(entry.divide(|_| None::<u8>), Ok(Vec::new()));
    }

    #[test]
    fn metadata_that_is_not_declared_here_reaches_each_part() {
        // Field 40.
        const UNDECLARED: &[u8] = b"\xc2\x02\x04east";
        let (_, entry) = batch_of(Compression::None, &[Some(b"a"), Some(b"b")]);
        let metadata = MessageMetadata { schema_version: Some(vec![7]), ..entry.metadata.clone() };
        let write = |out: &mut Vec<u8>| out.put_slice(&entry.raw_payload());
        let entry = Entry::parse(frame_with(&metadata, UNDECLARED, 0, write)).unwrap();
        for (_, part) in entry.divide(by_first_byte).unwrap() {
            assert!(part.windows(UNDECLARED.len()).any(|it| it == UNDECLARED));
            assert_eq!(Entry::parse(part).unwrap().metadata().schema_version(), [7]);
        }
    }

    #[test]
    fn an_encrypted_batch_and_one_that_is_cut_short_are_refused_by_name() {
        let (_, entry) = batch_of(Compression::None, &[Some(b"a"), Some(b"b")]);
        let payload = entry.raw_payload();
        let encrypted =
            MessageMetadata { encryption_keys: vec![vec![1]], ..entry.metadata.clone() };
        for (metadata, size, cause) in
            [(&encrypted, payload.len(), "encrypted batch"), (&entry.metadata, 230, "ends before")]
        {
            let bytes = frame(metadata, size, |out| out.put_slice(&payload[..size]));
            let error = Entry::parse(bytes).unwrap().divide(by_first_byte).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
