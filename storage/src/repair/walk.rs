//! Goes through every ledger of the cluster in the local replica, in the order of their keys.

use std::sync::Arc;

use geminga_proto::Result;

use crate::{Ledger, Storage};

const KEYS_PER_PAGE: usize = 1000;

pub struct Walk<'a> {
    storage: &'a Storage,
    after: Arc<str>,
}

impl<'a> Walk<'a> {
    pub fn new(storage: &'a Storage, after: &str) -> Self {
        Self { storage, after: after.into() }
    }

    /// A page may be empty without being the last.
    pub async fn next_page(&mut self) -> Result<Option<Vec<(Arc<str>, Ledger)>>> {
        tokio::task::yield_now().await;
        let page = self.storage.metadata().list_page("", &self.after, KEYS_PER_PAGE);
        let Some((last, _)) = page.last() else { return Ok(None) };
        self.after = last.clone();
        let ledgers = page.into_iter().filter(|(key, _)| self.storage.is_ledger_key(key));
        ledgers
            .map(|(key, record)| Ok((key, Ledger::decode(&record)?)))
            .collect::<Result<_>>()
            .map(Some)
    }
}
