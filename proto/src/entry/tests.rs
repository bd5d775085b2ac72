use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const ORIGIN: Origin = Origin { producer_name: "p", publish_time: 5 };

fn any_message() -> impl Strategy<Value = Message> {
    let bytes = |max| prop::collection::vec(prop_oneof![Just(b'a'), any::<u8>()], 0..max);
    (
        bytes(300),
        prop::option::of(bytes(12)),
        prop::collection::btree_map(".{0,4}", ".{0,4}", 0..3),
        any::<Option<u64>>(),
    )
        .prop_map(|(payload, key, properties, event_time)| Message {
            payload: payload.repeat(3).into(),
            ordering_key: key.clone().filter(|key| key.len() % 2 == 0).map(Bytes::from),
            is_null: payload.is_empty(),
            deliver_at: Some(9),
            key: key.map(Bytes::from),
            properties,
            event_time,
            sequence_id: None,
            replicate_to: Vec::new(),
        })
}

fn with_payload(metadata: MessageMetadata, payload: &[u8]) -> Result<Entry> {
    Entry::parse(frame(&metadata, payload.len(), |out| out.put_slice(payload)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn messages_round_trip_under_every_codec(
        messages in prop::collection::vec(any_message(), 1..6),
    ) {
        let messages: Vec<_> =
            messages.into_iter().zip(7..).map(|(m, id)| m.with_sequence_id(id)).collect();
        let bound: usize = messages.iter().map(Message::encoded_size).sum();
        for codec in Compression::ALL {
            let entry = Entry::parse(pack(ORIGIN, codec, &messages)).unwrap();
            prop_assert!(entry.payload_size() <= bound);
            prop_assert_eq!(entry.message_count() as usize, messages.len());
            prop_assert_eq!(entry.first_sequence_id(), 7);
            prop_assert_eq!(entry.last_sequence_id(), 6 + messages.len() as u64);
            prop_assert_eq!(&entry.messages().unwrap(), &messages);
        }
    }

    #[test]
    fn junk_payloads_give_an_error_or_the_declared_count(
        payload in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..64),
        compression in 0..6,
        size in prop_oneof![0..100u32, any::<u32>()],
        count in prop::option::of(1..4),
    ) {
        let metadata = MessageMetadata {
            compression: Some(compression),
            uncompressed_size: Some(size),
            num_messages_in_batch: count,
            ..Default::default()
        };
        if let Ok(messages) = with_payload(metadata, &payload).unwrap().messages() {
            prop_assert_eq!(messages.len() as i32, count.unwrap_or(1));
        }
    }
}

#[test]
fn a_batch_has_pulsars_bytes() {
    let messages = [Message::new("hi").with_sequence_id(1), Message::new("").with_sequence_id(2)];
    let entry = pack(ORIGIN, Compression::None, &messages);
    let checked: &[u8] = &[
        0, 0, 0, 12, // metadata size
        0x0a, 1, b'p', 0x10, 1, 0x18, 5, 0x58, 2, 0xc0, 0x01, 2, // fields 1, 2, 3, 11 and 24
        0, 0, 0, 4, 0x18, 2, 0x40, 1, b'h', b'i', // fields 3 and 8, then the payload
        0, 0, 0, 4, 0x18, 0, 0x40, 2,
    ];
    assert_eq!(entry[..2], [0x0e, 0x01]);
    assert_eq!(entry[2..6], crc32c::crc32c(checked).to_be_bytes());
    assert_eq!(&entry[6..], checked);
}

#[test]
fn every_codec_shrinks_text() {
    let message = Message::new("text ".repeat(1000)).with_sequence_id(0);
    for codec in &Compression::ALL[1..] {
        let entry = Entry::parse(pack(ORIGIN, *codec, std::slice::from_ref(&message))).unwrap();
        assert_eq!(entry.metadata.compression, Some(*codec as i32));
        assert!(entry.payload_size() < 500, "{codec:?}");
    }
}

#[test]
fn any_flipped_bit_or_truncation_is_noticed() {
    let entry = pack(ORIGIN, Compression::None, &[Message::new("payload")]);
    for index in 0..entry.len() {
        let mut damaged = entry.to_vec();
        damaged[index] ^= 0x10;
        assert_eq!(Entry::parse(damaged.into()).unwrap_err().kind(), ErrorKind::Corrupt);
        assert!(Entry::parse(entry.slice(..index)).is_err());
    }
}

#[test]
fn impossible_batch_counts_and_coordinators_are_refused() {
    for count in [-1, 0, i32::MAX] {
        let metadata = MessageMetadata { num_messages_in_batch: Some(count), ..Default::default() };
        assert_eq!(with_payload(metadata, b"").unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    let in_txn = MessageMetadata { txn_most_bits: Some(2), ..Default::default() };
    assert_eq!(with_payload(in_txn, b"").unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_transactions_id_goes_in_and_comes_out_leaving_the_rest_as_it_was() {
    let [id, other] = [7, 8].map(|it| TransactionId::new(it).unwrap());
    let messages = [Message::new("a").with_key("k"), Message::new("b").with_key("k")];
    let plain = Entry::parse(pack(ORIGIN, Compression::Lz4, &messages)).unwrap();
    let packed = pack_in(Some(id), ORIGIN, Compression::Lz4, &messages);
    for bytes in [packed, plain.in_transaction(id).unwrap()] {
        let entry = Entry::parse(bytes).unwrap();
        assert_eq!(entry.transaction(), Some(id));
        assert_eq!(entry.without_transaction().unwrap(), plain.bytes());
        assert_eq!(entry.in_transaction(other).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn a_wrong_declared_size_is_an_error() {
    for codec in &Compression::ALL[1..] {
        let compressed = codec.compress(&[7; 1000]).unwrap();
        for size in [1001, 200 << 20, u32::MAX as usize] {
            let error = codec.decompress(compressed.clone().into(), size).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Corrupt);
        }
    }
}

#[test]
fn an_entry_sent_without_a_checksum_gets_one() {
    let entry = pack(ORIGIN, Compression::None, &[Message::new("payload")]);
    assert_eq!(with_checksum(entry.slice(CHECKED_FROM..)), entry);
    assert_eq!(with_checksum(entry.clone()), entry);
}
