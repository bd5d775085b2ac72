//! A log, and the work that waits for its entries to be confirmed.

use std::collections::VecDeque;

use geminga_storage::Log;
use tokio::time::Instant;

use super::{Job, Segment};

pub struct AwaitedLog {
    pub log: Log,
    /// In order, each with the end that it waits for. Bounded by the requests in flight.
    waiting: VecDeque<(u64, Instant, Job)>,
}

impl AwaitedLog {
    pub fn new(log: Log) -> Self {
        Self { log, waiting: VecDeque::new() }
    }

    /// Runs `job` once everything appended so far is confirmed, after the jobs queued before it.
    pub fn when_confirmed(&mut self, job: impl FnOnce(&mut Segment) + Send + 'static) {
        self.waiting.push_back((self.log.next_offset(), Instant::now(), Box::new(job)));
    }

    pub fn next_ready(&mut self) -> Option<Job> {
        let confirmed = self.log.view().end();
        self.waiting.pop_front_if(|(end, ..)| *end <= confirmed).map(|(.., job)| job)
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting.front().map(|&(_, since, _)| since)
    }
}
