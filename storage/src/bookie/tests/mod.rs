mod deletion;
mod full_disk;

use std::collections::BTreeMap;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::bookie::fakes::Machine;

fn entries(ledger: LedgerId, range: Range<u64>) -> Vec<Bytes> {
    range.map(|entry| format!("{ledger}:{entry} ").repeat(entry as usize % 9).into()).collect()
}

fn add(ledger: LedgerId, range: Range<u64>) -> Request {
    Request {
        ledger,
        op: Op::Add { first: range.start, entries: entries(ledger, range), can_wait: false },
    }
}

fn restore(ledger: LedgerId, range: Range<u64>) -> Request {
    Request { ledger, op: Op::Restore { first: range.start, entries: entries(ledger, range) } }
}

fn fence(ledger: LedgerId) -> Request {
    Request { ledger, op: Op::Fence }
}

fn delete(ledger: LedgerId) -> Request {
    Request { ledger, op: Op::Delete }
}

/// Twenty synced groups of ledger 1, then kill -9.
fn killed_after_writing(file_bytes: u64) -> Machine {
    let machine = Machine::default();
    let mut committer = machine.boot(file_bytes).unwrap();
    for entry in 0..20 {
        committer.commit([add(1, entry..entry + 1)]).unwrap();
    }
    machine.kill();
    machine
}

fn edit(machine: &Machine, file: u64, change: impl FnOnce(&mut Vec<u8>)) {
    change(&mut machine.disk.0.lock().files.get_mut(&file).unwrap().written);
}

#[test]
fn a_bookie_holds_a_prefix_and_only_recovery_passes_its_fence() {
    let machine = Machine::default();
    let script = [
        (add(1, 0..3), Ok(3)),
        (add(1, 4..5), Err(Refusal::OutOfOrder)),
        (add(2, 0..1), Ok(1)),
        (fence(1), Ok(3)),
        (add(1, 3..4), Err(Refusal::Fenced)),
        (add(1, 0..3), Err(Refusal::Fenced)),
        (restore(1, 4..6), Err(Refusal::OutOfOrder)),
        (restore(1, 1..6), Ok(6)),
        (fence(3), Ok(0)),
        (add(3, 0..1), Err(Refusal::Fenced)),
        (delete(2), Ok(0)),
        (add(2, 0..1), Err(Refusal::Fenced)),
        (restore(2, 0..1), Err(Refusal::Deleted)),
    ];
    let (requests, expected): (Vec<_>, Vec<_>) = script.into_iter().unzip();
    assert_eq!(machine.boot(1 << 20).unwrap().commit(requests).unwrap(), expected);
    assert_eq!(machine.store().read(1, 2..99).unwrap(), entries(1, 2..6));
    assert_eq!(machine.store().read(2, 0..99).unwrap(), entries(2, 0..0));
}

#[test]
fn junk_after_the_last_mark_is_dropped() {
    for junk in 1..=64 {
        let machine = killed_after_writing(1 << 20);
        edit(&machine, 1, |bytes| bytes.extend((0..junk).map(|n| (n * junk % 7) as u8)));
        assert_eq!(machine.boot(1 << 20).unwrap().commit([add(1, 20..21)]).unwrap(), [Ok(21)]);
        machine.kill();
        machine.boot(1 << 20).unwrap();
        assert_eq!(machine.store().read(1, 0..99).unwrap(), entries(1, 0..21));
    }
}

#[test]
fn a_flipped_bit_anywhere_before_the_last_mark_is_reported() {
    let size = killed_after_writing(1 << 20).disk.0.lock().files[&1].written.len();
    for byte in 0..size - format::RECORD_HEADER_BYTES {
        let machine = killed_after_writing(1 << 20);
        edit(&machine, 1, |bytes| bytes[byte] ^= 1 << (byte % 8));
        let error = machine.boot(1 << 20).err().unwrap_or_else(|| panic!("byte {byte} passed"));
        assert!(error.to_string().starts_with("file 1: synced data is damaged"), "{error}");
    }
}

#[test]
fn an_earlier_file_that_is_cut_short_or_missing_is_reported() {
    let machine = killed_after_writing(1000);
    edit(&machine, 1, |bytes| bytes.truncate(format::FILE_HEADER_BYTES));
    assert!(machine.boot(1000).err().unwrap().to_string().contains("damaged"));
    machine.disk.0.lock().files.remove(&1);
    assert!(machine.boot(1000).err().unwrap().to_string().starts_with("file 1"));
}

#[test]
fn damage_behind_the_checkpoint_is_a_read_error_not_an_absence() {
    let machine = killed_after_writing(1 << 20);
    machine.boot(1 << 20).unwrap();
    edit(&machine, 1, |bytes| bytes[500] ^= 1);
    let intact = machine.store().read(1, 0..99).unwrap().len() as u64;
    assert_eq!(machine.store().read(1, intact..99).unwrap_err().kind(), io::ErrorKind::InvalidData);
    assert_eq!(machine.store().read(1, 19..99).unwrap(), entries(1, 19..20));
}

#[test]
fn a_last_file_that_is_cut_short_is_not_taken_for_a_torn_tail() {
    let size = killed_after_writing(1 << 20).disk.0.lock().files[&1].written.len();
    for kept in 0..size - format::RECORD_HEADER_BYTES {
        let machine = killed_after_writing(1 << 20);
        edit(&machine, 1, |bytes| bytes.truncate(kept));
        assert!(
            machine.boot(1 << 20).is_err_and(|it| geminga_raft::is_damage(&it)),
            "{kept} bytes passed"
        );
    }
}

/// Two power losses in a row can leave that: the first tears the file's first write, and the second
/// takes the mark that the replay wrote, but not its note.
#[test]
fn a_last_file_that_is_noted_but_has_only_its_header_is_no_damage() {
    let machine = killed_after_writing(1000);
    let last = *machine.disk.0.lock().files.keys().max().unwrap();
    assert!(last > 1);
    edit(&machine, last, |bytes| bytes.truncate(format::FILE_HEADER_BYTES));
    let offset = format::FILE_HEADER_BYTES as u64;
    machine.disk.0.lock().noted_end = crate::pb::Place { file: last, offset };
    machine.boot(1000).unwrap();
    assert_eq!(machine.store().read(1, 0..1).unwrap(), entries(1, 0..1));
}

/// Does what repair does to ledger 1, and returns how many entries it had to fetch.
fn mend(machine: &Machine, committer: &mut Committer, length: u64) -> u64 {
    let store = machine.store();
    let (held, mut next) = (store.index.ledger(1).unwrap().length, 0);
    let mut fetched = length - held;
    while next < held {
        match store.check(1, next..held).unwrap() {
            Checked::Intact { end, .. } => next = end,
            Checked::Damaged(range) => {
                // One at a time, as a read may return fewer than were asked for.
                let op = Op::Move {
                    first: range.start,
                    entries: entries(1, range.start..range.start + 1),
                };
                committer.commit([Request { ledger: 1, op }]).unwrap();
                (next, fetched) = (range.start, fetched + 1);
            }
        }
    }
    committer.commit([restore(1, held..length)]).unwrap();
    fetched
}

#[test]
fn any_damage_can_be_salvaged_mended_and_compacted_away() {
    let mut fetched = 0;
    for seed in 0..400 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let machine = Machine::default();
        let mut committer = machine.boot(700).unwrap();
        for first in (0..60).step_by(3) {
            committer.commit([add(1, first..first + 3)]).unwrap();
        }
        machine.kill();
        let file = rng.random_range(1..=machine.disk.0.lock().files.len() as u64);
        let byte = rng.random_range(0..machine.disk.0.lock().files[&file].written.len());
        match seed % 4 {
            0 => edit(&machine, file, |bytes| bytes.truncate(byte)),
            1 => drop(machine.disk.0.lock().files.remove(&file)),
            2 => machine.disk.0.lock().files.get_mut(&file).unwrap().bad_sector = Some(byte),
            _ => edit(&machine, file, |bytes| bytes[byte] ^= 0x10),
        }
        let mut committer = machine.boot(700).or_else(|_| machine.salvage(700)).unwrap();
        fetched += mend(&machine, &mut committer, 60);
        committer.roll().unwrap();
        for file in machine.store().ended_files().unwrap() {
            let damaged =
                machine.store().compact(file, &|| false, |moves| committer.commit(moves).map(drop));
            assert!(damaged.unwrap().is_empty(), "seed {seed}");
        }
        machine.kill();
        machine.boot(700).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(machine.store().read(1, 0..99).unwrap(), entries(1, 0..60), "seed {seed}");
    }
    assert!(
        (1000..10_000).contains(&fetched),
        "it should fetch what was lost, and not all: {fetched}"
    );
}

#[test]
fn compaction_keeps_a_file_whose_live_run_is_damaged() {
    let machine = killed_after_writing(1 << 20);
    let mut committer = machine.boot(1 << 20).unwrap();
    committer.roll().unwrap();
    edit(&machine, 1, |bytes| bytes[500] ^= 1);
    assert_eq!(
        machine.store().compact(1, &|| false, |moves| committer.commit(moves).map(drop)).unwrap(),
        [1]
    );
    assert_eq!(machine.store().ended_files().unwrap(), [1]);
}

#[test]
fn a_newer_journal_is_refused() {
    let machine = killed_after_writing(1 << 20);
    edit(&machine, 1, |bytes| {
        bytes[11] = 2;
        let checksum = crc32c::crc32c(&bytes[..36]);
        bytes[36..40].copy_from_slice(&checksum.to_be_bytes());
    });
    assert!(machine.boot(1 << 20).err().unwrap().to_string().contains("format version 2"));
}

/// Writes, fences, deletions and compactions, with failed syncs and power losses at any point.
#[test]
fn whatever_was_answered_survives_crashes_and_compaction() {
    for seed in 0..150 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let machine = Machine::default();
        let store = machine.store();
        let mut committer = machine.boot(700).unwrap();
        let mut answered: BTreeMap<LedgerId, crate::pb::LedgerState> = BTreeMap::new();
        for step in 0..120 {
            let ledger = step / 12 + rng.random_range(0..3);
            let length = store.index.ledger(ledger).unwrap().length;
            if rng.random_ratio(1, 12) {
                machine.disk.0.lock().syncs_until_failure = Some(rng.random_range(0..3));
            }
            let mut commit = |requests: Vec<Request>| committer.commit(requests).map(drop);
            let outcome = match rng.random_range(0..12) {
                0 => commit(vec![fence(ledger)]),
                1 | 2 => {
                    // A deletion whose sync fails may take effect all the same.
                    answered.remove(&(ledger / 2));
                    commit(vec![delete(ledger / 2)])
                }
                3 => (store.ended_files().unwrap().into_iter())
                    .try_for_each(|file| store.compact(file, &|| false, &mut commit).map(drop)),
                _ => commit(vec![add(ledger, length..length + rng.random_range(1..5))]),
            };
            if outcome.is_ok() {
                answered
                    .extend([ledger, ledger / 2].map(|id| (id, store.index.ledger(id).unwrap())));
            }
            if outcome.is_err() || rng.random_ratio(1, 10) {
                if rng.random() {
                    machine.lose_power(rng)
                } else {
                    machine.kill()
                }
                committer =
                    machine.boot(700).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            }
            for (&ledger, before) in &answered {
                let now = store.index.ledger(ledger).unwrap();
                assert!(
                    now.fenced >= before.fenced && now.deleted == before.deleted,
                    "seed {seed}"
                );
                let held = store.read(ledger, 0..before.length).unwrap();
                assert_eq!(held, entries(ledger, 0..before.length), "seed {seed}");
            }
        }
    }
}

#[test]
fn writes_over_padding_survive_power_loss_and_an_ended_file_has_none() {
    let size = |machine: &Machine| machine.disk.0.lock().files[&1].written.len();
    for seed in 0..40 {
        let (rng, machine) = (&mut StdRng::seed_from_u64(seed), Machine::default());
        let (mut committer, answered) = (machine.boot(1 << 20).unwrap(), 40 + seed);
        for entry in 0..answered {
            committer.commit([add(1, entry..entry + 1)]).unwrap();
        }
        assert!(size(&machine) > 128 << 10);
        if seed % 4 == 0 {
            committer.roll().unwrap();
            assert!(size(&machine) < 16 << 10);
        }
        machine.disk.0.lock().is_dying = true;
        committer.commit([add(1, answered..answered + 5)]).unwrap_err();
        machine.lose_power(rng);
        machine.boot(1 << 20).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let held = machine.store().read(1, 0..999).unwrap();
        assert!(
            [answered, answered + 5].iter().any(|&end| held == entries(1, 0..end)),
            "seed {seed}"
        );
    }
}

#[test]
fn a_direct_write_that_outlives_its_head_and_the_mark_before_is_a_torn_tail() {
    let machine = killed_after_writing(1 << 20);
    edit(&machine, 1, |file| {
        let mark = file.len() - format::RECORD_HEADER_BYTES;
        file[mark..].fill(0);
        file.resize(4096, 0);
        let record = format::Record {
            first: 21,
            entries: entries(1, 21..25),
            ..format::Record::bare(format::Kind::Entries, 1)
        };
        record.encode(crate::pb::Place { file: 1, offset: 4096 }, file);
    });
    let mut committer = machine.boot(1 << 20).unwrap();
    assert_eq!(machine.store().read(1, 0..99).unwrap(), entries(1, 0..20));
    assert_eq!(committer.commit([add(1, 20..21)]).unwrap(), [Ok(21)]);
}

#[test]
fn uncached_requests_go_last_and_only_they_leave_the_page_cache() {
    let large = |ledger, first| Request {
        ledger,
        op: Op::Add { first, entries: vec![vec![1; 1 << 20].into()], can_wait: false },
    };
    let machine = Machine::default();
    let mut committer = machine.boot(1 << 30).unwrap();
    let replies =
        committer.commit_both([large(1, 0), fence(3)], [add(3, 0..1), large(2, 0)], u64::MAX);
    assert_eq!(replies.unwrap().unwrap(), [Ok(1), Ok(0), Err(Refusal::Fenced), Ok(1)]);
    committer.commit([large(1, 1)]).unwrap();
    let copy = machine.store().index.run_at(2, 0).unwrap().unwrap().place.unwrap().offset;
    assert_eq!(machine.disk.0.lock().uncached, vec![copy..2 << 20; 1]);
}

#[test]
fn a_ledger_that_wants_the_page_cache_again_keeps_its_order() {
    let (dir, machine) = (tempfile::tempdir().unwrap(), Machine::default());
    let dir = Arc::new(DataDir::open(dir.path(), 1).unwrap());
    let volume = Box::new(DataVolume { space: Space::new(dir.path(), 0).unwrap(), dir });
    let committer = machine.boot(1 << 20).unwrap();
    let (bookie, mut writer) = Bookie::new(volume, machine.store(), committer);
    let replies = [
        bookie.submit(Caching::Unwanted, add(1, 0..1), None),
        bookie.submit(Caching::Wanted, add(1, 1..2), None),
        bookie.submit(Caching::Wanted, add(2, 0..3), None),
    ];
    let first = writer.queue.try_recv().unwrap();
    assert!(writer.take_group(first));
    assert_eq!(replies.map(|mut reply| reply.try_recv().unwrap()), [Ok(1), Ok(2), Ok(3)]);
}

async fn open(path: &Path) -> Bookie {
    Bookie::open(Arc::new(DataDir::open(path, 1).unwrap()), 0).await.unwrap()
}

fn journal_bytes(path: &Path) -> u64 {
    let files = std::fs::read_dir(path.join("journal")).unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

#[tokio::test]
async fn deleting_a_ledger_returns_its_space_and_keeps_its_fence() {
    let dir = tempfile::tempdir().unwrap();
    let bookie = open(dir.path()).await;
    for first in 0..10 {
        let op = Op::Add { first, entries: vec![vec![7; 1 << 20].into()], can_wait: false };
        assert_eq!(
            bookie.submit(Caching::Wanted, Request { ledger: 1, op }, None).await,
            Ok(Ok(first + 1))
        );
        assert_eq!(
            bookie.submit(Caching::Wanted, add(2, first..first + 1), None).await,
            Ok(Ok(first + 1))
        );
    }
    assert!(journal_bytes(dir.path()) > 10 << 20);

    assert_eq!(bookie.submit(Caching::Wanted, delete(1), None).await, Ok(Ok(0)));
    bookie.compact().await.unwrap();
    assert!(journal_bytes(dir.path()) < 10 << 10);
    assert_eq!(bookie.read(2, 0..99).await, Ok(entries(2, 0..10)));
    assert_eq!(bookie.read(1, 0..1).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(bookie.submit(Caching::Wanted, add(1, 0..1), None).await, Ok(Err(Refusal::Fenced)));
    bookie.close().await;
}

#[tokio::test]
async fn a_failed_sync_stops_the_bookie_without_an_answer() {
    let machine = Machine::default();
    let dir = tempfile::tempdir().unwrap();
    let (space, committer) = (Space::new(dir.path(), 0).unwrap(), machine.boot(1 << 20).unwrap());
    let data_dir = Arc::new(DataDir::open(dir.path(), 1).unwrap());
    let bookie = Bookie::start(data_dir, space, machine.store(), committer).unwrap();
    machine.disk.0.lock().syncs_until_failure = Some(0);
    assert!(bookie.submit(Caching::Wanted, add(1, 0..1), None).await.is_err());
    assert!(bookie.failure().await.to_string().contains("injected sync failure"));
    assert!(bookie.submit(Caching::Wanted, fence(1), None).await.is_err());
}
