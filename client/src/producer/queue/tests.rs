use geminga_proto::entry::Entry;
use tokio::sync::Semaphore;

use super::*;

struct Bench {
    queue: SendQueue,
    memory: Arc<Semaphore>,
    now: Instant,
}

type Outcome = oneshot::Receiver<Result<Receipt>>;

impl Bench {
    fn new() -> Self {
        let queue = SendQueue::new(0, "p".into(), Compression::None, Batching::new(true, 1000));
        Self { queue, memory: Arc::new(Semaphore::new(100)), now: Instant::now() }
    }

    fn push(&mut self, size: usize, sequence_id: Option<u64>) -> Outcome {
        self.push_as(0, size, sequence_id)
    }

    fn push_as(&mut self, order: u64, size: usize, sequence_id: Option<u64>) -> Outcome {
        let mut message = Message::new(vec![0; size]);
        message.sequence_id = sequence_id;
        let (sender, outcome) = oneshot::channel();
        let memory = self.memory.clone().try_acquire_owned().unwrap();
        self.queue.push(Queued {
            message,
            split: None,
            size,
            reply: Reply { sender, operation: None, _kept: None },
            memory,
            since: self.now,
            order,
        });
        outcome
    }

    /// The sequence ids of each entry that is ready after `wait`.
    fn sent_after(&mut self, wait: Duration) -> Vec<(u64, u64)> {
        std::iter::from_fn(|| self.queue.next_entry(self.now + wait, 0))
            .map(|bytes| Entry::parse(bytes).unwrap())
            .map(|entry| (entry.first_sequence_id(), entry.last_sequence_id()))
            .collect()
    }

    fn sent(&mut self) -> Vec<(u64, u64)> {
        self.sent_after(self.queue.linger)
    }
}

fn receipt(sequence_id: u64, entry: u64) -> produce_response::Receipt {
    produce_response::Receipt { sequence_id, position: Some(Position { ledger: 5, entry }.into()) }
}

fn id_of(mut outcome: Outcome) -> Option<String> {
    outcome.try_recv().unwrap().unwrap().id.map(|id| id.to_string())
}

#[test]
fn messages_wait_for_company_only_behind_an_entry_in_flight() {
    let mut bench = Bench::new();
    bench.push(10, None);
    assert_eq!(bench.sent_after(Duration::ZERO), [(0, 0)]);
    bench.push(400, None);
    bench.push(400, None);
    assert_eq!(bench.sent_after(Duration::ZERO), []);
    bench.push(400, None);
    assert_eq!(bench.sent_after(Duration::ZERO), [(1, 2)]);
    assert_eq!(bench.sent(), [(3, 3)]);
}

#[test]
fn messages_wait_longer_when_receipts_are_held_up_but_not_when_they_are_far() {
    let second = Duration::from_secs(1);
    for (quickest, waits) in [(0, true), (u64::MAX, false)] {
        let mut bench = Bench { now: Instant::now() - second, ..Bench::new() };
        bench.queue.quickest_receipt.store(quickest, Ordering::Relaxed);
        for _ in 0..2 {
            bench.push(10, None);
            bench.sent();
        }
        bench.queue.on_receipt(Ok(receipt(0, 0))).unwrap();
        bench.push(10, None);
        assert_eq!(bench.sent_after(second / 2).is_empty(), waits);
    }
}

#[test]
fn a_batch_has_one_key() {
    let mut bench = Bench::new();
    for key in ["a", "a", "b", "a"] {
        bench.push(1, None);
        bench.queue.waiting.back_mut().unwrap().message.key = Some(key.into());
    }
    assert_eq!(bench.sent(), [(0, 1), (2, 2), (3, 3)]);
}

#[test]
fn after_a_reconnect_only_what_the_broker_lacks_is_resent() {
    let mut bench = Bench::new();
    let [trimmed, stored, resent] = [(); 3].map(|()| bench.push(900, None));
    bench.sent();
    assert_eq!(bench.queue.resume().unwrap().sequence_id, 0);
    let missed = vec![receipt(1, 7)];
    bench.queue.on_attached(Attached { last_sequence_id: Some(1), missed, ..Default::default() });
    assert_eq!(bench.sent(), [(2, 2)]);
    assert!(bench.queue.on_receipt(Ok(receipt(3, 8))).is_err());
    bench.queue.on_receipt(Ok(receipt(2, 8))).unwrap();
    let ids = [trimmed, stored, resent].map(id_of);
    assert_eq!(ids, [None, Some("0:5:7:0".into()), Some("0:5:8:0".into())]);
    assert_eq!(bench.memory.available_permits(), 100);
}

#[test]
fn nothing_is_resent_once_the_broker_has_forgotten() {
    let mut bench = Bench::new();
    let mut in_doubt = bench.push(1, None);
    bench.sent();
    bench.push(1, Some(9));
    bench.queue.on_attached(Attached { outcome_unknown: true, ..Default::default() });
    assert_eq!(in_doubt.try_recv().unwrap().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(bench.sent(), [(9, 9)]);
}

#[test]
fn a_repeat_is_not_receipted_before_its_original() {
    let mut bench = Bench::new();
    bench.push(1, Some(4));
    let mut repeat = bench.push(1, Some(4));
    assert_eq!(bench.sent(), [(4, 4)]);
    assert!(repeat.try_recv().is_err());
    bench.queue.on_receipt(Ok(receipt(4, 0))).unwrap();
    assert_eq!(id_of(repeat), None);
}

#[test]
fn a_retry_that_overlaps_stored_messages_keeps_its_new_ones() {
    let mut bench = Bench::new();
    _ = [5, 6].map(|id| bench.push(1, Some(id)));
    assert_eq!(bench.sent(), [(5, 6)]);
    bench.queue.fail_all(&Error::new(ErrorKind::Timeout, ""));
    let [five, ..] = [5, 6, 7].map(|id| bench.push(1, Some(id)));
    bench.queue.on_attached(Attached { last_sequence_id: Some(6), ..Default::default() });
    assert_eq!(bench.sent(), [(7, 7)]);
    assert_eq!(id_of(five), None);
}

#[test]
fn the_mark_does_not_pass_a_failed_id_before_the_application_goes_back() {
    let mut bench = Bench::new();
    _ = [1, 2].map(|id| bench.push(1, Some(id)));
    bench.queue.fail_all(&Error::new(ErrorKind::Timeout, ""));
    let [mut three, mut four, ..] = [3, 4, 1, 2, 3].map(|id| bench.push(1, Some(id)));
    assert_eq!(bench.sent(), [(1, 3)]);
    assert!(three.try_recv().unwrap().is_err() && four.try_recv().unwrap().is_err());
}

#[test]
fn automatic_ids_are_not_reused_on_the_word_of_a_stale_owner() {
    let mut bench = Bench::new();
    bench.push(1, None);
    bench.sent();
    bench.queue.fail_all(&Error::new(ErrorKind::Timeout, ""));
    bench.queue.on_attached(Attached::default());
    bench.push(1, None);
    assert_eq!(bench.sent(), [(1, 1)]);
}

#[test]
fn the_last_sequence_id_has_no_successor() {
    let mut bench = Bench::new();
    bench.push(1, Some(u64::MAX));
    let mut next = bench.push(1, None);
    assert_eq!(bench.sent(), [(u64::MAX, u64::MAX)]);
    assert_eq!(next.try_recv().unwrap().unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn what_a_merge_leaves_over_does_not_pass_the_other_segments_failure() {
    let mut bench = Bench::new();
    bench.queue.gap = Gap::union(Some(Gap::of(22, 2)), Some(Gap::of(30, 4)));
    let _before = bench.push_as(1, 1, Some(20));
    let mut between = bench.push_as(3, 1, Some(25));
    let mut after = bench.push_as(5, 1, Some(31));
    assert_eq!(bench.sent(), [(20, 20)]);
    assert!(between.try_recv().unwrap().is_err() && after.try_recv().unwrap().is_err());

    let _resent = [bench.push_as(6, 1, Some(22)), bench.push_as(7, 1, Some(25))];
    assert_eq!(bench.sent(), [(22, 25)]);
}
