//! Goes through every ledger that bookies hold, by the local replica and in the order of their keys.

use std::sync::Arc;

use geminga_raft::report_bad_record;

use crate::{Ledger, LedgerId, Storage};

const KEYS_PER_PAGE: usize = 1000;

pub struct Walk<'a> {
    storage: &'a Storage,
    job: &'static str,
    after: Arc<str>,
}

/// It may be empty without being the last.
#[derive(Default)]
pub struct Page {
    pub ledgers: Vec<(Arc<str>, Ledger)>,
    /// Those whose records cannot be read, which have been reported. They may name any member.
    pub unreadable: Vec<(Arc<str>, LedgerId)>,
}

impl<'a> Walk<'a> {
    pub fn new(storage: &'a Storage, job: &'static str, after: &str) -> Self {
        Self { storage, job, after: after.into() }
    }

    pub async fn next_page(&mut self) -> Option<Page> {
        tokio::task::yield_now().await;
        let records = self.storage.metadata().list_page("", &self.after, KEYS_PER_PAGE);
        self.after = records.last()?.0.clone();
        let mut page = Page::default();
        for (key, record) in records.into_iter().filter(|(key, _)| self.storage.is_ledger_key(key))
        {
            match Ledger::decode(&record) {
                Ok(ledger) if ledger.is_evicted() => {}
                Ok(ledger) => page.ledgers.push((key, ledger)),
                Err(error) => {
                    report_bad_record(self.job, &key, &error);
                    page.unreadable.push((key, record.stat.created));
                }
            }
        }
        Some(page)
    }
}
