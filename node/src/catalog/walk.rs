//! Going through many records: a page at a time, and past those that cannot be read.

use std::sync::Arc;

use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{Metadata, Record, report_bad_record};

use super::Catalog;

/// The metadata is locked for this many keys at a time.
const KEYS_PER_PAGE: usize = 200;

/// The records under a prefix, in order, by the local replica. Each page is as of its own instant.
pub struct Walk {
    metadata: Metadata,
    prefix: String,
    page: std::vec::IntoIter<(Arc<str>, Record)>,
    /// `None` after the last page.
    after: Option<Arc<str>>,
}

impl Catalog {
    pub fn walk(&self, prefix: String) -> Walk {
        Walk {
            metadata: self.metadata.clone(),
            prefix,
            page: Default::default(),
            after: Some("".into()),
        }
    }
}

impl Walk {
    pub fn after(self, key: &str) -> Self {
        Self { after: Some(key.into()), ..self }
    }
}

impl Iterator for Walk {
    type Item = (Arc<str>, Record);

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.as_slice().is_empty() {
            let page = self.metadata.list_page(&self.prefix, &self.after.take()?, KEYS_PER_PAGE);
            self.after = page.get(KEYS_PER_PAGE - 1).map(|(key, _)| key.clone());
            self.page = page.into_iter();
        }
        self.page.next()
    }
}

/// Reports a record that `job` cannot read, which then goes on without it.
pub fn or_report<T>(job: &'static str, key: &str, read: Result<T>) -> Option<T> {
    read.inspect_err(|error| report_bad_record(job, key, error)).ok()
}

/// For work that can also fail in other ways: whether a record was damaged, or from a newer release.
pub fn is_bad_record(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported)
}
