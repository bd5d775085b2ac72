//! The publish time of a segment's last message.

use std::sync::Arc;

use geminga_proto::Result;
use tokio::sync::OnceCell;

use super::{Reader, outline};
use crate::model::records::summary;

#[derive(Clone)]
pub struct LastPublish {
    /// Of a message stored since the load. It takes precedence over whatever is recovered.
    published: Option<u64>,
    recovered: Arc<OnceCell<u64>>,
    saved: summary::LastPublish,
}

impl LastPublish {
    pub fn new(saved: summary::LastPublish) -> Self {
        Self { published: None, recovered: Arc::default(), saved }
    }

    pub fn superseded_by(self, published: Option<u64>) -> Self {
        Self { published: published.or(self.published), ..self }
    }

    /// Reads the log's tail, the first time, if that has not been saved.
    pub async fn time(&self, reader: &Reader) -> Result<u64> {
        match self.published {
            Some(time) => Ok(time),
            None => self.recovered.get_or_try_init(|| self.recover(reader)).await.copied(),
        }
    }

    /// A trimmed message counts too, while its ledger is there.
    async fn recover(&self, Reader { view, log, .. }: &Reader) -> Result<u64> {
        let unsaved = log.stored_from().max(self.saved.end)..log.end();
        for offset in unsaved.rev().filter(|&offset| !view.is_early_chunk(offset)) {
            let entry = outline(log, offset).await?;
            if entry.completes_message {
                return Ok(entry.publish_time);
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
