//! What must hold of a segment's records, whatever is stored or a peer sends.

use std::collections::BTreeMap;

use bytes::Bytes;
use geminga_proto::check_label;
use geminga_proto::entry::{self, Compression, Message, Split, with_checksum};
use geminga_proto::v1::subscription_update::{self, Generation, Start};
use geminga_proto::v1::{Mark, SubscriptionUpdate};
use geminga_proto::versioned::Versioned;
use geminga_raft::Stat;
use geminga_storage::LogIndex;
use prost::Message as _;
use roaring::RoaringTreemap;

use super::compaction::{Compacted, Index};
use super::offsets::{count_in, from_bytes, from_runs, runs_from, to_bytes};
use super::subscriptions::Replication;
use super::transactions::Counted;
use super::{Cursor, Restored, Update};
use crate::model::records::state_record::Record;
use crate::model::records::{self, AbortedSends, CompactedIndex, Envelope, Outline, StateRecord};
use crate::model::{envelope, links};

/// The ids of the segment's two subscriptions.
const USERS: u64 = 1;
const LINKS: u64 = 2;
/// The offset of the first entry that is replayed.
const REPLAY_FROM: u64 = 20;

/// A state log, and the part of the data log that it does not cover.
#[derive(prost::Message)]
struct Logs {
    #[prost(bytes = "vec", repeated, tag = "1")]
    state: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    data: Vec<Vec<u8>>,
}

/// Whatever a load accepts leaves cursors that their own records rebuild. Entries are given their
/// checksums, which no fuzzer finds.
pub fn logs(input: &[u8]) {
    let Ok(Logs { state, data }) = Logs::decode(input) else { return };
    let mut restored = Restored::default();
    for (name, id) in [("s".into(), USERS), (links::cursor_of("peer"), LINKS)] {
        let record = records::Subscription { ordinal: id as u32, ..Default::default() };
        restored.add_subscription(
            &name,
            record,
            Stat { version: 0, created: 0, ctime: 0, mtime: 0 },
        );
    }
    if state.iter().any(|stored| restored.replay_state(stored).is_err()) {
        return;
    }
    let mut end = REPLAY_FROM;
    for stored in data {
        let Ok((around, entry)) = envelope::unwrap(&Bytes::from(stored)) else { continue };
        let stored = envelope::wrap(&around, &with_checksum(entry));
        let outline = Outline::of(&stored);
        assert_eq!(restored.replay_data(end, &stored).is_ok(), outline.is_ok());
        if let Ok(outline) = outline {
            assert!(outline.before(end).bytes <= outline.after(end).bytes);
        }
        end += 1;
    }
    restored.finish(&LogIndex::volatile(7, end));
    for cursor in restored.subscriptions.values().map(|it| &it.cursor) {
        assert!(!cursor.is_acked(cursor.first_unacked()));
        let mut again = Cursor::default();
        for record in cursor.to_records(USERS, 0) {
            again.merge_record(record).unwrap();
        }
        assert_eq!(&again, cursor);
    }
}

/// Without runs.
fn scattered(offsets: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    RoaringTreemap::from_iter(offsets).serialize_into(&mut bytes).unwrap();
    bytes
}

fn aborted() -> AbortedSends {
    let (count_bits, size_bits) = (vec![scattered(&[3])], vec![Vec::new(), scattered(&[3, 4])]);
    AbortedSends { entries: scattered(&[3, 4]), count_bits, size_bits }
}

fn batch() -> records::acks::Batch {
    records::acks::Batch { offset: 6, unacked: vec![0b10] }
}

fn peers_acks() -> Vec<subscription_update::Acks> {
    let entries = to_bytes(from_runs([1..9, 70_000..70_001].into_iter())).into();
    let batches = vec![subscription_update::acks::Batch { offset: 12, unacked: vec![0b10] }];
    vec![subscription_update::Acks { stream: 5, below: 1, entries, batches }]
}

pub fn logs_seeds() -> Vec<Vec<u8>> {
    let mark = Some(Mark { next: 9, ..Mark::default() });
    let last =
        records::producers::LastSequence { name: "p".into(), broker_time: 1, ..Default::default() };
    let open = records::chunks::Open { count: 2, offsets: vec![8], ..Default::default() };
    let acks = || {
        Record::Acks(records::Acks {
            subscription: USERS,
            first_unacked: 2,
            entries: scattered(&[7, 9, 1 << 33]),
            batches: vec![batch()],
            ..Default::default()
        })
    };
    let others = [
        Record::Redeliveries(records::Redeliveries {
            subscription: USERS,
            generation: 0,
            counts: [(5, 1)].into(),
        }),
        Record::Producers(records::Producers {
            last_sequences: vec![last.clone()],
            covered_entries: REPLAY_FROM,
            ..Default::default()
        }),
        Record::Chunks(records::Chunks {
            early: scattered(&[2, 8]),
            whole: vec![records::chunks::Whole { message: 1, first: 2, last: 5, count: 2 }],
            open: Some(records::chunks::OpenSet { messages: vec![open] }),
        }),
        Record::PendingAcks(records::PendingAcks {
            subscription: USERS,
            transaction: 1,
            entries: vec![batch()],
            ..Default::default()
        }),
        Record::PendingSends(records::PendingSends {
            transaction: 1,
            offsets: vec![10],
            message_counts: vec![2],
            fingerprints: vec![3],
            sizes: vec![40],
            last_sequences: vec![last],
        }),
        Record::AbortedSends(aborted()),
        Record::SettledSends(records::SettledSends { transactions: vec![1] }),
        Record::Copies(records::Copies {
            stream: 5,
            mark,
            local: scattered(&[1]),
            origin: scattered(&[8]),
            ..Default::default()
        }),
        Record::Link(records::Link { subscription: LINKS, stream: 5, ..Default::default() }),
        Record::Unsent(records::Unsent {
            link: LINKS,
            name: "s".into(),
            acks: peers_acks(),
            ..Default::default()
        }),
        replicated("s", peers_acks()),
        Record::Followed(records::Followed { name: "s".into(), progress: Some(1) }),
        Record::StreamEpoch(1),
    ];
    let stored = |record: Record| Vec::from(StateRecord { record: Some(record) }.to_stored());
    let with_acks =
        |other: Record| Logs { state: vec![stored(acks()), stored(other)], data: Vec::new() };

    let (origin, message) =
        (entry::Origin { producer_name: "p", publish_time: 1 }, Message::new("two chunks"));
    let mut split = Split::new(&message, Compression::None, 5).unwrap();
    split.stamp(origin, 1);
    let whole = entry::pack(origin, Compression::None, &[message]);
    let single = Envelope { message_count: 1, first_byte: 900, ..Default::default() };
    let earlier = Some(records::Links { distances: vec![1], bytes: 30 });
    let entries = [
        (Envelope::default(), split.chunk(0)),
        (Envelope { links: earlier, incomplete_bytes: 30, ..single.clone() }, split.chunk(1)),
        (Envelope { transaction: 1, fingerprint: Some(3), ..single.clone() }, whole.clone()),
        (Envelope { origin: Some(records::Origin { stream: 5, mark }), ..single }, whole),
    ];
    let data = entries.map(|(around, bytes)| Vec::from(envelope::wrap(&around, &bytes[6..])));
    let replayed = Logs { state: Vec::new(), data: data.into() };
    others.into_iter().map(with_acks).chain([replayed]).map(|it| it.encode_to_vec()).collect()
}

/// A set of offsets is the same by its runs, and once it has been stored. So is a list of aborted
/// entries, and a compacted index finds the copy of what it keeps.
pub fn bitmaps(input: &[u8]) {
    if let Ok(offsets) = from_bytes(input, "it") {
        assert_eq!(count_in(&offsets, &(0..u64::MAX)), offsets.len());
        let stored = from_bytes(&to_bytes(offsets.clone()), "it").unwrap();
        for again in [stored, from_runs(runs_from(&offsets, 0))] {
            assert!(again.len() == offsets.len() && again.is_subset(&offsets));
        }
    }
    let (mut counted, mut again) = (Counted::default(), Counted::default());
    if AbortedSends::decode(input).is_ok_and(|record| counted.merge_record(record).is_ok()) {
        for record in counted.to_records() {
            again.merge_record(record).unwrap();
        }
        assert_eq!(again.entries_in(0..u64::MAX), counted.entries_in(0..u64::MAX));
        assert!(counted.first().is_none_or(|first| !counted.contains(counted.run_end(first))));
    }
    if let Ok(index) = Index::decode(input) {
        let record = records::Compaction { horizon: u64::MAX, ..Default::default() };
        let copy = Compacted::new(record, LogIndex::volatile(7, 0), index);
        let kept = copy.next_kept(3);
        if kept < copy.horizon {
            assert!(kept >= 3 && copy.holds(kept));
            assert_eq!(copy.original_of(copy.copies_from(kept).start), Some(kept));
            _ = copy.position(kept).map(|it| (copy.offset(it), copy.seek(it)));
        }
    }
}

pub fn bitmaps_seeds() -> Vec<Vec<u8>> {
    let index = CompactedIndex {
        kept: scattered(&[2, 3, 6, 9]),
        partial: vec![batch()],
        ledgers: [(0, 7), (5, 8)].into(),
        early_chunks: scattered(&[3]),
        only_deletions: scattered(&[9]),
        ..Default::default()
    };
    let runs = to_bytes(from_runs([5..70_000, (1 << 32) - 9..(1 << 32) + 9].into_iter()));
    vec![scattered(&[0, 9, 1 << 40]), runs, aborted().encode_to_vec(), index.to_stored().into()]
}

fn replicated(name: &str, waiting: Vec<subscription_update::Acks>) -> Record {
    let generation = Some(Generation::default());
    Record::Replicated(records::Replicated {
        name: name.into(),
        generation,
        waiting,
        ..Default::default()
    })
}

/// No acks that are accepted from a peer could fail a load, even once a snapshot has rewritten them.
pub fn update(input: &[u8]) {
    let Ok(sent) = SubscriptionUpdate::decode(input) else { return };
    let Ok((name, _)) = Update::new("peer", sent.clone()) else { return };
    assert!(check_label("name", &name).is_ok() && links::peer_of(&name).is_none());
    let (mut first, mut second) = (Replication::default(), Replication::default());
    let starts = [sent.start, sent.sought].map(|it| it.unwrap_or_default().acks);
    for acks in starts.into_iter().chain([sent.acks]) {
        first.restore(replicated(&name, acks), &BTreeMap::new()).unwrap();
    }
    for record in first.to_records() {
        second.restore(record, &BTreeMap::new()).unwrap();
    }
    assert_eq!(second.to_records().count(), 1);
}

pub fn update_seeds() -> Vec<Vec<u8>> {
    let acked = SubscriptionUpdate { name: "s".into(), acks: peers_acks(), ..Default::default() };
    let start = Some(Start { acks: peers_acks() });
    let generation = Some(Generation { life: 2, seeks: 1, by: 5 });
    let sought =
        SubscriptionUpdate { generation, start: start.clone(), sought: start, ..acked.clone() };
    vec![acked.encode_to_vec(), sought.encode_to_vec()]
}
