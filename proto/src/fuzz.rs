//! What must hold of the parsers whatever they are given. `make fuzz` and the tests below call it.

use bytes::{Bytes, BytesMut};

use crate::entry::{Entry, Joining, with_checksum};
use crate::pulsar::{Frame, MessageMetadata};
use crate::{Addressed, Namespace, TopicName, TransactionId};

/// Reading a stream gives the same frames however it arrives, and each survives being written.
pub fn frames(stream: &[u8]) {
    const LIMIT: usize = 1 << 16;
    let read = |piece: usize| {
        let (mut input, mut frames) = (BytesMut::new(), Vec::new());
        for bytes in stream.chunks(piece) {
            input.extend_from_slice(bytes);
            while let Some(frame) = Frame::decode(&mut input, LIMIT).transpose() {
                let Ok(frame) = frame else { return (frames, true) };
                let mut written = BytesMut::new();
                frame.encode(&mut written);
                frames.push(written);
            }
        }
        (frames, false)
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(3));
    for written in whole.0 {
        let mut again = BytesMut::new();
        Frame::decode(&mut written.clone(), usize::MAX).unwrap().unwrap().encode(&mut again);
        assert_eq!(again, written);
    }
}

/// An entry that is accepted holds what it says. It is given its checksum, which no fuzzer finds.
pub fn entry(bytes: &[u8]) {
    const MAX_PLAIN_BYTES: usize = 1 << 20;
    let bytes = with_checksum(Bytes::copy_from_slice(bytes));
    let Ok(foreign) = Entry::parse_foreign(bytes.clone()) else {
        return assert!(Entry::parse(bytes).is_err());
    };
    copy(&foreign);
    let Ok(entry) = Entry::parse(bytes) else { return };
    transaction(&entry);
    assert!(entry.first_sequence_id() <= entry.last_sequence_id());
    assert!(entry.key().is_none() || entry.key_slot().is_some());
    if let Some(chunk) = entry.chunk() {
        assert!(chunk.index < chunk.count && !entry.is_batch());
        let mut joining = Joining::new(&entry).unwrap();
        if joining.push(&entry).is_ok() {
            assert_eq!(
                Entry::parse(joining.finish()).unwrap().payload_size(),
                entry.payload_size()
            );
        }
    }
    // As consumers do, by their own limit.
    if entry.plain_size() <= MAX_PLAIN_BYTES
        && let Ok(messages) = entry.messages()
    {
        assert_eq!(messages.len(), entry.message_count() as usize);
        assert!(messages.iter().map(|it| it.payload.len()).sum::<usize>() <= entry.plain_size());
        let routed = std::cell::Cell::new(0);
        let route = |key: Option<&[u8]>| {
            routed.set(routed.get() + 1);
            Some(key.map(<[u8]>::len))
        };
        let parts = match entry.divide(|(key, _)| route(key)) {
            // Only dividing reads that field, so only it can find the field malformed.
            Err(error) if error.to_string().contains("MessageKeys.compacted_out") => return,
            parts => parts.unwrap(),
        };
        let counts = parts.into_iter().map(|(_, it)| Entry::parse(it).unwrap().messages().unwrap());
        // Those that are marked as compacted away are left out, and routed nowhere.
        assert_eq!(counts.map(|it| it.len()).sum::<usize>(), routed.get());
    }
}

fn outside_transactions(entry: &Entry) -> MessageMetadata {
    MessageMetadata { txn_most_bits: None, txn_least_bits: None, ..entry.metadata().clone() }
}

/// A copy has its origin, its new schema version and no transaction, and is otherwise the same.
fn copy(entry: &Entry) {
    let copied = entry.as_copy(Some("east"), Some(8)).unwrap();
    assert_eq!(Entry::parse(copied.clone()).is_err(), entry.is_marker());
    let copied = Entry::parse_foreign(copied).unwrap();
    let expected = MessageMetadata {
        replicated_from: Some("east".into()),
        schema_version: Some(8u64.to_be_bytes().into()),
        ..outside_transactions(entry)
    };
    assert_eq!((copied.metadata(), copied.raw_payload()), (&expected, entry.raw_payload()));
    let unnamed = Entry::parse_foreign(entry.as_copy(None, None).unwrap()).unwrap();
    assert_eq!(unnamed.replicated_from(), entry.replicated_from());
    assert!(unnamed.bytes().len() <= entry.bytes().len());
}

/// An entry is in one transaction at most, which leaves no trace once it is taken out.
fn transaction(entry: &Entry) {
    let id = entry.transaction().unwrap_or(TransactionId::FIRST);
    let within = Entry::parse(entry.in_transaction(id).unwrap()).unwrap();
    assert_eq!(within.transaction(), Some(id));
    let other = TransactionId::new(id.get() - 1).or(TransactionId::new(2)).unwrap();
    assert!(within.in_transaction(other).is_err());
    let without = Entry::parse(within.without_transaction().unwrap()).unwrap();
    assert_eq!(without.metadata(), &outside_transactions(entry));
    assert_eq!(without.raw_payload(), entry.raw_payload());
}

/// A name that is accepted means the same when it is written out, and so do its partitions'.
pub fn name(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(namespace) = text.parse::<Namespace>() {
        assert_eq!(namespace.to_string(), text);
    }
    if let Ok(name @ Addressed { segment: Some(_), .. }) = text.parse() {
        assert_eq!(name.to_string(), text);
    }
    if let Ok(id) = text.parse::<TransactionId>() {
        assert_eq!(id.to_string().parse(), Ok(id));
    }
    let Ok(name) = text.parse::<TopicName>() else { return };
    assert!(!name.local().contains('/') && !name.to_string().contains(char::is_control));
    for name in [name.with_partition(None), name.with_partition(Some(7)), name] {
        assert_eq!(name.to_string().parse(), Ok(name));
    }
}

/// Valid inputs to start from, for each target.
pub mod seeds {
    use super::*;
    use crate::entry::{Compression, Message, Origin, Split, pack};
    use crate::pulsar::{self, Command};

    pub fn frames() -> Vec<Vec<u8>> {
        let commands = [
            Command::Connect(pulsar::Connect { client_version: "v".into(), ..Default::default() }),
            Command::Subscribe(pulsar::Subscribe { topic: "t".into(), ..Default::default() }),
            Command::Ack(pulsar::Ack {
                message_ids: vec![Default::default(); 2],
                ..Default::default()
            }),
            Command::Publish(Default::default()),
            Command::WatchLayout(Default::default()),
            Command::Join(Default::default()),
            Command::WatchNamespace(pulsar::scalable::WatchNamespace {
                properties: vec![Default::default(); 2],
                ..Default::default()
            }),
        ];
        let write = |command| {
            let mut bytes = BytesMut::new();
            Frame { command, entry: "entry".into() }.encode(&mut bytes);
            bytes.repeat(2)
        };
        commands.map(write).into()
    }

    pub fn entry() -> Vec<Vec<u8>> {
        let origin = Origin { producer_name: "p", publish_time: 1 };
        let message =
            Message::new("text ".repeat(20)).with_key(&b"\xff"[..]).with_property("a", "b");
        let mut split = Split::new(&message, Compression::None, 40).unwrap();
        split.stamp(origin, 1);
        let batch = [message.clone(), message.with_key("another")];
        let packed = Compression::ALL
            .into_iter()
            .flat_map(|codec| [1, 2].map(|count| pack(origin, codec, &batch[..count])));
        let own = packed.chain([split.chunk(0), split.chunk(2)]).map(|entry| entry[6..].to_vec());
        // In a transaction here, in one of Pulsar's, and a marker.
        let others = [(0, None), (3, None), (0, Some(10))].map(|(coordinator, marker_type)| {
            let metadata = prost::Message::encode_to_vec(&MessageMetadata {
                replicated_from: Some("west".into()),
                schema_version: Some(3u64.to_be_bytes().into()),
                txn_most_bits: Some(coordinator),
                txn_least_bits: Some(7),
                marker_type,
                ..Default::default()
            });
            [&(metadata.len() as u32).to_be_bytes()[..], &metadata[..], &b"text"[..]].concat()
        });
        own.chain(others).collect()
    }

    pub fn name() -> Vec<Vec<u8>> {
        [
            "t",
            "a/b",
            "a/b/naïve",
            "persistent://a/b/t-partition-1",
            "topic://a/b/t",
            "t-partition",
            "segment://a/b/t/0000-7fff-1",
            "(0,7)",
        ]
        .map(Vec::from)
        .into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A valid input with a few bytes changed, added or removed.
    fn near(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
        let edit = (any::<Index>(), 0..3usize, prop::collection::vec(any::<u8>(), 0..3));
        (select(seeds), prop::collection::vec(edit, 0..4)).prop_map(|(mut bytes, edits)| {
            for (place, removed, added) in edits {
                let start = place.index(bytes.len() + 1);
                bytes.splice(start..bytes.len().min(start + removed), added);
            }
            bytes
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn damaged_frames(bytes in near(seeds::frames())) {
            frames(&bytes);
        }

        #[test]
        fn damaged_entries(bytes in near(seeds::entry())) {
            entry(&bytes);
        }

        #[test]
        fn damaged_names(bytes in near(seeds::name())) {
            name(&bytes);
        }
    }
}
