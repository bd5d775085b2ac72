//! What must hold of an identity, a snapshot and a log, whatever they hold. `make fuzz` and the test
//! below call it.

use std::collections::BTreeMap;
use std::io;

use prost::Message;

use super::data_dir::{decode, encode};
use crate::kv::roster;
use crate::kv::state::{Effects, PROGRESS_ROW, Restorer, State};
use crate::pb::entry::Payload;
use crate::pb::snapshot_part::Row;
use crate::{MemberId, Reading, Record, Roster, Seat, Standing, Stat, Txn, pb};

type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

/// A snapshot, and the log that follows it.
#[derive(Message)]
struct Stored {
    #[prost(message, repeated, tag = "1")]
    rows: Vec<Row>,
    #[prost(message, repeated, tag = "2")]
    entries: Vec<pb::Entry>,
}

pub fn metadata(input: &[u8]) {
    identity(input);
    if let Ok(stored) = Stored::decode(input) {
        replica(stored);
    }
}

/// One that is accepted survives being written, but no change. It is also given its checksum, which
/// no fuzzer finds.
fn identity(json: &[u8]) {
    let checksum = format!("\n{:08x}\n", crc32c::crc32c(json));
    for stored in [json.to_vec(), [json, checksum.as_bytes()].concat()] {
        let Ok(identity) = decode(&stored) else { continue };
        let written = encode(&identity).unwrap();
        assert_eq!(encode(&decode(written.as_bytes()).unwrap()).unwrap(), written);
        assert!(decode(format!(" {written}").as_bytes()).is_err());
    }
}

fn restore<'a>(rows: impl IntoIterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>) -> io::Result<State> {
    let mut restorer = Restorer::new(|_| Reading::InPages);
    rows.into_iter().try_for_each(|(row, stored)| restorer.take(row, stored))?;
    Ok(restorer.finish())
}

fn rows_of(state: &State) -> Rows {
    let mut rows = Rows::new();
    let outcome = state.try_for_each_row(|row, stored| {
        rows.insert(row.to_vec(), stored.to_vec());
        Ok(())
    });
    outcome.unwrap();
    rows
}

/// The packed pages hold what the snapshot gave, and then just what the log's changes would store.
fn replica(Stored { rows, entries }: Stored) {
    let Ok(mut state) = restore(rows.iter().map(|row| (&row.key, &row.value))) else { return };
    for row in &rows {
        let Some((b'k', key)) = row.key.split_first() else { continue };
        let pb::StoredValue { version, created, ctime, mtime, value } =
            Message::decode(&row.value[..]).unwrap();
        let expected =
            Record { value: value.into(), stat: Stat { version, created, ctime, mtime } };
        assert_eq!(state.get(str::from_utf8(key).unwrap()), Some(expected));
    }
    _ = state.progress.to_snapshot_meta();
    // No cluster counts further.
    state.progress.revision = state.progress.revision.min(u64::MAX / 2);

    let (mut expected, mut effects) = (rows_of(&state), Effects::default());
    for entry in entries.into_iter().filter_map(|it| it.into_raft().ok()) {
        let written = pb::Entry::from(entry);
        assert_eq!(pb::Entry::from(written.clone().into_raft().unwrap()), written);
        if let Some(Payload::Proposal(proposal)) = written.payload {
            state.apply(proposal, &mut effects);
        }
    }
    for (row, stored) in effects.rows {
        match stored {
            Some(stored) => expected.insert(row, stored),
            None => expected.remove(&row),
        };
    }
    expected.insert(PROGRESS_ROW.to_vec(), state.progress.encode_to_vec());
    assert_eq!(rows_of(&state), expected);
    assert_eq!(restore(&expected).unwrap(), state);

    if let Some(record) = state.get(roster::KEY)
        && let Ok(read) = Roster::decode(Some(&record))
    {
        let written = Record { value: read.clone().encode(), ..record };
        assert_eq!(Roster::decode(Some(&written)), Ok(read));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let identity = r#"{"format":1,"node":1,"incarnation":2,"cluster":"c","boots":3,"start_count":3,"start_token":4,"peers":["a:1"],"has_stale_store":false,"next_token":5}"#;
    let member = MemberId { node: 1, incarnation: 2 };
    let proposal = |sequence: u64, txn: Txn| pb::Proposal {
        proposer: Some(member.into()),
        boot: 1,
        sequence,
        time: 100 * sequence,
        txns: vec![txn.0],
    };
    let membership = pb::Membership {
        configs: vec![pb::membership::Voters { members: vec![member.into()] }],
        nodes: vec![pb::membership::Node { member: Some(member.into()), address: "a:1".into() }],
    };
    // The larger takes two pages.
    let replicas = [3, 30].map(|keys: usize| {
        let seats = vec![Seat::new(member, "a:1".to_owned(), Standing::Active)];
        let first = Txn::new().put(roster::KEY, Roster { seats, ..Roster::default() }.encode());
        let fill = |txn: Txn, key: usize| txn.put(format!("a/{key}"), vec![7u8; 4 * key]);
        let mut state = State::default();
        state.apply(proposal(1, (0..keys).fold(first, fill)), &mut Effects::default());
        state.progress.membership = Some(membership.clone());
        let change = Txn::new().if_version("a/1", 1).delete("a/1").touch("a/2").put("a/", "new");
        let payloads =
            [Payload::Membership(membership.clone()), Payload::Proposal(proposal(2, change))];
        let stored = Stored {
            rows: rows_of(&state).into_iter().map(|(key, value)| Row { key, value }).collect(),
            entries: payloads.map(|it| pb::Entry { id: None, payload: Some(it) }).into(),
        };
        stored.encode_to_vec()
    });
    replicas.into_iter().chain([Vec::from(identity)]).collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn damaged_metadata() {
        let mut rng = StdRng::seed_from_u64(1);
        for mut bytes in super::seeds().into_iter().cycle().take(3000) {
            // Most other edits would only break the framing.
            for _ in 0..rng.random_range(0..4usize) {
                let place = rng.random_range(0..bytes.len());
                bytes[place] = rng.random();
            }
            super::metadata(&bytes);
        }
    }
}
