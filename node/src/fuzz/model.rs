//! The metadata's keys, and those of its records that are converted after decoding.

use bytes::Bytes;
use geminga_proto::TransactionId;
use geminga_proto::v1::{Policies, ScalableLayout};
use geminga_proto::versioned::Versioned;
use geminga_raft::{Reading, Record, Stat};

use crate::model::keys::{self, Key};
use crate::model::records::{self, Outcomes};
use crate::model::transaction::{Status, ids_of_block};
use crate::model::{MAX_PARTITIONS, Topic, policies};

const TOPIC_KEY: &str = "a/b/topics/persistent/t";

/// A key that is accepted means the same when it is written out.
pub fn key(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Some(key) = Key::parse(&text) else { return assert!(Key::topic_name(&text).is_err()) };
    let written = key.to_string();
    assert_eq!(Key::parse(&written), Some(key));
    assert_eq!(keys::is_ledger_key(&written), keys::is_ledger_key(&text));
    if let Reading::WithSiblings(shared) = keys::reading_of(&text) {
        assert!(text[..shared].ends_with("/subscriptions/"));
    }
    _ = Key::topic_name(&text);
}

pub fn key_seeds() -> Vec<Vec<u8>> {
    [
        TOPIC_KEY,
        "/stopping/12",
        "/transactions/0000000000000007",
        "/participants/7/12",
        "/namespaces/a/b",
        "/doomed/a/b/parts/7/12/",
        "a/b/parts/7/schemas/0000000c",
        "a/b/parts/7/groups/data/ledgers/x",
        "a/b/parts/7/12/subscriptions/s/t",
        "a/b/parts/7/12/data/ledgers/000000000000002a",
    ]
    .map(Vec::from)
    .into()
}

/// A topic keeps its key, and can be described. An outcome is never that of an open transaction.
pub fn record(input: &[u8]) {
    let stat = Stat { version: 9, created: 7, ctime: 1, mtime: 2 };
    let stored = Record { value: Bytes::copy_from_slice(input), stat };
    if let Ok(Some(topic)) = Topic::decode(TOPIC_KEY, &stored) {
        assert_eq!(topic.key(), TOPIC_KEY);
        assert_eq!(topic.only_segment().is_ok(), topic.is_single());
        assert!(topic.segment_info(1).is_none_or(|it| it.id == 1));
        assert!(topic.segments().len() <= input.len().max(MAX_PARTITIONS as usize));
        _ = policies::check_policies(topic.record.policies);
        for declared in policies::ALL {
            _ = (declared.describe)(&topic.record.policies.unwrap_or_default());
        }
    }
    if let Ok(outcomes) = Outcomes::from_stored(input) {
        let mut again = Outcomes { role: outcomes.role.clone(), statuses: Vec::new() };
        for id in ids_of_block(1).take(64).filter_map(TransactionId::new) {
            let Some(standing) = outcomes.standing(id) else { continue };
            assert!(!standing.is_open());
            again.add(id, standing.status);
            assert_eq!(again.standing(id), Some(standing));
        }
    }
}

pub fn record_seeds() -> Vec<Vec<u8>> {
    let set = Policies::default().with_retention(Some(60), None).with_auto_scale(1..=4, 9, 1, 60);
    let partitioned = records::Topic { partitions: 3, policies: Some(set), ..Default::default() };
    let scalable = records::Topic { layout: ScalableLayout::new(2, 1).ok(), ..Default::default() };
    let mut outcomes = Outcomes { role: Some("app".into()), statuses: Vec::new() };
    outcomes.add(TransactionId::FIRST, Status::Committed);
    [partitioned.to_stored(), scalable.to_stored(), outcomes.to_stored()].map(Vec::from).into()
}
