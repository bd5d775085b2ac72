//! What must hold of the parsers whatever they are given. `make fuzz` and the tests below call it.

use bytes::{Bytes, BytesMut};

use crate::entry::{Entry, Joining, with_checksum};
use crate::pulsar::Frame;
use crate::{Addressed, Namespace, TopicName};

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
    let Ok(entry) = Entry::parse(with_checksum(Bytes::copy_from_slice(bytes))) else { return };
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
        let parts = entry.divide(|(key, _)| route(key)).unwrap();
        let counts = parts.into_iter().map(|(_, it)| Entry::parse(it).unwrap().messages().unwrap());
        // Those that are marked as compacted away are left out, and routed nowhere.
        assert_eq!(counts.map(|it| it.len()).sum::<usize>(), routed.get());
    }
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
        packed.chain([split.chunk(0), split.chunk(2)]).map(|entry| entry[6..].to_vec()).collect()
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
