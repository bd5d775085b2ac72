//! Stretches of objects that have been fetched, or are on their way. Readers share them, so
//! misses that come together make one GET.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use geminga_proto::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::ObjectId;
use super::client::Client;

const GETS_AT_ONCE: usize = 16;
/// What a span costs beyond its bytes.
const SPAN_BYTES: u64 = 1024;
/// Reading ahead may replace a span that nobody has used for this long.
const IDLE_TIME: Duration = Duration::from_secs(10);

type Key = (ObjectId, u64);
/// Whether its reader has yet to reach its end, and when it was used. The least goes first.
type Rank = (bool, u64);

#[derive(Clone)]
pub struct Span {
    pub range: Range<u64>,
    /// It was fetched for a reader that had come through what lies before it.
    pub is_sequential: bool,
    pub bytes: Shared<BoxFuture<'static, Result<Bytes>>>,
}

pub struct Cache {
    gets: Arc<Gets>,
    capacity: u64,
    state: Mutex<State>,
}

struct Gets {
    client: Arc<Client>,
    turns: Semaphore,
    /// How the latest failed, if it was not answered.
    outage: Mutex<Option<Error>>,
}

#[derive(Default)]
struct State {
    spans: BTreeMap<Key, Cached>,
    ranks: BTreeMap<Rank, Key>,
    bytes: u64,
    uses: u64,
}

struct Cached {
    span: Span,
    rank: Rank,
    used_at: Instant,
}

impl Cache {
    pub fn new(client: Arc<Client>, capacity: u64) -> Self {
        let gets = Gets { client, turns: Semaphore::new(GETS_AT_ONCE), outage: Mutex::default() };
        Self { gets: Arc::new(gets), capacity, state: Mutex::default() }
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    #[cfg(test)]
    pub fn bytes(&self) -> u64 {
        self.state.lock().bytes
    }

    pub fn find(&self, object: ObjectId, needed: &Range<u64>) -> Option<Span> {
        self.state.lock().find(object, needed)
    }

    /// A span that has `needed`. If there is none, it fetches `sequential` where that is given and
    /// there is room, and else only what is needed.
    pub fn get(
        &self,
        object: ObjectId,
        needed: Range<u64>,
        sequential: Option<Range<u64>>,
    ) -> Span {
        let mut state = self.state.lock();
        if let Some(span) = state.find(object, &needed) {
            state.rank((object, span.range.start), true);
            return span;
        }
        match sequential.filter(|it| state.make_room(it, self.capacity, false)) {
            Some(range) => self.fetch(&mut state, object, range, true),
            None => {
                state.make_room(&needed, self.capacity, true);
                self.fetch(&mut state, object, needed, false)
            }
        }
    }

    /// Fetches what nobody needs yet, unless that would take memory or a turn from those who do.
    pub fn read_ahead(&self, object: ObjectId, range: Range<u64>) -> Option<Span> {
        let mut state = self.state.lock();
        state.find(object, &range).or_else(|| {
            let has_turn = self.gets.turns.available_permits() > GETS_AT_ONCE / 2;
            (has_turn && state.make_room(&range, self.capacity, false))
                .then(|| self.fetch(&mut state, object, range, true))
        })
    }

    /// Its reader has come to its end, so it is the first to go.
    pub fn finish_with(&self, object: ObjectId, span: &Span) {
        self.state.lock().rank((object, span.range.start), false);
    }

    pub fn forget(&self, object: ObjectId, span: &Span) {
        self.state.lock().remove((object, span.range.start));
    }

    fn fetch(
        &self,
        state: &mut State,
        object: ObjectId,
        range: Range<u64>,
        is_sequential: bool,
    ) -> Span {
        let task =
            AbortOnDropHandle::new(tokio::spawn(self.gets.clone().get(object, range.clone())));
        let bytes =
            task.map(|ended| ended.map_err(|error| Error::unavailable(error.to_string()))?);
        let key = (object, range.start);
        let span = Span { range, is_sequential, bytes: bytes.boxed().shared() };
        state.remove(key);
        state.bytes += weight(&span.range);
        let cached = Cached { span: span.clone(), rank: Rank::default(), used_at: Instant::now() };
        state.spans.insert(key, cached);
        state.rank(key, true);
        metrics::gauge!("geminga_object_cache_bytes").set(state.bytes as f64);
        span
    }
}

impl Gets {
    async fn get(self: Arc<Self>, object: ObjectId, range: Range<u64>) -> Result<Bytes> {
        // While the store is down one GET waits for it, so that scrapes and searches need not.
        let is_first = self.turns.available_permits() == GETS_AT_ONCE;
        if let Some(error) = self.outage.lock().clone().filter(|_| !is_first) {
            return Err(error);
        }
        tracing::trace!(%object, ?range, "fetching from an object");
        let _turn = self.turns.acquire().await;
        let outcome = self.client.get_range(object, range).await;
        *self.outage.lock() = outcome.as_ref().err().filter(|it| it.is_retryable()).cloned();
        outcome
    }
}

fn weight(range: &Range<u64>) -> u64 {
    range.end - range.start + SPAN_BYTES
}

impl State {
    fn find(&mut self, object: ObjectId, needed: &Range<u64>) -> Option<Span> {
        let (&key, Cached { span, .. }) =
            self.spans.range((object, 0)..=(object, needed.start)).next_back()?;
        if let Some(Err(_)) = span.bytes.clone().now_or_never() {
            self.remove(key);
            return None;
        }
        (needed.end <= span.range.end).then(|| span.clone())
    }

    fn rank(&mut self, key: Key, is_unfinished: bool) {
        let Some(Cached { rank, used_at, .. }) = self.spans.get_mut(&key) else { return };
        self.ranks.remove(rank);
        self.uses += 1;
        (*rank, *used_at) = ((is_unfinished, self.uses), Instant::now());
        self.ranks.insert(*rank, key);
    }

    fn remove(&mut self, key: Key) {
        if let Some(Cached { span, rank, .. }) = self.spans.remove(&key) {
            self.ranks.remove(&rank);
            self.bytes -= weight(&span.range);
        }
    }

    /// Returns whether the range fits. Only what is needed now may replace spans that are in use.
    fn make_room(&mut self, range: &Range<u64>, capacity: u64, is_needed: bool) -> bool {
        while self.bytes + weight(range) > capacity {
            let Some((&(is_unfinished, _), &key)) = self.ranks.first_key_value() else {
                return false;
            };
            if is_unfinished && !is_needed && self.spans[&key].used_at.elapsed() < IDLE_TIME {
                return false;
            }
            self.remove(key);
        }
        true
    }
}
