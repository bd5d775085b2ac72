//! One budget for the bytes in flight on all clients' connections.
//!
//! Nothing waits for it, since connections that each held part of a message could wait for ever.
//! Flow control keeps what each one holds small. If they overdraw the budget all the same, those
//! that hold most are shed: closed, which loses nothing that was receipted.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::task::AtomicWaker;
use geminga_proto::Error;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::SETTING;

/// A connection that has let go of nothing for this long counts as holding several times as much.
const STALL_TIME: Duration = Duration::from_secs(1);
const STALL_FACTOR: usize = 8;
/// A node's connection counts as holding this much less, as it carries many clients' streams.
const SHARED_FACTOR: usize = 64;

pub struct Budget {
    limit: usize,
    /// Without the connections that have been shed, as they are about to let go.
    used: AtomicUsize,
    holders: Mutex<HashMap<u64, Arc<Holder>>>,
    next_number: AtomicU64,
}

struct Holder {
    peer: SocketAddr,
    holding: Mutex<Holding>,
    on_shed: AtomicWaker,
}

struct Holding {
    /// `None` once it is shed.
    bytes: Option<usize>,
    /// Of those, what it would hold even when idle.
    standing: usize,
    released_at: Instant,
    is_shared: bool,
}

impl Holding {
    fn weight(&self, now: Instant) -> usize {
        let moving = self.bytes.unwrap_or(0).saturating_sub(self.standing);
        let factor = if now - self.released_at >= STALL_TIME { STALL_FACTOR } else { 1 };
        (self.standing + moving * factor) / if self.is_shared { SHARED_FACTOR } else { 1 }
    }
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            holders: Mutex::default(),
            next_number: AtomicU64::new(0),
        })
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn open_account(self: &Arc<Self>, peer: SocketAddr) -> Account {
        let holding = Mutex::new(Holding {
            bytes: Some(0),
            standing: 0,
            released_at: Instant::now(),
            is_shared: false,
        });
        let holder = Arc::new(Holder { peer, holding, on_shed: AtomicWaker::new() });
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        self.holders.lock().insert(number, holder.clone());
        Account(Arc::new(Registration { budget: self.clone(), number, holder }))
    }

    fn shed(&self) {
        let holders = self.holders.lock();
        if self.used() <= self.limit {
            return;
        }
        let now = Instant::now();
        let mut ranked: Vec<_> = holders.iter().collect();
        // Of those that hold about as much, the newest goes first, so that the others finish.
        ranked.sort_by_cached_key(|&(&number, holder)| {
            Reverse((holder.holding.lock().weight(now).checked_ilog2(), number))
        });
        // With a margin, so that this is not done for every charge.
        let is_tight = |_: &_| self.used() > self.limit - self.limit / 16;
        for (_, holder) in ranked.into_iter().take_while(is_tight) {
            let Some(bytes) = holder.holding.lock().bytes.take_if(|bytes| *bytes > 0) else {
                continue;
            };
            self.used.fetch_sub(bytes, Ordering::Relaxed);
            holder.on_shed.wake();
            metrics::counter!("geminga_connections_shed_total").increment(1);
            tracing::warn!(peer = %holder.peer, bytes, "closing a connection: {}", exhausted());
        }
    }
}

fn exhausted() -> Error {
    Error::unavailable(format!("the node is out of memory for bytes in flight ({SETTING})"))
}

/// One connection's part of the budget.
#[derive(Clone)]
pub struct Account(Arc<Registration>);

struct Registration {
    budget: Arc<Budget>,
    number: u64,
    holder: Arc<Holder>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.budget.holders.lock().remove(&self.number);
    }
}

impl Account {
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0, standing: 0 };
        charge.set(bytes);
        charge
    }

    /// For what lasts as long as a call or an attachment, and so is no sign of a stall.
    pub fn charge_standing(&self, bytes: usize) -> Charge {
        self.0.holder.holding.lock().standing += bytes;
        let mut charge = self.charge(bytes);
        charge.standing = bytes;
        charge
    }

    pub fn mark_shared(&self) {
        self.0.holder.holding.lock().is_shared = true;
    }

    /// Ready once the connection has to be closed. Only the connection's own task may ask.
    pub fn poll_shed(&self, cx: &mut Context<'_>) -> Poll<Error> {
        self.0.holder.on_shed.register(cx.waker());
        if self.is_shed() { Poll::Ready(exhausted()) } else { Poll::Pending }
    }

    fn is_shed(&self) -> bool {
        self.0.holder.holding.lock().bytes.is_none()
    }
}

/// Bytes that a connection holds until this is dropped.
pub struct Charge {
    account: Account,
    bytes: usize,
    standing: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes == before {
            return;
        }
        let Registration { budget, holder, .. } = &*self.account.0;
        if let Some(held) = &mut holder.holding.lock().bytes {
            *held = *held + bytes - before;
            // It wraps, so this subtracts too.
            budget.used.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
        }
        if bytes > before && budget.used() > budget.limit {
            budget.shed();
        }
    }

    pub fn raise_to(&mut self, bytes: usize) {
        self.set(bytes.max(self.bytes));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
        let mut holding = self.account.0.holder.holding.lock();
        holding.standing -= self.standing;
        holding.released_at = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts<const N: usize>(budget: &Arc<Budget>) -> [Account; N] {
        std::array::from_fn(|_| budget.open_account(([127, 0, 0, 1], 1).into()))
    }

    #[test]
    fn the_largest_holder_is_shed_whoever_overdraws() {
        let budget = Budget::new(1000);
        let [hog, modest, idle] = accounts(&budget);
        let charges = [hog.charge(500), hog.charge(400), modest.charge(100)];
        assert_eq!((budget.used(), hog.is_shed()), (1000, false));

        let last = modest.charge(1);
        assert_eq!([&hog, &modest, &idle].map(Account::is_shed), [true, false, false]);
        let too_late = hog.charge(5000);
        assert_eq!(budget.used(), 101);

        drop((charges, last, too_late, hog, modest, idle));
        assert_eq!((budget.used(), budget.holders.lock().len()), (0, 0));
    }

    #[test]
    fn of_equals_the_newest_is_shed() {
        let budget = Budget::new(1000);
        let all @ [_, _, _] = &accounts(&budget);
        let _charges = [all[2].charge(380), all[1].charge(390), all[0].charge(400)];
        assert_eq!(all.each_ref().map(Account::is_shed), [false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_is_only_quiet_or_that_carries_many_is_spared() {
        let budget = Budget::new(1000);
        let [quiet, shared, hog] = accounts(&budget);
        shared.mark_shared();
        let _held = [quiet.charge_standing(100), shared.charge(600)];
        tokio::time::advance(STALL_TIME).await;
        drop(hog.charge(10));
        let _more = hog.charge(400);
        assert_eq!([&quiet, &shared, &hog].map(Account::is_shed), [false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_has_stalled_goes_before_a_busier_one() {
        let budget = Budget::new(1000);
        let [stalled, busy] = accounts(&budget);
        let _held = stalled.charge(300);
        tokio::time::advance(STALL_TIME).await;
        drop(busy.charge(10));
        let _more = busy.charge(800);
        assert_eq!((stalled.is_shed(), busy.is_shed()), (true, false));
    }
}
