//! Writes that the disk has no space for.

use super::*;
use crate::bookie::group_writer::commit;

fn message(ledger: LedgerId, range: Range<u64>) -> Request {
    let op = Op::Add { first: range.start, entries: entries(ledger, range), can_wait: true };
    Request { ledger, op }
}

#[test]
fn only_entries_that_can_wait_are_refused_the_last_space() {
    let machine = Machine::default();
    let room = message(1, 0..3).weight() as u64;
    let group = [message(1, 0..3), message(2, 0..1), add(3, 0..5), fence(4), delete(5)];
    let replies = machine.boot(1 << 20).unwrap().commit_both(group, [message(1, 3..4)], room);
    let refused = Err(Refusal::Unreachable);
    assert_eq!(replies.unwrap().unwrap(), [Ok(3), refused, Ok(5), Ok(0), Ok(0), refused]);
    assert_eq!(machine.store().read(2, 0..9).unwrap(), entries(2, 0..0));
}

#[test]
fn a_group_that_does_not_fit_leaves_no_trace() {
    // The mark after the first record alone would end just where the third begins.
    let group = || [fence(2), fence(3), delete(1), fence(4)];
    for fitting in 0..4 * format::RECORD_HEADER_BYTES {
        let machine = killed_after_writing(1 << 20);
        let mut committer = machine.boot(1 << 20).unwrap();
        machine.disk.0.lock().fills_after = Some(fitting);
        assert_eq!(committer.commit_both(group(), [], u64::MAX).unwrap(), None);
        assert_eq!(committer.commit([fence(2)]).unwrap(), [Ok(0)]);
        machine.kill();
        let replies = machine.boot(1 << 20).unwrap().commit([add(1, 20..21), add(2, 0..1)]);
        assert_eq!(replies.unwrap(), [Ok(21), Err(Refusal::Fenced)], "{fitting} bytes fitted");
    }
}

#[test]
fn a_sync_that_fails_for_lack_of_space_is_not_tried_again() {
    let (machine, dir) = (Machine::default(), tempfile::tempdir().unwrap());
    let (space, mut committer) = (Space::new(dir.path(), 0).unwrap(), machine.boot(999).unwrap());
    let volume = DataVolume { dir: Arc::new(DataDir::open(dir.path(), 1).unwrap()), space };
    machine.disk.0.lock().syncs_until_failure = Some(0);
    let error = commit(&mut committer, &[vec![add(1, 0..1)], vec![]], &volume).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}
