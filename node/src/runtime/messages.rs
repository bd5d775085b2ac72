//! Finding single messages in a loaded segment, without delivering them.

use bytes::Bytes;
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, MessageId, Position, Result};

use super::driver::Driver;
use super::reading::outline;
use super::reading::search::{self, Located};
use super::{Reader, SegmentHandle};
use crate::model::records::Outline;
use crate::model::trimmed_meanwhile;
use crate::quota::Payer;
use crate::segment::Stored;

impl SegmentHandle {
    /// The last message that a reader would get, and whether its entry is a batch. A compacted
    /// reader gives its subscription's name.
    pub async fn last_message(
        &self,
        compacted_for: Option<&str>,
    ) -> Result<Option<(MessageId, bool)>> {
        self.learn_outcomes().await?;
        let name = compacted_for.map(str::to_owned);
        let look = move |Driver { segment, .. }: &Driver| {
            let view =
                name.map_or_else(|| segment.view(), |name| segment.compacted_view_for(&name));
            Ok(segment.require_storage().ok().and_then(|()| Some((view.last()?, view))))
        };
        let Some((last, view)) = self.query(look).await? else { return Ok(None) };
        let (position, reader) = (view.position(last), self.reader(view));
        let read = async {
            if reader.view.copy_for(last).is_none() {
                return Ok(Some((outline(&reader.log, last).await?, Unacked::default())));
            }
            let first = reader.read_from(last).await?.into_iter().next();
            first.map(|Stored { bytes, kept, .. }| Ok((Outline::of(&bytes)?, kept))).transpose()
        };
        let Some((position, (entry, kept))) = position.zip(read.await.map_err(trimmed_meanwhile)?)
        else {
            return Ok(None);
        };
        let size = entry.message_count;
        let index = (0..size).rfind(|&index| kept.is_empty() || kept.contains(index)).unwrap_or(0);
        Ok(Some((MessageId::new(self.key.id, position, index, size), entry.is_batch)))
    }

    /// The message at `position`, from 1, and the entry that holds it: of a subscription's backlog
    /// or, with no name, of the log.
    pub async fn peek(
        &self,
        name: &str,
        position: u64,
        from_latest: bool,
    ) -> Result<(MessageId, Bytes)> {
        let skipped =
            position.checked_sub(1).ok_or_else(|| Error::invalid("positions start at 1"))?;
        let (workers, payer) = (&self.runtime.workers, Payer::from(&self.key.topic));
        let _turn = workers.begin_scan(&payer).await;
        let (reader, found, place) = if name.is_empty() {
            let reader = self.stored_log().await?;
            let found = search::nth_stored(&reader, skipped, from_latest).await;
            (reader, found, "topic")
        } else if from_latest {
            return Err(Error::invalid("a backlog is counted from its oldest message"));
        } else {
            let (reader, cursor, _) = self.cursor_of(name).await?;
            let found = search::nth_unacked(&reader, &cursor, skipped).await;
            (reader, found, "backlog")
        };
        let found = found.map_err(trimmed_meanwhile)?;
        let fewer = || Error::not_found(format!("the {place} has fewer than {position} messages"));
        self.whole_message(&reader, found.ok_or_else(fewer)?).await
    }

    /// A stored message, whether it is acked or not, and the entry that holds it.
    pub async fn message(
        &self,
        position: Position,
        batch_index: u32,
    ) -> Result<(MessageId, Bytes)> {
        let _turn = self.runtime.workers.begin_scan(&Payer::from(&self.key.topic)).await;
        let reader = self.stored_log().await?;
        let found = search::at(&reader, position).await?.filter(|it| batch_index < it.batch_size);
        let found = found.ok_or_else(|| {
            Error::not_found(format!("{} has no message at {position}", self.key.name()))
        })?;
        self.whole_message(&reader, Located { batch_index, ..found }).await
    }

    /// The first message published at or after `time`.
    pub async fn first_message_since(&self, time: u64) -> Result<Option<MessageId>> {
        let reader = self.stored_log().await?;
        let offset = self.offset_at(&reader, time).await.map_err(trimmed_meanwhile)?;
        let Some(position) = reader.view.next(offset).and_then(|it| reader.view.position(it))
        else {
            return Ok(None);
        };
        let found = search::at(&reader, position).await?;
        Ok(found.map(|it| MessageId::new(self.key.id, position, 0, it.batch_size)))
    }

    pub(super) async fn offset_at(&self, reader: &Reader, publish_time: u64) -> Result<u64> {
        let is_mixed = self.query(|it| Ok(it.segment.has_mixed_origins())).await?;
        search::by_publish_time(reader, publish_time, is_mixed).await
    }

    pub async fn stored_log(&self) -> Result<Reader> {
        let view = self.query(|it| it.segment.require_storage().map(|()| it.segment.view()));
        Ok(self.reader(view.await?))
    }

    async fn whole_message(&self, reader: &Reader, found: Located) -> Result<(MessageId, Bytes)> {
        let at = reader
            .view
            .position(found.offset)
            .ok_or_else(|| Error::internal("an entry has no position"))?;
        let entry = match &found.links {
            Some(links) => {
                let (payer, bytes) = (Payer::from(&self.key.topic), links.bytes as usize);
                let _room =
                    self.runtime.workers.reserve(&payer, MAX_MESSAGE_SIZE_LIMIT.min(bytes)).await;
                reader.join_chunks(found.offset, links, found.entry).await?
            }
            None => found.entry,
        };
        Ok((MessageId::new(self.key.id, at, found.batch_index, found.batch_size), entry))
    }
}
