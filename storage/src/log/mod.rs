//! A log: a chain of ledgers with one writer at a time. It has no task of its own; its owner
//! polls [`Log::progress`].

mod answers;
mod chain;
mod discard;
mod index;
mod open;
mod pacer;
mod record;
mod recover;
mod view;

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::Result;
use geminga_raft::Txn;
use tokio::time::{Instant, Sleep};

pub use index::LogIndex;
pub use record::{Ledger, Outlines};
pub use view::LogView;

use crate::{Caching, LedgerId, Storage};
use chain::{Chain, taken_over};
use open::OpenLedger;

/// How often a log that waits for bookies or a Raft leader looks again.
const RECHECK_INTERVAL: Duration = Duration::from_millis(20);

/// When a ledger is closed and the next is opened.
#[derive(Clone, Copy, Debug)]
pub struct Rollover {
    pub max_entries: u64,
    pub max_bytes: u64,
    pub max_age: Duration,
}

pub struct Log {
    chain: Chain,
    rollover: Rollover,
    view: LogView,
    /// The entries from `view.end` on. The caller bounds them.
    unconfirmed: VecDeque<Bytes>,
    tail: Tail,
    trim: Option<BoxFuture<'static, Result<()>>>,
    recheck: Option<Pin<Box<Sleep>>>,
    closing: bool,
    /// Whether a disk that is nearly full refuses its entries. See [`Self::urgent`].
    can_wait: bool,
    caching: Caching,
}

enum Tail {
    /// Every ledger is closed. One is opened at the next write.
    Closed,
    Open(Box<OpenLedger>),
    /// A close, an opening or both are proposed. Unconfirmed entries wait for the outcome.
    Rolling(BoxFuture<'static, Result<Vec<Ledger>>>),
    /// Entries are confirmed at once, and stored nowhere.
    Volatile,
}

impl Log {
    /// Takes over the log whose keys start with `prefix`, recovering a ledger that was left open.
    ///
    /// `guard` holds the conditions that prove ownership, and is part of every metadata write.
    /// The local replica must have caught up with the write that granted it.
    pub async fn open(
        storage: Storage,
        prefix: String,
        guard: Txn,
        rollover: Rollover,
    ) -> Result<Self> {
        let chain = Chain { storage: storage.clone(), prefix, guard };
        let mut ledgers = Ledger::list(storage.metadata(), &chain.prefix)?;
        if let Some(open) = ledgers.pop_if(|ledger| ledger.length().is_none()) {
            let end = recover::find_end(&storage, &open).await?;
            tracing::info!(ledger = open.id, length = end.length, "recovered a ledger");
            ledgers.extend(chain.roll(Some((open, end)), None).await?);
        }
        let trimmed_to = chain::stored_start(storage.metadata(), &chain.prefix)?;
        let end =
            ledgers.last().and_then(|last| last.end_if_closed_by(u64::MAX)).unwrap_or(trimmed_to);
        let index = LogIndex { ledgers: Arc::new(ledgers), trimmed_to, end };
        let view = LogView::new(storage, &chain.prefix, index);
        Ok(Self::new(chain, rollover, view, Tail::Closed))
    }

    /// A log that numbers its entries, as those of `ledger`, but keeps none: they cannot be read.
    pub fn volatile(storage: Storage, ledger: LedgerId, rollover: Rollover) -> Self {
        let chain = Chain { storage: storage.clone(), prefix: String::new(), guard: Txn::new() };
        let view = LogView::new(storage, "", LogIndex::volatile(ledger, 0));
        Self::new(chain, rollover, view, Tail::Volatile)
    }

    fn new(chain: Chain, rollover: Rollover, view: LogView, tail: Tail) -> Self {
        Self {
            chain,
            rollover,
            view,
            unconfirmed: VecDeque::new(),
            tail,
            trim: None,
            recheck: None,
            closing: false,
            can_wait: true,
            caching: Caching::Wanted,
        }
    }

    /// Lets it use the last of a full disk. That is for small records, such as acks, on which
    /// freeing space depends.
    pub fn urgent(self) -> Self {
        Self { can_wait: false, ..self }
    }

    /// For this node's copy of the entries that are sent from now on.
    pub fn set_caching(&mut self, caching: Caching) {
        self.caching = caching;
    }

    pub fn view(&self) -> &LogView {
        &self.view
    }

    /// The offset that the next entry will have.
    pub fn next_offset(&self) -> u64 {
        self.view.end + self.unconfirmed.len() as u64
    }

    /// Queues an entry. Everything queued before the next poll travels together.
    pub fn append(&mut self, entry: Bytes) {
        self.unconfirmed.push_back(entry);
    }

    /// Closes the open ledger once everything is confirmed, so the next owner recovers nothing.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// Closes the open ledger early. The next entry opens another.
    pub fn end_ledger(&mut self) {
        if let Tail::Open(open) = &mut self.tail {
            open.is_ended = true;
        }
    }

    /// Whether everything is confirmed, and the metadata names no open ledger.
    pub fn is_closed(&self) -> bool {
        self.unconfirmed.is_empty()
            && matches!(self.tail, Tail::Closed | Tail::Volatile)
            && self.trim.is_none()
    }

    /// Starts deleting ledgers that end by `offset`. It may leave some for a later call.
    pub fn trim(&mut self, offset: u64) {
        let point = self.view.next_trim_point(offset);
        self.trim_with(point, point, Txn::new());
    }

    /// Starts deleting the ledgers before `point`, which is from [`LogIndex::next_trim_point`], in
    /// one transaction with `along`. The log then starts at `start`, which may be past `point`.
    pub fn trim_with(&mut self, point: u64, start: u64, along: Txn) {
        let index = &mut self.view.index;
        let count = index.ledgers.partition_point(|ledger| ledger.first_offset < point);
        if count == 0 || self.trim.is_some() {
            return;
        }
        let deleted: Vec<_> = Arc::make_mut(&mut index.ledgers).drain(..count).collect();
        let start = start.max(index.trimmed_to);
        index.trimmed_to = start;
        let (chain, txn) = (self.chain.clone(), self.chain.guard.clone().and(along));
        self.trim = Some(async move { chain.trim(txn, &deleted, start).await }.boxed());
    }

    /// When the passing of time may next call for a new ledger. The owner polls the log by then,
    /// and also whenever [`Storage::health`] has changed.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        match &self.tail {
            Tail::Open(open) => open.deadline(&self.rollover, now),
            _ => None,
        }
    }

    /// Does the log's work until something changes, and returns the entries newly confirmed, if
    /// any. They end at the view's end. Cancel-safe. After an error the log must be dropped; its
    /// unconfirmed entries may or may not be recovered by the next owner.
    pub async fn progress(&mut self) -> Result<Vec<Bytes>> {
        std::future::poll_fn(|cx| self.poll_progress(cx)).await
    }

    /// See [`Self::progress`].
    pub fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<Bytes>>> {
        if let Some(trim) = &mut self.trim
            && let Poll::Ready(outcome) = trim.poll_unpin(cx)
        {
            self.trim = None;
            return Poll::Ready(outcome.map(|()| Vec::new()));
        }
        if matches!(self.tail, Tail::Volatile) && !self.unconfirmed.is_empty() {
            self.view.index.end = self.next_offset();
            return Poll::Ready(Ok(self.unconfirmed.drain(..).collect()));
        }
        loop {
            if let Tail::Open(open) = &mut self.tail {
                open.take_replies(&self.chain, cx);
                if open.writer.is_fenced() {
                    return Poll::Ready(Err(taken_over()));
                }
                let newly = open.ledger.first_offset + open.writer.confirmed() - self.view.end;
                if newly > 0 {
                    self.view.index.end += newly;
                    return Poll::Ready(Ok(self.unconfirmed.drain(..newly as usize).collect()));
                }
            }
            if let Tail::Rolling(roll) = &mut self.tail {
                let ledgers = std::task::ready!(roll.poll_unpin(cx))?;
                self.finish_roll(ledgers);
                return Poll::Ready(Ok(Vec::new()));
            }
            match self.act() {
                Next::PollAgain => {}
                Next::AwaitReplies => return Poll::Pending,
                Next::Recheck => {
                    let sleep = || Box::pin(tokio::time::sleep(RECHECK_INTERVAL));
                    std::task::ready!(self.recheck.get_or_insert_with(sleep).poll_unpin(cx));
                    self.recheck = None;
                }
            }
        }
    }

    /// Sends what is queued, or proposes a roll.
    fn act(&mut self) -> Next {
        let storage = &self.view.storage;
        let has_entries = !self.unconfirmed.is_empty();
        // A proposal made without a leader would stall the log until there is one.
        let may_roll =
            || storage.metadata().leader().is_some() && (!has_entries || storage.has_quorum());
        let Tail::Open(open) = &mut self.tail else {
            return match has_entries {
                true if may_roll() => self.start_roll(),
                true => Next::Recheck,
                false => Next::AwaitReplies,
            };
        };

        let in_flight = (open.writer.sent() - open.writer.confirmed()) as usize;
        let is_useless = !open.writer.has_quorum() || (self.closing && !has_entries);
        let is_due = open.is_due(&self.rollover)
            || open.has_better_place(storage)
            || (self.can_wait && open.is_on_a_full_disk(storage));
        open.is_overdue = is_due;
        if (is_useless || is_due) && may_roll() {
            // Waiting for the entries in flight saves writing them twice.
            return if is_useless || in_flight == 0 { self.start_roll() } else { Next::Recheck };
        }
        if is_useless {
            return Next::Recheck;
        }
        if in_flight == self.unconfirmed.len() {
            return Next::AwaitReplies;
        }
        if self.caching == Caching::Wanted && open.awaits_own_bookie(storage) {
            return Next::Recheck;
        }
        let room = if is_due { u64::MAX } else { self.rollover.max_entries - open.writer.sent() };
        let queued = self.unconfirmed.range(in_flight..).take(room as usize);
        open.send(&self.chain, queued, self.can_wait, self.caching);
        Next::PollAgain
    }

    fn start_roll(&mut self) -> Next {
        let has_entries = !self.unconfirmed.is_empty();
        let is_refused = matches!(&self.tail, Tail::Open(open) if !open.writer.has_quorum());
        // A new ledger would be refused too. The close makes sure that the entries are not stored.
        let room = match self.can_wait && has_entries && is_refused {
            true => self.view.storage.check_room(),
            false => Ok(()),
        };
        let close = match std::mem::replace(&mut self.tail, Tail::Closed) {
            Tail::Open(open) => Some(open.close()),
            _ => None,
        };
        let open = (has_entries && room.is_ok()).then_some(self.view.end);
        let chain = self.chain.clone();
        self.tail = Tail::Rolling(
            async move { chain.roll(close, open).await.and_then(|it| room.map(|()| it)) }.boxed(),
        );
        Next::PollAgain
    }

    fn finish_roll(&mut self, written: Vec<Ledger>) {
        self.tail = match written.last().filter(|last| last.length().is_none()) {
            None => Tail::Closed,
            Some(ledger) => Tail::Open(Box::new(OpenLedger::new(ledger.clone()))),
        };
        let ledgers = Arc::make_mut(&mut self.view.index.ledgers);
        ledgers.pop_if(|ledger| ledger.length().is_none());
        ledgers.extend(written);
    }
}

enum Next {
    PollAgain,
    AwaitReplies,
    /// Waiting for something that sends no wake-up.
    Recheck,
}
