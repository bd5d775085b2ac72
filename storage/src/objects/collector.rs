//! The Raft leader deletes the objects that no ledger needs, and rewrites packs without their
//! deleted ledgers. Each step is conditional on what it has read, so two leaders do no harm.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::{Metadata, Record, Stat, Txn, report_bad_record};
use tokio::time::{Instant, sleep};

use super::backup::{self, Needs};
use super::claim::Claims;
use super::client::DATA;
use super::format::{TRAILER_BYTES, decode_section, decode_trailer};
use super::records::{self, PENDING, RELEASED};
use super::{Candidate, ObjectId, Objects, Pack};
use crate::pb::object_record::State;
use crate::pb::{ObjectDirectory, ObjectRecord, Released};
use crate::{Ledger, Storage};

const JOB: &str = "collector";
const PAGE: usize = 1000;
/// So that frequent starts and elections do not put it off for ever.
const FIRST_SWEEP: Duration = Duration::from_secs(600);
/// In rounds, for a pack that could not be rewritten.
const REWRITE_PAUSE: u32 = 30;
/// The rest wait for the next round, so that deletions do not wait for them.
const REWRITES_PER_ROUND: usize = 16;

struct Collector<'a> {
    storage: &'a Storage,
    metadata: &'a Metadata,
    objects: &'a Objects,
    /// When each was last rewritten, or that was tried.
    rewritten: BTreeMap<ObjectId, Instant>,
}

pub async fn collect(storage: &Storage) {
    let Some(objects) = storage.objects() else { return };
    let (metadata, config) = (storage.metadata(), objects.config);
    let mut collector = Collector { storage, metadata, objects, rewritten: BTreeMap::new() };
    let mut sweep_at = Instant::now() + config.purge_after.min(FIRST_SWEEP);
    loop {
        sleep(config.interval).await;
        if !metadata.is_leader() {
            continue;
        }
        let mut outcome = collector.round().await;
        if outcome.is_ok() && sweep_at <= Instant::now() {
            outcome = collector.sweep_orphans().await;
            let pause = if outcome.is_ok() { config.purge_after } else { config.interval };
            sweep_at = Instant::now() + pause;
        }
        if let Err(error) = outcome {
            tracing::warn!(%error, "cannot clear the object store of what is deleted");
        }
    }
}

fn object_in(key: &str, prefix: &str) -> Result<ObjectId> {
    let name = key.strip_prefix(prefix).and_then(|rest| rest.split('/').next());
    name.and_then(ObjectId::parse).ok_or_else(|| Error::corrupt("it names no object"))
}

impl Collector<'_> {
    async fn round(&mut self) -> Result<()> {
        let (metadata, client) = (self.metadata, &*self.objects.client);
        for notes in metadata.pages(RELEASED, PAGE) {
            self.count_releases(&notes).await?;
        }
        Claims { metadata, client }.renew().await?;
        backup::tend(metadata, client).await?;
        let pause = self.objects.config.interval * REWRITE_PAUSE;
        self.rewritten.retain(|_, at| at.elapsed() < pause);
        let (mut to_rewrite, mut may_need_origin) = (Vec::new(), false);
        for page in metadata.pages(PENDING, PAGE) {
            let mut doomed = Vec::new();
            for (key, _) in page {
                let read = |object| Ok(records::read(metadata, object)?.map(|it| (object, it)));
                let found = object_in(&key, PENDING).and_then(read);
                let found = found.inspect_err(|error| report_bad_record(JOB, &key, error));
                may_need_origin |= found.is_err();
                let Ok(Some((object, (record, stat)))) = found else { continue };
                may_need_origin |= !record.origin.is_empty();
                match record.state() {
                    State::Doomed => doomed.push((object, record, stat)),
                    State::Uploading if self.is_abandoned(&record, stat) => {
                        tracing::info!(%object, node = record.uploader, "an upload was abandoned");
                        _ = metadata
                            .commit(records::write(
                                Txn::new(),
                                object,
                                stat.version,
                                &record.doomed(),
                            ))
                            .await?;
                    }
                    State::Live
                        if to_rewrite.len() < REWRITES_PER_ROUND
                            && self.is_due(object, &record) =>
                    {
                        to_rewrite.push((object, record.size));
                    }
                    _ => {}
                }
            }
            let needs = Needs::read(metadata)?;
            doomed.retain(|(_, record, stat)| !needs.includes(record, *stat));
            self.delete(&Vec::from_iter(doomed.into_iter().map(|(object, ..)| object))).await?;
            tokio::task::yield_now().await;
        }
        if !may_need_origin {
            backup::release_origin(metadata, client).await?;
        }
        let mut outcome = Ok(());
        for (object, size) in to_rewrite {
            self.rewritten.insert(object, Instant::now());
            outcome = self.rewrite(object, size).await.and(outcome);
        }
        outcome
    }

    /// Each note counts once, since the transaction that counts it requires and removes it.
    async fn count_releases(&self, notes: &[(Arc<str>, Record)]) -> Result<()> {
        let (mut txn, mut changed) = (Txn::new(), BTreeMap::new());
        for (key, note) in notes {
            let mut count = || {
                let (object, Released { size }) =
                    (object_in(key, RELEASED)?, Versioned::from_stored(&note.value)?);
                let live = records::read(self.metadata, object)?
                    .filter(|(it, _)| it.state() == State::Live);
                if let Some(live) = live {
                    let (record, _) = changed.entry(object).or_insert(live);
                    record.ledgers = record.ledgers.saturating_sub(1);
                    record.live_bytes = record.live_bytes.saturating_sub(size);
                }
                Ok::<_, Error>(())
            };
            match count() {
                Ok(()) => txn = txn.if_version(&**key, note.stat.version).delete(&**key),
                Err(error) => report_bad_record(JOB, key, &error),
            }
        }
        for (object, (mut record, stat)) in changed {
            if record.ledgers == 0 {
                record = record.doomed();
            } else if record.first_release_time == 0 {
                record.first_release_time = unix_millis();
            }
            txn = records::write(txn, object, stat.version, &record);
        }
        self.metadata.commit(txn).await.map(drop)
    }

    fn is_abandoned(&self, record: &ObjectRecord, stat: Stat) -> bool {
        self.metadata.session_of(record.uploader).is_none_or(|it| it.version > stat.created)
    }

    fn is_due(&self, object: ObjectId, record: &ObjectRecord) -> bool {
        let waited = Duration::from_millis(unix_millis().saturating_sub(record.first_release_time));
        record.first_release_time > 0
            && !self.rewritten.contains_key(&object)
            && (record.live_bytes < record.size / 2 || waited >= self.objects.config.purge_after)
    }

    /// The last release then dooms the old pack.
    async fn rewrite(&self, object: ObjectId, size: u64) -> Result<()> {
        let client = &self.objects.client;
        let named = |error: Error| error.context(format!("object {}", client.path_of(object)));
        let trailer = client.get_range(object, size.saturating_sub(TRAILER_BYTES)..size).await?;
        let range = decode_trailer(&trailer, size).map_err(named)?;
        let bytes = client.get_range(object, range.clone()).await?;
        let directory: ObjectDirectory =
            decode_section(object, range.start, &bytes).map_err(named)?;
        let mut pack = Pack::default();
        for listed in directory.ledgers {
            let ledger = Ledger::at(self.metadata, &listed.key, listed.id)?;
            if let Some(ledger) = ledger.filter(|it| it.part() == listed.part)
                && let Some(outlines) = ledger.outlines()
            {
                pack.add(Candidate { key: listed.key, ledger, outlines });
            }
        }
        let copies = self.storage.copy(pack).await?;
        tracing::info!(%object, ledgers = copies.len(), "rewrote a pack");
        copies.into_iter().try_for_each(|copy| copy.map(drop))
    }

    /// An uploader that was paused may finish after its object has been deleted.
    async fn sweep_orphans(&self) -> Result<()> {
        let mut listing = pin!(self.objects.client.list(DATA, PAGE));
        while let Some(names) = listing.try_next().await? {
            // A record comes before its object, so any that is missing now has been removed.
            self.metadata.catch_up().await;
            let listed = names.iter().filter_map(|name| ObjectId::parse(name));
            let orphans =
                Vec::from_iter(listed.filter(|&it| self.metadata.get(&records::key(it)).is_none()));
            self.delete(&orphans).await?;
        }
        backup::sweep_manifests(self.metadata, &self.objects.client).await
    }

    async fn delete(&self, objects: &[ObjectId]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let (metadata, client) = (self.metadata, &*self.objects.client);
        backup::before_deleting(metadata, client).await?;
        // Only in its own folder, whatever a record says.
        client
            .delete(objects.iter().map(|it| client.path(DATA, &it.to_string())).collect())
            .await?;
        tracing::debug!(?objects, "deleted objects");
        metrics::counter!("geminga_deleted_objects_total").increment(objects.len() as u64);
        metadata.commit(objects.iter().copied().fold(Txn::new(), records::remove)).await.map(drop)
    }
}
