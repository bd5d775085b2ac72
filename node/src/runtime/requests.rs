//! The admin's changes to a segment. Each reads what it needs first, so that the segment's task
//! never waits for that.

use std::time::Duration;

use geminga_proto::unacked::Unacked;
use geminga_proto::v1::CompactionStatus;
use geminga_proto::{Error, Position, Result, check_label};
use geminga_storage::LogIndex;

use super::SegmentHandle;
use super::reading::{Counter, Readings, search};
use crate::model::{Properties, trimmed_meanwhile};
use crate::segment::{Answer, Change, Cursor, Idleness, Request, Search, Target};

const COMPACTION_POLL: Duration = Duration::from_millis(100);

impl SegmentHandle {
    /// Returns whether this call made it.
    pub async fn create_subscription(
        &self,
        name: &str,
        start: Target,
        properties: Properties,
    ) -> Result<bool> {
        check_label("subscription name", name)?;
        self.whether(Request::CreateSubscription(
            name.into(),
            self.resolve(start).await?,
            properties,
        ))
        .await
    }

    pub async fn delete_subscription(
        &self,
        name: &str,
        force: bool,
        unless_used_after: Option<u64>,
    ) -> Result<()> {
        self.change(name, Change::Delete { unless_used_after, asker: None, force }).await
    }

    /// Moves a subscription and disconnects its consumers. Returns once that is durable.
    pub async fn seek(&self, name: &str, target: Target) -> Result<()> {
        self.change(name, Change::Seek(self.resolve(target).await?)).await
    }

    /// Acks the oldest `count` unacked messages or, with `None`, all.
    pub async fn skip(&self, name: &str, count: Option<u64>) -> Result<()> {
        let (reader, cursor, generation) = self.cursor_of(name).await?;
        let mut acks = Cursor::starting_at(reader.view.end());
        if let Some(count) = count
            && let Some(found) = search::nth_unacked(&reader, &cursor, count).await?
        {
            acks = Cursor::starting_at(found.offset);
            if found.batch_index > 0 {
                acks.ack(found.offset, all_from(found.batch_index, found.batch_size));
            }
        }
        self.change(name, Change::Skip { generation, acks, expired: 0 }).await
    }

    /// Acks the messages before `first_kept` or, without that, those stored at least `age` ago.
    pub async fn expire(
        &self,
        name: &str,
        first_kept: Option<Position>,
        age: Duration,
    ) -> Result<()> {
        let (reader, cursor, generation) = self.cursor_of(name).await?;
        let count = async {
            let younger = Search::StoredAfter {
                from: cursor.first_unacked(),
                time: self.runtime.clock.now().ago(age),
            };
            let below = match first_kept {
                Some(position) => own_offset(&reader.log, position)?,
                None => search::run(&reader, younger).await?.offset,
            };
            let below = below.min(reader.view.end());
            Ok((
                below,
                Counter::of(&reader, &mut Readings::default())
                    .count_unacked(&cursor, below)
                    .await?,
            ))
        };
        match count.await.map_err(trimmed_meanwhile)? {
            // That must not move a cursor which is before the log's start, among compacted entries.
            (_, 0) => Ok(()),
            (below, expired) => {
                self.change(
                    name,
                    Change::Skip { generation, acks: Cursor::starting_at(below), expired },
                )
                .await
            }
        }
    }

    pub async fn set_subscription_properties(
        &self,
        name: &str,
        properties: Properties,
    ) -> Result<()> {
        self.change(name, Change::SetProperties(properties)).await
    }

    pub async fn set_subscription_replicated(&self, name: &str, is_on: bool) -> Result<()> {
        self.change(name, Change::SetReplicated(is_on)).await
    }

    /// Refuses all further entries, for good. Those already accepted are still stored.
    pub async fn terminate(&self) -> Result<()> {
        self.ask(Request::Terminate).await.map(drop)
    }

    /// Starts a run, unless one is in progress.
    pub async fn compact(&self) -> Result<()> {
        self.ask(Request::Compact).await.map(drop)
    }

    /// Closes its open ledger, since retention can delete no other kind.
    pub fn end_ledger(&self) {
        drop(self.ask(Request::EndLedger));
    }

    /// Returns the offset before which no load will read the data log.
    pub async fn save_producers(&self) -> Result<u64> {
        match self.ask(Request::SaveProducers).await? {
            Answer::Offset(offset) => Ok(offset),
            other => Err(other.unexpected()),
        }
    }

    /// Returns once the policies have had their effect, and any compaction has ended.
    pub async fn until_compacted(&self) -> Result<CompactionStatus> {
        self.ask(Request::Settle).await?;
        loop {
            match self.compaction_status().await? {
                it if it.status == "RUNNING" => tokio::time::sleep(COMPACTION_POLL).await,
                ended => return Ok(ended),
            }
        }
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

    /// Turns a target that takes reading into one that does not.
    pub async fn resolve(&self, target: Target) -> Result<Target> {
        if matches!(target, Target::Latest) {
            self.learn_outcomes().await?;
        }
        if !matches!(target, Target::PublishTime(_) | Target::InBatch(..)) {
            return Ok(target);
        }
        let view =
            self.query(|it| Ok(it.segment.require_storage().map(|()| it.segment.compacted_view())));
        let Ok(view) = view.await? else { return Ok(Target::Latest) };
        let reader = self.reader(view);
        Ok(match target {
            Target::PublishTime(time) => Target::Offset(self.offset_at(&reader, time).await?),
            Target::InBatch(position, index) => match search::at(&reader, position).await? {
                Some(found) if index < found.batch_size => {
                    Target::Position(position, all_from(index, found.batch_size))
                }
                _ => Target::Position(
                    Position { entry: position.entry.saturating_add(1), ..position },
                    Unacked::default(),
                ),
            },
            resolved => resolved,
        })
    }

    async fn change(&self, name: &str, change: Change) -> Result<()> {
        self.ask(Request::ChangeSubscription(name.into(), Box::new(change))).await.map(drop)
    }

    pub(super) async fn whether(&self, request: Request) -> Result<bool> {
        match self.ask(request).await? {
            Answer::Whether(outcome) => Ok(outcome),
            other => Err(other.unexpected()),
        }
    }
}

fn all_from(index: u32, batch_size: u32) -> Unacked {
    let mut unacked = Unacked::all(batch_size);
    unacked.ack(0..index);
    unacked
}

/// Of the first entry at or after `position`. Another topic's id must not pass for "everything".
fn own_offset(log: &LogIndex, position: Position) -> Result<u64> {
    let is_own = match log.ledgers().find(|(id, _)| *id == position.ledger) {
        Some((_, offsets)) => position.entry <= offsets.end - offsets.start,
        // It may have been trimmed.
        None => log.ledgers().all(|(id, _)| id > position.ledger),
    };
    let missing = || Error::invalid(format!("there is no entry {position} in this topic"));
    is_own.then(|| log.seek(position)).ok_or_else(missing)
}
