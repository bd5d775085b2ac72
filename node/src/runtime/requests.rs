//! The admin's changes to a segment. Each reads what it needs first, so that the segment's task
//! never waits for that.

use geminga_proto::unacked::Unacked;
use geminga_proto::{Result, check_label};

use super::SegmentHandle;
use super::reading::search;
use crate::segment::{Answer, Change, Cursor, Idleness, Request, Target};

impl SegmentHandle {
    /// Returns whether this call made it.
    pub async fn create_subscription(&self, name: &str, start: Target) -> Result<bool> {
        check_label("subscription name", name)?;
        self.whether(Request::CreateSubscription(name.into(), self.resolve(start).await?)).await
    }

    pub async fn delete_subscription(&self, name: &str, force: bool) -> Result<()> {
        self.change(name, Change::Delete { asker: None, force }).await
    }

    /// Moves a subscription and disconnects its consumers. Returns once that is durable.
    pub async fn seek(&self, name: &str, target: Target) -> Result<()> {
        self.change(name, Change::Seek(self.resolve(target).await?)).await
    }

    /// Acks the oldest `count` unacked messages or, with `None`, all.
    pub async fn skip(&self, name: &str, count: Option<u64>) -> Result<()> {
        let (reader, cursor, generation) = self.cursor_of(name).await?;
        let mut acks = Cursor::starting_at(reader.log.end());
        if let Some(count) = count
            && let Some(found) = search::nth_unacked(&reader, &cursor, count).await?
        {
            acks = Cursor::starting_at(found.offset);
            if found.batch_index > 0 {
                let mut unacked = Unacked::all(found.batch_size);
                unacked.ack(0..found.batch_index);
                acks.ack(found.offset, unacked);
            }
        }
        self.change(name, Change::Skip { generation, acks }).await
    }

    /// Refuses all further entries, for good. Those already accepted are still stored.
    pub async fn terminate(&self) -> Result<()> {
        self.ask(Request::Terminate).await.map(drop)
    }

    /// Starts a run, unless one is in progress.
    pub async fn compact(&self) -> Result<()> {
        self.ask(Request::Compact).await.map(drop)
    }

    /// Closes the segment, and disconnects its clients.
    pub async fn unload(&self) -> Result<()> {
        self.ask(Request::Unload).await.map(drop)
    }

    /// Returns whether it closed the segment.
    pub async fn close_if(&self, idleness: Idleness) -> Result<bool> {
        self.ask(Request::Settle).await?;
        // Measured while it still serves, so that a client which arrives need not wait for that.
        let measuring = self.look(move |it| it.segment.is_idle(idleness).then(|| it.measure()));
        let Some(measuring) = measuring.await? else { return Ok(false) };
        // A segment with an unreadable entry is closed all the same.
        _ = measuring.await;
        self.whether(Request::CloseIfIdle(idleness)).await
    }

    /// Turns a time into an offset.
    pub async fn resolve(&self, target: Target) -> Result<Target> {
        let Target::PublishTime(time) = target else { return Ok(target) };
        let view =
            self.query(|it| Ok(it.segment.require_storage().map(|()| it.segment.compacted_view())));
        match view.await? {
            Ok(view) => search::by_publish_time(&self.reader(view), time).await.map(Target::Offset),
            Err(_) => Ok(Target::Latest),
        }
    }

    async fn change(&self, name: &str, change: Change) -> Result<()> {
        self.ask(Request::ChangeSubscription(name.into(), Box::new(change))).await.map(drop)
    }

    async fn whether(&self, request: Request) -> Result<bool> {
        match self.ask(request).await? {
            Answer::Whether(outcome) => Ok(outcome),
            other => Err(other.unexpected()),
        }
    }
}
