//! The publish time of a segment's last message.

use std::sync::Arc;

use geminga_proto::Result;
use geminga_proto::entry::Entry;
use geminga_storage::LogView;
use tokio::sync::OnceCell;

use super::chunks::EarlyChunks;
use super::envelope;
use crate::records::summary;

#[derive(Clone)]
pub struct LastPublish {
    /// Of a message stored since the load. It takes precedence over whatever is recovered.
    published: Option<u64>,
    recovered: Arc<OnceCell<u64>>,
    saved: summary::LastPublish,
    /// Those that recovery need not read.
    early: EarlyChunks,
}

impl LastPublish {
    pub fn new(saved: summary::LastPublish, early: EarlyChunks) -> Self {
        Self { published: None, recovered: Arc::default(), saved, early }
    }

    /// For a log that cannot be read.
    pub fn without_recovery(saved: summary::LastPublish) -> Self {
        Self { published: Some(saved.time), ..Self::new(saved, EarlyChunks::default()) }
    }

    pub fn set(&mut self, time: u64) {
        self.published = Some(time);
    }

    /// Reads the log's tail, the first time, if that has not been saved.
    pub async fn time(&self, log: &LogView) -> Result<u64> {
        match self.published {
            Some(time) => Ok(time),
            None => self.recovered.get_or_try_init(|| self.recover(log)).await.copied(),
        }
    }

    async fn recover(&self, log: &LogView) -> Result<u64> {
        let unsaved = log.stored_from().max(self.saved.end)..log.end();
        for offset in unsaved.rev().filter(|&offset| !self.early.contains(offset)) {
            let entry = Entry::parse(envelope::unwrap(&log.read_one(offset).await?)?.1)?;
            if entry.completes_message() {
                return Ok(entry.publish_time());
            }
        }
        Ok(self.saved.time)
    }

    /// As of `end`, the offset up to which it has been kept, unless it is yet to be recovered.
    pub fn to_record(&self, end: u64) -> summary::LastPublish {
        let known = self.published.or(self.recovered.get().copied());
        known.map_or(self.saved, |time| summary::LastPublish { time, end })
    }
}
