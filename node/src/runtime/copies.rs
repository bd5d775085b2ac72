//! The way into a segment that is owned here, for what comes from another cluster.

use futures::TryFutureExt;
use geminga_proto::entry::{Entry, METADATA_ALLOWANCE, too_large};
use geminga_proto::v1::{Mark, SubscriptionUpdate};
use geminga_proto::{MessageId, Position, Result};

use super::reading::search;
use super::{Hold, SegmentHandle};
use crate::model::missing;
use crate::quota::Taken;
use crate::segment::{
    Answer, Change, ClientId, CopyRequest, Holder, Request, SourceCursor, Store, Update,
};

/// The hold on one stream, until it is dropped or another sender opens the stream.
pub struct Sink {
    pub segment: SegmentHandle,
    stream: u64,
    holder: ClientId,
    cluster: String,
}

impl Sink {
    /// With the stream's mark. `cluster` is empty for an import.
    pub async fn open(
        segment: SegmentHandle,
        stream: u64,
        cluster: &str,
        address: String,
    ) -> Result<(Self, Mark)> {
        let (id, since) = (segment.runtime.unique_number(), segment.runtime.clock.now().wall);
        // Made first, so that it lets go even if this future is dropped.
        let sink = Self { segment, stream, holder: id, cluster: cluster.to_owned() };
        let open = CopyRequest::Open {
            stream,
            cluster: cluster.to_owned(),
            holder: Holder { id, address, since },
        };
        match sink.segment.ask(Request::Copy(open.into())).await? {
            Answer::Mark(mark) => Ok((sink, mark)),
            other => Err(other.unexpected()),
        }
    }

    /// Queues them now. The future gives how many broken chunks were passed over, once the rest are durable.
    pub fn store(
        &self,
        after: u64,
        copies: Vec<(Mark, Entry)>,
        dropped: u64,
        budget: Taken,
    ) -> Result<impl Future<Output = Result<u64>> + use<>> {
        let limit = self.segment.runtime.settings.max_message_size;
        // Its metadata has gained the origin's name.
        let is_too_large = |it: &Entry| {
            it.payload_size() > limit || it.bytes().len() > limit + 2 * METADATA_ALLOWANCE
        };
        if let Some((_, entry)) = copies.iter().find(|(_, it)| is_too_large(it)) {
            return Err(too_large(entry.bytes().len(), limit));
        }
        let store = Store { stream: self.stream, holder: self.holder, after, copies, dropped };
        let answered = self.segment.send(
            Request::Copy(CopyRequest::Store(store).into()),
            Hold::Budget(budget),
            None,
        );
        Ok(answered.and_then(async |answered| match answered.answer {
            Answer::Offset(passed_over) => Ok(passed_over),
            other => Err(other.unexpected()),
        }))
    }

    /// Queues it now. The future gives whether it had no effect, for lack of the subscription's start.
    pub fn merge(
        &self,
        update: SubscriptionUpdate,
    ) -> Result<impl Future<Output = Result<bool>> + use<>> {
        let (name, update) = Update::new(&self.cluster, update)?;
        let answer = self
            .segment
            .ask(Request::ChangeSubscription(name, Change::Merge(update.into()).into()));
        Ok(answer.and_then(async |answer| match answer {
            Answer::Whether(wants_start) => Ok(wants_start),
            other => Err(other.unexpected()),
        }))
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        let close = CopyRequest::Close { stream: self.stream, holder: self.holder };
        drop(self.segment.ask(Request::Copy(close.into())));
    }
}

impl SegmentHandle {
    /// Returns whether some cursor is before the oldest message that is still known here.
    pub async fn follow_source(&self, cursors: Vec<SourceCursor>, is_final: bool) -> Result<bool> {
        self.whether(Request::FollowSource { cursors, is_final }).await
    }

    /// Of the first message of the entry that had that position at the source.
    pub async fn imported_id(&self, at_source: Position) -> Result<MessageId> {
        let (position, view) = self
            .query(move |it| Ok((it.segment.imported_position(at_source), it.segment.view())))
            .await?;
        let absent = || missing(format_args!("a copy of entry {at_source}"));
        let position = position.ok_or_else(absent)?;
        let found = search::at(&self.reader(view), position).await?.ok_or_else(absent)?;
        Ok(MessageId::new(self.key.id, position, 0, found.batch_size))
    }
}
