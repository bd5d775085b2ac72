use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// A log of which only a few entries are in memory at a time.
#[derive(Default)]
struct FakeLog {
    entries: Vec<Envelope>,
    in_memory: std::ops::Range<u64>,
}

impl Source for FakeLog {
    fn end(&self) -> u64 {
        self.entries.len() as u64
    }

    fn next_present(&self, offset: u64) -> u64 {
        offset
    }

    fn get(&self, offset: u64) -> Result<Option<Item>> {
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
        let log = FakeLog { entries: entries.into_iter().collect(), ..Default::default() };
        Self {
            dispatcher: Dispatcher::new(kind, None, u64::MAX, 0),
            cursor: Cursor::default(),
            log,
            now: 0,
        }
    }

    fn join(&mut self, token: Token, ranges: &[RangeInclusive<u16>]) {
        let mut member = Member::default();
        (member.token, member.seed, member.sticky_ranges) = (token, token, ranges.to_vec());
        self.dispatcher.join(member);
    }

    /// What each of these members gets when it asks for that many messages.
    fn fetch(&mut self, wants: &[(Token, i64)]) -> Vec<Vec<u64>> {
        for &(token, messages) in wants {
            self.dispatcher.member(token).unwrap().allowance =
                Some(Allowance { messages, bytes: 1 });
        }
        while let Some(offset) =
            self.dispatcher.dispatch(&self.cursor, &self.log, self.now).unwrap()
        {
            self.log.in_memory = offset..offset + 4;
        }
        let batches: HashMap<_, _> = self.dispatcher.take_batches().collect();
        let offsets =
            |token| batches.get(&token).into_iter().flatten().map(|it| it.offset).collect();
        wants
            .iter()
            .for_each(|&(token, _)| self.dispatcher.member(token).unwrap().allowance = None);
        wants.iter().map(|&(token, _)| offsets(token)).collect()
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
    bench.dispatcher.max_unacked = 3;
    bench.join(1, &[]);
    bench.join(2, &[]);
    bench.dispatcher.member(1).unwrap().priority = 1;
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
    let mut bench = Bench::new(SubscriptionType::KeyShared, (0..80).map(|n| keyed(n % 40)));
    bench.join(1, &[]);
    bench.fetch(&[(1, 40)]);
    bench.join(2, &[]);
    let moved: Vec<_> = (0..40)
        .filter(|&n| member::choose_owner(bench.dispatcher.members(), n as u16) == Some(1))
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
            (0..ENTRIES).map(|_| keyed(rng.random_range(0..8))),
        );
        let slots: Vec<_> = bench.log.entries.iter().map(|entry| entry.key_slot).collect();
        let mut held: BTreeMap<Token, BTreeSet<u64>> = BTreeMap::new();
        let mut steps = 0..20_000;
        while bench.cursor.floor() < ENTRIES {
            assert!(steps.next().is_some(), "seed {seed} is stuck at {}", bench.cursor.floor());
            let token = rng.random_range(0..4);
            let oldest = held.get(&token).and_then(|offsets| offsets.first().copied());
            match (rng.random_range(0..40), held.contains_key(&token), oldest) {
                (_, false, _) => {
                    bench.join(token, &[]);
                    held.insert(token, BTreeSet::new());
                }
                (0, ..) => {
                    bench.dispatcher.leave(token);
                    held.remove(&token);
                }
                (1, ..) => bench.dispatcher.redeliver(
                    token,
                    held.insert(token, BTreeSet::new()).unwrap().into_iter().collect(),
                ),
                (2..25, _, Some(offset)) => {
                    bench.ack(offset);
                    held.get_mut(&token).unwrap().remove(&offset);
                }
                _ => {
                    for offset in bench.fetch(&[(token, rng.random_range(1..5))]).remove(0) {
                        let same_key =
                            |other: &u64| slots[*other as usize] == slots[offset as usize];
                        let is_elsewhere = held
                            .iter()
                            .any(|(&holder, it)| holder != token && it.iter().any(same_key));
                        let overtaken = (0..offset)
                            .filter(same_key)
                            .find(|it| !bench.cursor.is_acked(*it) && !held[&token].contains(it));
                        assert_eq!(
                            (is_elsewhere, overtaken),
                            (false, None),
                            "seed {seed}, entry {offset}"
                        );
                        assert!(
                            held.get_mut(&token).unwrap().insert(offset)
                                && !bench.cursor.is_acked(offset)
                        );
                    }
                }
            }
        }
        assert_eq!(
            (bench.dispatcher.waiting(), bench.dispatcher.holders.len()),
            (0, 0),
            "seed {seed}"
        );
    }
}
