use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use geminga_proto::build;
use geminga_storage::LogIndex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

thread_local! {
    pub static STEPS: Cell<u64> = const { Cell::new(0) };
}

/// A log of which only a few entries are in memory at a time.
struct FakeLog {
    entries: Vec<Envelope>,
    view: View<'static>,
    in_memory: std::ops::Range<u64>,
}

impl Source for FakeLog {
    fn view(&self) -> &View<'_> {
        &self.view
    }

    fn pending_acks(&self) -> &PendingAcks {
        static NONE: std::sync::LazyLock<PendingAcks> = std::sync::LazyLock::new(Default::default);
        &NONE
    }

    fn get(&self, offset: u64) -> Result<Option<Item>> {
        count_step();
        Ok(self.in_memory.contains(&offset).then(|| Item {
            position: Position { ledger: 1, entry: offset },
            envelope: self.entries[offset as usize].clone(),
            data: Bytes::new(),
            kept: Unacked::default(),
        }))
    }
}

struct Bench {
    dispatcher: Dispatcher,
    cursor: Cursor,
    log: FakeLog,
    now: u64,
}

fn keyed(slot: u32) -> Envelope {
    Envelope { message_count: 1, key_slot: Some(slot), ..Default::default() }
}

impl Bench {
    fn new(kind: SubscriptionType, entries: impl IntoIterator<Item = Envelope>) -> Self {
        let entries = Vec::from_iter(entries);
        let view = View::new(LogIndex::volatile(1, entries.len() as u64), Default::default());
        let log = FakeLog { entries, view, in_memory: 0..0 };
        Self {
            dispatcher: Dispatcher::new(
                kind,
                None,
                UnackedLimit::Stops { each: u64::MAX, all: None },
                0,
            ),
            cursor: Cursor::default(),
            log,
            now: 0,
        }
    }

    fn join(&mut self, id: ClientId, ranges: &[RangeInclusive<u16>]) {
        let sticky_ranges = ranges.to_vec();
        self.dispatcher.join(build!(Member { id, instance: id, sticky_ranges }));
    }

    /// What each of these members gets when it asks for that many messages.
    fn fetch(&mut self, wants: &[(ClientId, i64)]) -> Vec<Vec<u64>> {
        for &(id, messages) in wants {
            self.dispatcher.allow(id, Some(Permits { messages, bytes: 1 }));
        }
        loop {
            let onward = self.dispatch();
            let wanted = self.dispatcher.wanted(&self.cursor, &self.log);
            let Some(offset) = wanted.first().copied().or(onward) else { break };
            self.log.in_memory = offset..offset + 4;
            self.dispatcher.retry_starved();
        }
        let batches: HashMap<_, _> = self.dispatcher.take_batches().into_iter().collect();
        let offsets = |id| batches.get(&id).into_iter().flatten().map(|it| it.offset).collect();
        wants.iter().for_each(|&(id, _)| self.dispatcher.allow(id, None));
        wants.iter().map(|&(id, _)| offsets(id)).collect()
    }

    fn dispatch(&mut self) -> Option<u64> {
        self.dispatcher.dispatch(&self.cursor, &self.log, self.now).unwrap()
    }

    /// Of a change, and the dispatch that follows it.
    fn steps(&mut self, change: impl FnOnce(&mut Self)) -> u64 {
        STEPS.set(0);
        change(self);
        self.dispatch();
        self.dispatcher.take_batches();
        STEPS.get()
    }

    fn ack(&mut self, offset: u64) {
        self.cursor.ack(offset, Unacked::default());
        self.dispatcher.on_ack(offset);
    }
}

#[test]
fn shared_consumers_take_turns_and_inherit_what_one_leaves_unacked() {
    let mut bench = Bench::new(SubscriptionType::Shared, (0..6).map(keyed));
    bench.join(1, &[]);
    bench.join(2, &[]);
    assert_eq!(bench.fetch(&[(1, 9), (2, 2)]), [vec![0, 2, 4, 5], vec![1, 3]]);
    bench.ack(2);
    bench.dispatcher.leave(1);
    bench.dispatcher.redeliver(2, vec![3, 4]);
    assert_eq!(bench.fetch(&[(2, 9)]), [[0, 3, 4, 5]]);
}

#[test]
fn a_better_priority_is_served_first_and_the_unacked_limit_holds() {
    let mut bench = Bench::new(SubscriptionType::Shared, (0..9).map(keyed));
    bench.dispatcher.members.max_unacked = 3;
    bench.dispatcher.join(build!(Member { id: 1, priority: 1 }));
    bench.join(2, &[]);
    assert_eq!(bench.fetch(&[(1, 2), (2, 9)]), [vec![3, 4], vec![0, 1, 2]]);
    bench.ack(1);
    assert_eq!(bench.fetch(&[(2, 9)]), [[5]]);
}

#[test]
fn a_standby_takes_over_from_the_first_unacked_entry() {
    let mut bench = Bench::new(SubscriptionType::Failover, (0..4).map(keyed));
    bench.join(1, &[]);
    bench.join(2, &[]);
    assert_eq!(bench.fetch(&[(1, 3), (2, 3)]), [vec![0, 1, 2], vec![]]);
    bench.ack(1);
    bench.dispatcher.leave(1);
    assert_eq!(bench.fetch(&[(2, 9)]), [[0, 2, 3]]);
}

#[test]
fn no_later_standby_gets_what_a_silent_member_was_sent() {
    let mut bench = Bench::new(SubscriptionType::Failover, (0..4).map(keyed));
    bench.dispatcher.join(build!(Member { id: 1, is_silent: true }));
    bench.join(2, &[]);
    bench.join(3, &[]);
    assert_eq!(bench.fetch(&[(1, 2)]), [[0, 1]]);
    bench.dispatcher.leave(1);
    assert_eq!(bench.fetch(&[(2, 9)]), [[2, 3]]);
    bench.dispatcher.leave(2);
    assert_eq!(bench.fetch(&[(3, 9)]), [[2, 3]]);
}

#[test]
fn delays_hold_on_shared_subscriptions_only() {
    let entries = [Envelope { deliver_at: Some(50), ..keyed(0) }, keyed(0)];
    let (mut shared, mut exclusive) = (
        Bench::new(SubscriptionType::Shared, entries.clone()),
        Bench::new(SubscriptionType::Exclusive, entries.clone()),
    );
    shared.join(1, &[]);
    exclusive.join(1, &[]);
    assert_eq!(exclusive.fetch(&[(1, 9)]), [[0, 1]]);
    assert_eq!((shared.fetch(&[(1, 9)]), shared.dispatcher.next_due()), (vec![vec![1]], Some(50)));
    shared.now = 50;
    assert_eq!(shared.fetch(&[(1, 9)]), [[0]]);
}

#[test]
fn sticky_slots_wait_for_their_consumer_and_hold_up_no_others() {
    let mut bench = Bench::new(SubscriptionType::KeyShared, [5, 15, 25, 5, 15, 25].map(keyed));
    bench.join(1, &[0..=9]);
    bench.join(2, &[10..=19]);
    assert_eq!(bench.fetch(&[(2, 9)]), [[1, 4]]);
    bench.join(3, &[20..=29]);
    assert_eq!(bench.fetch(&[(1, 9), (3, 9)]), [[0, 3], [2, 5]]);
}

#[test]
fn a_key_that_moves_waits_for_its_old_consumer_and_blocks_only_itself() {
    let mut bench = Bench::new(SubscriptionType::KeyShared, (0..80).map(|n| keyed(n % 40 * 1000)));
    bench.join(1, &[]);
    bench.fetch(&[(1, 40)]);
    bench.join(2, &[]);
    let moved: Vec<_> = (0..40)
        .filter(|&n| bench.dispatcher.keys.shares.owner(n as u16 * 1000) == Some(2))
        .collect();
    assert!((10..30).contains(&moved.len()), "{moved:?}");
    assert_eq!(bench.fetch(&[(2, 99)]), [[0; 0]]);
    moved[1..].iter().for_each(|&offset| bench.ack(offset));
    assert_eq!(
        bench.fetch(&[(2, 99)]),
        [Vec::from_iter(moved[1..].iter().map(|offset| offset + 40))]
    );
    bench.ack(moved[0]);
    assert_eq!(bench.fetch(&[(2, 99)]), [[moved[0] + 40]]);
}

#[test]
fn a_chunked_message_ends_its_batch() {
    let chunked = Envelope { links: Some(Default::default()), ..keyed(0) };
    let mut bench = Bench::new(SubscriptionType::Shared, [keyed(0), chunked, keyed(0)]);
    bench.join(1, &[]);
    assert_eq!(bench.fetch(&[(1, 9)]), [[0, 1]]);
    assert_eq!(bench.fetch(&[(1, 9)]), [[2]]);
}

#[test]
fn under_churn_a_key_is_at_one_consumer_at_a_time_in_order_and_nothing_is_lost() {
    const ENTRIES: u64 = 200;
    for seed in 0..200 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut bench = Bench::new(
            SubscriptionType::KeyShared,
            (0..ENTRIES).map(|_| keyed(rng.random_range(0..8) * 8000)),
        );
        let slots: Vec<_> = bench.log.entries.iter().map(|entry| entry.key_slot).collect();
        let mut held: BTreeMap<ClientId, BTreeSet<u64>> = BTreeMap::new();
        let mut steps = 0..20_000;
        while bench.cursor.first_unacked() < ENTRIES {
            assert!(
                steps.next().is_some(),
                "seed {seed} is stuck at {}",
                bench.cursor.first_unacked()
            );
            let id = rng.random_range(0..4);
            let oldest = held.get(&id).and_then(|offsets| offsets.first().copied());
            match (rng.random_range(0..40), held.contains_key(&id), oldest) {
                (_, false, _) => {
                    bench.join(id, &[]);
                    held.insert(id, BTreeSet::new());
                }
                (0, ..) => {
                    bench.dispatcher.leave(id);
                    held.remove(&id);
                }
                (1, ..) => bench
                    .dispatcher
                    .redeliver(id, held.insert(id, BTreeSet::new()).unwrap().into_iter().collect()),
                (2..25, _, Some(offset)) => {
                    bench.ack(offset);
                    held.get_mut(&id).unwrap().remove(&offset);
                }
                _ => {
                    for offset in bench.fetch(&[(id, rng.random_range(1..5))]).remove(0) {
                        let same_key =
                            |other: &u64| slots[*other as usize] == slots[offset as usize];
                        let is_elsewhere = held
                            .iter()
                            .any(|(&holder, it)| holder != id && it.iter().any(same_key));
                        let overtaken = (0..offset)
                            .filter(same_key)
                            .find(|it| !bench.cursor.is_acked(*it) && !held[&id].contains(it));
                        assert_eq!(
                            (is_elsewhere, overtaken),
                            (false, None),
                            "seed {seed}, entry {offset}"
                        );
                        assert!(
                            held.get_mut(&id).unwrap().insert(offset)
                                && !bench.cursor.is_acked(offset)
                        );
                    }
                }
            }
        }
        assert!(bench.dispatcher.waiting() == 0 && bench.dispatcher.keys.is_empty(), "seed {seed}");
    }
}

#[test]
fn beyond_a_limit_that_forgets_the_oldest_entry_counts_as_acked_and_frees_its_key() {
    let mut bench = Bench::new(SubscriptionType::KeyShared, (0..6).map(keyed));
    bench.dispatcher.forgets_at = Some(2);
    bench.join(1, &[]);
    assert_eq!(bench.fetch(&[(1, 9)]), [[0, 1, 2, 3, 4, 5]]);
    assert_eq!(bench.dispatcher.self_acked, [0, 1, 2, 3]);
    assert_eq!(bench.dispatcher.redeliverable(1, None), [4, 5]);
    bench.dispatcher.on_ack_below(6);
    assert!(bench.dispatcher.keys.is_empty());
}

#[test]
fn acking_wholesale_drops_what_waits_anywhere_and_frees_keys() {
    let delayed = || Envelope { deliver_at: Some(50), ..keyed(5) };
    let round = || [keyed(5), keyed(15), delayed(), keyed(5)];
    let mut bench = Bench::new(SubscriptionType::KeyShared, round().into_iter().chain(round()));
    bench.join(1, &[0..=9]);
    assert_eq!(bench.fetch(&[(1, 9)]), [[0, 3, 4, 7]]);
    bench.dispatcher.on_ack_below(4);
    assert_eq!((bench.dispatcher.waiting(), bench.dispatcher.delayed_count()), (2, 1));
    assert_eq!(bench.dispatcher.redeliverable(1, None), [4, 7]);
    bench.dispatcher.on_ack_below(8);
    assert!(bench.dispatcher.waiting() == 0 && bench.dispatcher.keys.is_empty());
}

#[test]
fn only_what_can_be_sent_now_is_wanted_from_the_log() {
    let mut bench = Bench::new(SubscriptionType::KeyShared, (0..30).map(|n| keyed(n % 5)));
    bench.join(1, &[0..=1]);
    bench.join(2, &[2..=2]);
    bench.join(3, &[3..=3]);
    bench.join(4, &[4..=4]);
    bench.fetch(&[(4, 99)]);
    bench.log.in_memory = 0..0;
    for (id, messages) in [(1, 3), (2, 2)] {
        bench.dispatcher.allow(id, Some(Permits { messages, bytes: 1 }));
    }
    bench.dispatch();
    assert_eq!(bench.dispatcher.wanted(&bench.cursor, &bench.log), [0, 1, 2, 5, 7]);
}

#[test]
fn an_entry_that_falls_due_during_a_read_does_not_hold_up_what_was_read() {
    let due_at = |time| Envelope { deliver_at: Some(time), ..keyed(0) };
    let mut bench = Bench::new(SubscriptionType::Shared, [due_at(60), due_at(50)]);
    bench.join(1, &[]);
    bench.fetch(&[(1, 9)]);
    bench.dispatcher.allow(1, Some(Permits { messages: 9, bytes: 1 }));
    for (now, in_memory) in [(50, 0..0), (60, 0..0), (60, 1..2)] {
        (bench.now, bench.log.in_memory) = (now, in_memory);
        bench.dispatch();
    }
    assert_eq!(bench.dispatcher.wanted(&bench.cursor, &bench.log), [0]);
    assert_eq!(bench.dispatcher.take_batches()[0].1[0].offset, 1);
}

/// Each member has 100 entries waiting for it, on 10 keys.
fn crowd(members: u64) -> Bench {
    let slot = |number: u64| (number % (10 * members) * 65_536 / (10 * members)) as u32;
    let mut bench =
        Bench::new(SubscriptionType::KeyShared, (0..100 * members).map(slot).map(keyed));
    (0..members).for_each(|id| bench.join(id, &[]));
    bench.fetch(&[(0, i64::MAX)]);
    assert!(bench.dispatcher.waiting() as u64 > 90 * members);
    bench.log.in_memory = 0..u64::MAX;
    bench
}

#[test]
fn no_operation_takes_more_steps_among_ten_times_the_members_and_backlog() {
    let steps = |members: u64| {
        let mut bench = crowd(members);
        let ask = Some(Permits { messages: 20, bytes: 1 });
        let join = bench.steps(|it| (0..20).for_each(|more| it.join(members + more, &[])));
        let fetch = bench.steps(|it| (1..21).for_each(|id| it.dispatcher.allow(id, ask)));
        let held = bench.dispatcher.redeliverable(1, None);
        let nack = bench.steps(|it| it.dispatcher.redeliver(1, held[10..].to_vec()));
        let ack = bench.steps(|it| held[..10].iter().for_each(|&offset| it.ack(offset)));
        let expiry = bench.steps(|it| it.dispatcher.on_ack_below(100));
        let leave = bench.steps(|it| (1..21).for_each(|id| it.dispatcher.leave(id)));
        [join, fetch, nack, ack, expiry, leave]
    };
    let (usual, tenfold) = (steps(100), steps(1000));
    let is_flat = usual.iter().zip(tenfold).all(|(&usual, tenfold)| tenfold < 2 * usual);
    assert!(is_flat, "{usual:?}, then {tenfold:?}");
}

#[test]
fn a_crowd_leaves_in_a_few_steps_for_each_waiting_entry() {
    let mut bench = crowd(1000);
    let steps: u64 = (0..1000).map(|id| bench.steps(|it| it.dispatcher.leave(id))).sum();
    assert_eq!(bench.dispatcher.waiting(), 100_000);
    assert!(steps < 5 * 100_000, "{steps}");
}

#[test]
fn members_that_await_a_read_cost_nothing_meanwhile() {
    let mut bench = crowd(100);
    bench.log.in_memory = 0..0;
    let ask = Some(Permits { messages: 1, bytes: 1 });
    assert!(bench.steps(|it| (1..100).for_each(|id| it.dispatcher.allow(id, ask))) > 100);
    assert_eq!(bench.steps(|_| {}), 0);
}
