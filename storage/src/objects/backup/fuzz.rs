//! What must hold of a backup's manifest and rows, whatever the store has. `make fuzz` and the test
//! below call it.

use bytes::Bytes;
use geminga_proto::versioned::Versioned;
use geminga_raft::{FeatureLevel, Record};

use super::reading::{decode_manifest, decode_row};
use super::{MANIFEST, MANIFESTS};
use crate::Ledger;
use crate::objects::format::checksum;
use crate::objects::{Address, ObjectId, records};
use crate::pb::ledger_record::{Closed, Member, Offloaded};
use crate::pb::{BackupManifest, BackupRow, LedgerRecord, Part};

pub fn backup(input: &[u8]) {
    manifest(input);
    row(input);
    let url = String::from_utf8_lossy(input);
    if let (store, Some((cluster, id))) = Address::split_backup(&url) {
        assert_eq!(format!("{store}/{cluster}/{MANIFESTS}/{id}"), url.trim_end_matches('/'));
    }
}

/// One that is accepted can be restored from. It is given its checksum, which no fuzzer finds.
fn manifest(body: &[u8]) {
    let mut stored = [&checksum(MANIFEST, 0, body)[..], body].concat();
    let Ok(manifest) = decode_manifest(&stored) else { return };
    assert!(FeatureLevel::new(manifest.feature_level) <= FeatureLevel::NEWEST);
    assert!(manifest.revision.checked_mul(2).is_some());
    check_part(manifest.rows);
    *stored.last_mut().unwrap() ^= 1;
    assert!(decode_manifest(&stored).is_err());
}

/// An object's key has just one form, and a ledger's record survives being written.
fn row(stored: &[u8]) {
    let Ok((key, record)) = decode_row(stored) else { return };
    assert!(records::parse_key(&key).is_none_or(|object| records::key(object) == key));
    let Ok(ledger) = Ledger::decode(&record) else { return };
    assert!(!ledger.ensemble.is_empty() || (ledger.part().is_some() && ledger.length().is_some()));
    check_part(ledger.part());
    let written = Record { value: ledger.encode().into(), ..record };
    assert_eq!(Ledger::decode(&written).unwrap().encode(), ledger.encode());
}

fn check_part(part: Option<Part>) {
    let part = part.unwrap_or_default();
    if let Ok(index) = part.index_range() {
        assert!(part.range().start < index.start && index.end == part.range().end);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let part = Some(Part { object: 5, position: 8, size: 100, index_size: 12 });
    let manifest = BackupManifest {
        cluster: ObjectId(1).to_string(),
        id: "first".into(),
        revision: 90,
        feature_level: 2,
        rows: part,
        row_count: 3,
        ..Default::default()
    };
    let closed = Some(Closed { length: 2, time: 1 });
    let ensemble = vec![Member { node: 1, incarnation: 2 }];
    let local = LedgerRecord { ensemble, ack_quorum: 1, closed, ..Default::default() };
    let offloaded = Some(Offloaded { part, time: 1, ..Default::default() });
    let evicted = LedgerRecord { closed, offloaded, ..Default::default() };
    let stored_row = |key: &str, value: Bytes| {
        Vec::from(
            BackupRow { key: key.into(), value, created: 7, ..Default::default() }.to_stored(),
        )
    };
    vec![
        manifest.to_stored().into(),
        stored_row("log/ledgers/0000000000000000", local.to_stored()),
        stored_row("log/ledgers/0000000000000002", evicted.to_stored()),
        stored_row(&records::key(ObjectId(5)), Bytes::new()),
        format!("s3://bucket/{}/{MANIFESTS}/first", manifest.cluster).into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::fuzz::near;

    #[test]
    fn damaged_backups() {
        near(seeds()).for_each(|input| backup(&input));
    }
}
