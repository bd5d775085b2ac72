//! Reading a backup from the store alone: to verify it, or to found a cluster with it.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt};
use geminga_proto::versioned::{Versioned, check_version};
use geminga_proto::{Error, ErrorKind, Result, unix_millis};
use geminga_raft::{FeatureLevel, Record, Seed, Stat, Txn};
use object_store::PutMode;

use super::{MANIFEST, MANIFESTS, PAGE, PINS, ROWS, origin};
use crate::objects::format::decode_section;
use crate::objects::{Address, ObjectConfig, ObjectId, ObjectStore, Objects, records};
use crate::pb::object_record::State;
use crate::pb::{BackupManifest, BackupRow, ObjectRecord, Origin};
use crate::{Ledger, Storage};

const MAX_MANIFEST_BYTES: u64 = 64 << 10;
const CACHE_BYTES: usize = 32 << 20;
const CHECKS_AT_ONCE: usize = 16;
/// More than the source will have given out since, so that no id means two things.
const REVISION_GAP: u64 = 1 << 32;

pub struct StoredBackup {
    /// Of the cluster that made it.
    objects: Objects,
    manifest: BackupManifest,
}

impl Address {
    /// Of a backup, given that of its store.
    pub fn of_backup(&self, cluster: &str, id: &str) -> String {
        format!("{self}/{cluster}/{MANIFESTS}/{id}")
    }

    /// The inverse, for a URL that may also name just a store.
    pub fn split_backup(url: &str) -> (&str, Option<(&str, &str)>) {
        let is_cluster = |it: &str| ObjectId::parse(it).is_some();
        match url.trim_end_matches('/').rsplitn(4, '/').collect::<Vec<_>>()[..] {
            [id, MANIFESTS, cluster, store] if is_cluster(cluster) => (store, Some((cluster, id))),
            _ => (url, None),
        }
    }
}

pub(super) fn decode_manifest(stored: &[u8]) -> Result<BackupManifest> {
    let manifest: BackupManifest = decode_section(MANIFEST, 0, stored)?;
    check_version("backup", manifest.feature_level, FeatureLevel::NEWEST.into())?;
    // A restored cluster counts on from it.
    match manifest.revision <= u64::MAX / 2 {
        true => Ok(manifest),
        false => Err(Error::corrupt("its manifest has a revision that no cluster reaches")),
    }
}

pub(super) fn decode_row(stored: &[u8]) -> Result<(String, Record)> {
    let BackupRow { key, value, version, created, ctime, mtime } = Versioned::from_stored(stored)?;
    Ok((key, Record { value, stat: Stat { version, created, ctime, mtime } }))
}

impl StoredBackup {
    pub async fn open(store: ObjectStore, cluster: &str, id: &str) -> Result<Self> {
        let objects = Objects::new(store, cluster, ObjectConfig::default(), CACHE_BYTES);
        let path = objects.client.path(MANIFESTS, id);
        let stored = objects.client.get_small(&path, MAX_MANIFEST_BYTES).await?;
        let manifest = decode_manifest(&stored).map_err(|it| it.context(&path))?;
        match (&*manifest.cluster, &*manifest.id) == (cluster, id) {
            true => Ok(Self { objects, manifest }),
            false => Err(Error::corrupt(format!("{path} is the manifest of another backup"))),
        }
    }

    /// The clusters that have backups in the store, each with the id of its newest.
    pub async fn newest_of_each(store: &ObjectStore) -> Result<Vec<(String, String)>> {
        let (root, mut found) = (super::super::Client::new(store.clone(), ""), Vec::new());
        for cluster in root.clusters().await? {
            let ids: Vec<String> =
                root.of_cluster(&cluster).list(MANIFESTS, PAGE).try_concat().await?;
            found.extend(ids.into_iter().max().map(|id| (cluster, id)));
        }
        Ok(found)
    }

    /// When it began.
    pub fn time(&self) -> u64 {
        self.manifest.time
    }

    pub fn level(&self) -> FeatureLevel {
        FeatureLevel::new(self.manifest.feature_level)
    }

    pub fn first_revision_after(&self) -> u64 {
        self.manifest.revision + REVISION_GAP
    }

    pub fn row_count(&self) -> u64 {
        self.manifest.row_count
    }

    fn rows(&self) -> impl Stream<Item = Result<(String, Record)>> + Send {
        let (part, count) = (self.manifest.rows.unwrap_or_default(), self.manifest.row_count);
        let read = move |next: u64| async move {
            if next == count {
                return Ok::<_, Error>(None);
            }
            let entries = self.objects.read(ROWS, &part, next..count, None).await?;
            let next = next + entries.len() as u64;
            let rows = entries.into_iter().map(|stored| decode_row(&stored));
            Ok(Some((futures::stream::iter(rows), next)))
        };
        futures::stream::try_unfold(0, read).try_flatten()
    }

    /// Keeps the backup from being deleted until `cluster` has copied it, checks that its objects are
    /// there, and gives the records that the cluster starts with. `on_row` is called for each.
    pub async fn to_seed(&self, cluster: &str, on_row: impl Fn()) -> Result<Seed> {
        let client = &self.objects.client;
        let BackupManifest { id, cluster: source, .. } = &self.manifest;
        let pin = client.path(PINS, &format!("{id}.{cluster}"));
        client.put(&pin, Default::default(), PutMode::Overwrite).await?;
        let seed = async {
            // Its deletion may have looked for pins just before.
            client.get_small(&client.path(MANIFESTS, id), MAX_MANIFEST_BYTES).await?;
            let check = |(key, record): (String, Record)| async move {
                let Some(object) = records::parse_key(&key) else { return Ok((key, record, None)) };
                let stored = ObjectRecord::from_stored(&record.value)?;
                match client.size(object).await? == stored.size {
                    true => Ok((key, record, Some((object, stored)))),
                    false => Err(Error::corrupt(format!(
                        "object {} has been cut short",
                        client.path_of(object)
                    ))),
                }
            };
            let mut rows = std::pin::pin!(self.rows().map_ok(check).try_buffered(CHECKS_AT_ONCE));
            let mut seed = Seed::default();
            while let Some((key, mut record, object)) = rows.try_next().await? {
                if let Some((object, stored)) = object {
                    // Due to be rewritten, which copies it into the new cluster's folder.
                    let (state, origin) = (State::Live.into(), source.clone());
                    record.value =
                        ObjectRecord { state, origin, first_release_time: 1, ..stored }.to_stored();
                    seed.put(
                        &records::pending_key(object),
                        &Record { value: Default::default(), ..record },
                    );
                }
                seed.put(&key, &record);
                on_row();
            }
            let (first_revision, now) = (self.first_revision_after(), unix_millis());
            let origin = Origin {
                cluster: source.clone(),
                backup: id.clone(),
                first_revision,
                is_founding: true,
                is_copied: false,
            };
            let stat =
                Stat { version: first_revision, created: first_revision, ctime: now, mtime: now };
            seed.put(origin::KEY, &Record { value: origin.to_stored(), stat });
            Ok::<_, Error>(seed)
        };
        let seed = seed.await;
        if seed.is_err() {
            _ = client.delete(vec![pin]).await;
        }
        seed
    }

    async fn read_ledger(&self, ledger: &Ledger) -> Result<u64> {
        let (part, length) = (ledger.part().unwrap_or_default(), ledger.length().unwrap_or(0));
        let mut next = 0;
        while next < length {
            next += self.objects.read(ledger.id, &part, next..length, None).await?.len() as u64;
        }
        Ok(part.size)
    }
}

impl Storage {
    /// Reads every entry of a backup, as a restore would find it. Returns the damage, if there is any.
    /// `on_ledger` is given each one's size.
    pub async fn verify_backup(&self, id: &str, on_ledger: impl Fn(u64)) -> Result<Option<String>> {
        let store = self.required_objects()?.client.store();
        let (mut first, mut count) = (None, 0);
        let read = async {
            let backup =
                Arc::new(StoredBackup::open(store, &self.metadata().me().cluster, id).await?);
            // One at a time, small ledgers would each cost a round trip to the store.
            let mut ledgers = backup
                .rows()
                .try_filter(|(key, _)| std::future::ready(self.is_ledger_key(key)))
                .map_ok(|(key, record)| self.verify_ledger(&backup, key, record))
                .try_buffered(CHECKS_AT_ONCE)
                .boxed();
            while let Some(outcome) = ledgers.try_next().await? {
                match outcome {
                    Ok(size) => on_ledger(size),
                    Err(damage) => (first, count) = (first.take().or(Some(damage)), count + 1),
                }
            }
            Ok::<_, Error>(())
        };
        match read.await {
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound) => {
                Ok(Some(error.to_string()))
            }
            read => read.map(|()| {
                first.map(|it| format!("{count} of its ledgers cannot be read; the first: {it}"))
            }),
        }
    }

    /// The inner result is the ledger's size, or its damage.
    async fn verify_ledger(
        &self,
        backup: &StoredBackup,
        key: String,
        record: Record,
    ) -> Result<Result<u64>> {
        let ledger = Ledger::decode(&record)?;
        match backup.read_ledger(&ledger).await {
            Err(damage) if damage.kind() == ErrorKind::Corrupt => {
                self.forget_part(&key, &ledger).await?;
                Ok(Err(damage))
            }
            read => read.map(Ok),
        }
    }

    /// If bookies still have the ledger, the next backup then copies it again.
    async fn forget_part(&self, key: &str, damaged: &Ledger) -> Result<()> {
        let now = Ledger::at(self.metadata(), key, damaged.id)?;
        let now =
            now.filter(|it| it.part() == damaged.part() && it.has_a_whole_copy(self.metadata()));
        let Some(mut ledger) = now else { return Ok(()) };
        let txn = records::forget_part(Txn::new(), &mut ledger);
        self.metadata().commit(ledger.put_if_unchanged(txn, key)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::format::encode_section;

    #[test]
    fn a_manifest_whose_revision_would_overflow_is_refused() {
        let is_read = |revision| {
            let manifest = BackupManifest { revision, ..Default::default() };
            decode_manifest(&encode_section(MANIFEST, 0, &manifest).concat()).is_ok()
        };
        assert!(is_read(REVISION_GAP) && !is_read(u64::MAX));
    }
}
