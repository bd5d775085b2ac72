//! Makes a backup: which of the metadata's records it has, and in what form.
//!
//! It leaves out whatever belongs to the nodes. That includes their sessions, which hold signing keys.

use std::sync::atomic::Ordering;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::{Frozen, Record, SessionId, Stat};
use geminga_storage::Ledger;
use geminga_storage::backup::{BackupRows, BackupState};
use tokio::task::consume_budget;
use tokio::time::timeout;

use super::Progress;
use super::copier::Copier;
use super::cut::{Cut, log_of};
use crate::model::keys::{Home, Key, Log, Prefix, SegmentPart, TopicPart};
use crate::model::records::{self, BackupJob};
use crate::model::transaction::Status;
use crate::model::{SegmentKey, Topic};
use crate::runtime::Runtime;

/// Deleted ledgers keep their space for as long as the hold stands.
const LONGEST_HOLD: std::time::Duration = std::time::Duration::from_secs(2 * 3600);

pub async fn create(
    runtime: &Runtime,
    session: SessionId,
    job: &BackupJob,
    time: u64,
    progress: &Progress,
) -> Result<()> {
    // An earlier attempt may have failed only at its very end.
    if let Some(backup) = runtime.storage.backups()?.into_iter().find(|it| it.id == job.backup) {
        return match backup.state {
            BackupState::Finishing => Err(Error::unavailable("its manifest has yet to be stored")),
            _ => Ok(()),
        };
    }
    let mut copier = Copier::new(runtime, progress);
    copy_ahead(runtime, &mut copier, progress).await?;
    copier.rows = Some(BackupRows::begin(runtime.storage.clone(), &job.backup, time).await?);
    let held = async {
        let (cut, hold) = Cut::take(runtime, session).await?;
        let mut writer = Writer { cut: &cut, copier };
        writer.add_all().await?;
        writer.copier.flush().await?;
        writer.copier.rows.ok_or_else(no_rows)?.finish(hold, job.is_scheduled).await
    };
    let late = |_| Error::unavailable(format!("its last part took over {LONGEST_HOLD:?}"));
    timeout(LONGEST_HOLD, Box::pin(held)).await.map_err(late)?
}

fn no_rows() -> Error {
    Error::internal("the backup's rows have not been begun")
}

/// Most of the work, done before anything is held. What it has copied stays if the backup fails.
async fn copy_ahead(runtime: &Runtime, copier: &mut Copier<'_>, progress: &Progress) -> Result<()> {
    for is_counting in [true, false] {
        for (key, record) in runtime.catalog.walk(String::new()) {
            let ledger = log_of(&key).and_then(|_| Ledger::decode(&record).ok());
            match ledger.filter(|it| it.length().is_some()) {
                Some(_) if is_counting => {
                    _ = progress.total_ledgers.fetch_add(1, Ordering::Relaxed)
                }
                Some(ledger) => copier.add(&key, record.stat, ledger, false).await?,
                None => {}
            }
            consume_budget().await;
        }
    }
    copier.flush().await
}

struct Writer<'a> {
    cut: &'a Cut,
    copier: Copier<'a>,
}

impl Writer<'_> {
    async fn add_all(&mut self) -> Result<()> {
        for (key, mut record) in self.cut.records.range("") {
            consume_budget().await;
            match Key::parse(&key) {
                Some(Key::Topic { namespace, .. }) => {
                    let home = Home { namespace, topic_id: record.stat.created };
                    self.add_parts(&key, &record, home).await?;
                }
                Some(Key::Transaction(_)) => {
                    let mut transaction = records::Transaction::from_stored(&record.value)?;
                    if transaction.status() == Status::Open {
                        transaction.set_status(Status::Aborted);
                        record.value = transaction.to_stored();
                    }
                }
                Some(Key::Initialised | Key::Permissions | Key::Tenant(_) | Key::Namespace(_))
                | Some(Key::Outcomes(_) | Key::Participant { .. }) => {}
                // Parts come with their topic, and so not if that has been deleted.
                Some(Key::OfTopic(..) | Key::OfSegment(..) | Key::Deleted(..))
                | Some(Key::LastMove | Key::Stopping(_) | Key::BackupJob)
                // They hold credentials, and a restored cluster must not write to its source's peers unasked.
                | Some(Key::Import | Key::Peer(_))
                | None => continue,
            }
            self.add(&key, record).await?;
        }
        Ok(())
    }

    async fn add_parts(&mut self, topic_key: &str, topic: &Record, home: Home<'_>) -> Result<()> {
        let (records, prefix) = (&self.cut.records, Prefix::Parts(home, None).to_string());
        let is_pruned =
            |segment| records.get(&Key::Deleted(home, Some(segment)).to_string()).is_some();
        for (key, record) in records.range(&prefix) {
            match (Key::parse(&key), log_of(&key)) {
                (Some(Key::OfSegment(_, segment, _)), _) if is_pruned(segment) => {}
                (Some(Key::OfSegment(_, _, SegmentPart::Placement | SegmentPart::Offload)), _) => {}
                (Some(Key::OfTopic(_, TopicPart::Schema(_))), _) | (_, Some(Log::Data)) => {}
                (_, Some(_)) => self.add_ledger(&key, &record).await?,
                (_, None) => self.add(&key, record).await?,
            }
            consume_budget().await;
        }
        let segments = Topic::decode(topic_key, topic)
            .map_err(|it| it.context(topic_key))?
            .map(|it| it.segments());
        for segment in segments.unwrap_or_default() {
            self.add_data_log(&segment).await?;
        }
        // The last messages may carry versions that are newer than the other records.
        let Cut { later, latest, .. } = self.cut;
        let has_topic =
            |it: &&Frozen| it.get(topic_key).is_some_and(|it| it.stat.created == home.topic_id);
        let (newest, prefix) =
            ([latest, later].into_iter().find(has_topic), Prefix::Schemas(home).to_string());
        for (key, record) in newest.unwrap_or(records).range(&prefix) {
            self.add(&key, record).await?;
        }
        Ok(())
    }

    async fn add_data_log(&mut self, segment: &SegmentKey) -> Result<()> {
        let (Cut { records, later, .. }, prefix) = (self.cut, segment.data_log_prefix());
        let mut grown: Option<Stat> = None;
        for (key, record) in later.range(&prefix).filter(|(key, _)| log_of(key).is_some()) {
            grown = grown.or((record.stat.created > records.revision).then_some(record.stat));
            self.add_ledger(&key, &record).await?;
        }
        // Its summary is out of date, which an owner that is gone shows.
        match grown.filter(|_| records.get(&segment.owner_key()).is_none()) {
            Some(stat) => {
                let value = records::Owner::default().to_stored();
                self.add(&segment.owner_key(), Record { value, stat }).await
            }
            None => Ok(()),
        }
    }

    async fn add_ledger(&mut self, key: &str, record: &Record) -> Result<()> {
        match self.cut.ledger(record).map_err(|error| error.context(key))? {
            Some((ledger, was_open)) => self.copier.add(key, record.stat, ledger, was_open).await,
            None => Ok(()),
        }
    }

    async fn add(&mut self, key: &str, record: Record) -> Result<()> {
        self.copier.rows.as_mut().ok_or_else(no_rows)?.add(key, record).await
    }
}
