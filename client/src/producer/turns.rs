//! Has a client's producers take turns at a node, once many of them await its receipts.
//!
//! A node spends far more on a request than on one more message in it. So messages that would only
//! queue there wait here instead, where each topic's gather into one request. A client with few
//! producers never waits. Turns bear on when messages are sent, and never on their order.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// A node whose quickest answer takes longer has more turns, in proportion.
const NEARBY: Duration = Duration::from_millis(2);
/// What a turn at a nearby node takes of its permits.
const FULL_WEIGHT: u32 = 64;
/// A turn for requests of this size takes twice the permits, as half as many of those keep a node
/// busy.
const LARGE_REQUEST_BYTES: usize = 8 << 10;
/// A turn then passes on, so that topics which are stuck do not hold up the others.
const LONGEST_TURN: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub struct Turns {
    /// How many producers may await a nearby node's receipts.
    count: u16,
    /// By address.
    nodes: Mutex<HashMap<String, Weak<Node>>>,
}

struct Node {
    permits: Arc<Semaphore>,
    all_permits: u32,
    /// In microseconds.
    quickest_answer: AtomicU64,
}

impl Turns {
    /// Enough to keep a node busy through its syncs.
    pub const USUAL_COUNT: u16 = 48;

    pub fn new(count: u16) -> Self {
        Self { count: count.max(1), nodes: Mutex::default() }
    }

    /// `attaching` is how long the attachment took, which tells how far the node is before any
    /// receipt does.
    pub fn at(&self, address: &str, attaching: Duration, send_timeout: Option<Duration>) -> Turn {
        let mut nodes = self.nodes.lock();
        let node = nodes.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let all_permits = u32::from(self.count) * FULL_WEIGHT;
            let permits = Arc::new(Semaphore::new(all_permits as usize));
            let new = Arc::new(Node { permits, all_permits, quickest_answer: u64::MAX.into() });
            nodes.retain(|_, node| node.strong_count() > 0);
            nodes.insert(address.to_owned(), Arc::downgrade(&new));
            new
        });
        node.quickest_answer.fetch_min(attaching.as_micros() as u64, Ordering::Relaxed);
        let patience = send_timeout.map_or(LONGEST_WAIT, |it| LONGEST_WAIT.min(it / 4));
        Turn { node, patience, last_request_bytes: 0, state: State::Without }
    }
}

impl Node {
    /// What a turn takes of its permits.
    fn weight(&self, request_bytes: usize) -> u32 {
        let quickest = Duration::from_micros(self.quickest_answer.load(Ordering::Relaxed));
        let least =
            ((FULL_WEIGHT as f32 * NEARBY.div_duration_f32(quickest)) as u32).clamp(1, FULL_WEIGHT);
        let extra = least as usize * request_bytes.min(LARGE_REQUEST_BYTES) / LARGE_REQUEST_BYTES;
        (least + extra as u32).min(self.all_permits)
    }
}

/// One producer's standing at one node.
pub struct Turn {
    node: Arc<Node>,
    /// How long it waits for a turn before it sends without one.
    patience: Duration,
    /// The size of the producer's last request. Its next is likely to be as large.
    pub last_request_bytes: usize,
    state: State,
}

enum State {
    Without,
    Awaited {
        permit: BoxFuture<'static, Option<OwnedSemaphorePermit>>,
        until: Instant,
    },
    Held {
        permit: OwnedSemaphorePermit,
        until: Instant,
        is_used: bool,
    },
    /// It has held or awaited a turn for too long, and needs none until its next receipt.
    Excused,
}

impl State {
    fn held(permit: OwnedSemaphorePermit, is_used: bool) -> Self {
        Self::Held { permit, until: Instant::now() + LONGEST_TURN, is_used }
    }
}

impl Turn {
    /// Whether the producer may send new messages now. If need be, it joins the queue.
    pub fn ask(&mut self) -> bool {
        match &mut self.state {
            State::Without => {
                let (permits, weight) =
                    (&self.node.permits, self.node.weight(self.last_request_bytes));
                self.state = match permits.clone().try_acquire_many_owned(weight) {
                    Ok(permit) => State::held(permit, true),
                    Err(_) => State::Awaited {
                        permit: permits.clone().acquire_many_owned(weight).map(Result::ok).boxed(),
                        until: Instant::now() + self.patience,
                    },
                };
                !self.is_awaited()
            }
            State::Awaited { .. } => false,
            // It may go on only while there are turns to spare, or it would never give its own up.
            State::Held { permit, is_used, .. } => {
                !std::mem::replace(is_used, true)
                    || self.node.permits.available_permits() >= permit.num_permits()
            }
            State::Excused => true,
        }
    }

    pub fn is_awaited(&self) -> bool {
        matches!(self.state, State::Awaited { .. })
    }

    /// Returns when an awaited turn has come, and otherwise never. Cancel-safe.
    pub async fn came(&mut self) {
        let State::Awaited { permit, .. } = &mut self.state else {
            return std::future::pending().await;
        };
        self.state = permit.await.map_or(State::Excused, |permit| State::held(permit, false));
    }

    /// When [`Self::on_time`] must be called.
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Awaited { until, .. } | State::Held { until, .. } => Some(until),
            State::Without | State::Excused => None,
        }
    }

    pub fn on_time(&mut self, now: Instant) {
        if self.deadline().is_some_and(|at| at <= now) {
            self.state = State::Excused;
        }
    }

    pub fn on_receipt(&mut self, took: Duration) {
        self.node.quickest_answer.fetch_min(took.as_micros() as u64, Ordering::Relaxed);
        if matches!(self.state, State::Excused) {
            self.state = State::Without;
        }
    }

    /// Passes the turn on. Call it when nothing is in flight.
    pub fn give_up(&mut self) {
        if !self.is_awaited() {
            self.state = State::Without;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(turns: &Turns, address: &str, quickest: Duration) -> Vec<Turn> {
        let take = || {
            let mut turn = turns.at(address, quickest, None);
            turn.ask().then_some(turn)
        };
        std::iter::from_fn(take).collect()
    }

    fn has_come(turn: &mut Turn) -> bool {
        turn.came().now_or_never().is_some()
    }

    fn waiter(turns: &Turns, send_timeout: Option<Duration>) -> Turn {
        let mut turn = turns.at("busy", Duration::MAX, send_timeout);
        assert!(!turn.ask() && !has_come(&mut turn));
        turn
    }

    #[test]
    fn each_node_has_its_own_turns_and_a_distant_one_has_more() {
        let turns = Turns::new(4);
        let take =
            |millis: u64| take_all(&turns, &millis.to_string(), Duration::from_millis(millis));
        assert_eq!([0, 2, 8, 10_000].map(take).map(|held| held.len()), [4, 4, 16, 256]);
    }

    #[test]
    fn large_requests_get_fewer_turns_but_never_none() {
        let held = |(count, last_request_bytes)| {
            let turns = Turns::new(count);
            let take = || {
                let mut turn = Turn { last_request_bytes, ..turns.at("busy", NEARBY, None) };
                turn.ask().then_some(turn)
            };
            Vec::from_iter(std::iter::from_fn(take)).len()
        };
        assert_eq!([(6, 100), (6, 4 << 10), (6, 1 << 20), (1, 1 << 20)].map(held), [6, 4, 3, 1]);
    }

    #[test]
    fn turns_go_round_in_order_and_nobody_sends_twice_while_others_wait() {
        let turns = Turns::new(4);
        let mut alone = turns.at("busy", Duration::MAX, None);
        alone.on_receipt(NEARBY);
        assert!(alone.ask() && alone.ask());

        let _held = take_all(&turns, "busy", NEARBY);
        let [mut first, mut second] = [None; 2].map(|it| waiter(&turns, it));
        assert!(!alone.ask());
        alone.give_up();
        assert!(!alone.ask() && !has_come(&mut alone) && !has_come(&mut second));
        assert!(has_come(&mut first) && first.ask() && !first.ask());
    }

    #[test]
    fn a_stuck_producer_loses_its_turn_and_no_wait_comes_near_the_send_timeout() {
        let turns = Turns::new(4);
        let stuck = &mut take_all(&turns, "busy", NEARBY)[0];
        let send_timeout = Duration::from_millis(40);
        let [mut first, mut hurried] = [None, Some(send_timeout)].map(|it| waiter(&turns, it));
        stuck.on_time(Instant::now() + LONGEST_TURN);
        assert!(has_come(&mut first) && stuck.ask());
        stuck.on_receipt(LONGEST_TURN);
        assert!(!stuck.ask());

        hurried.on_time(Instant::now() + send_timeout / 4);
        assert!(hurried.ask());
    }
}
