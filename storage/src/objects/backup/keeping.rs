//! The backups that a cluster keeps: their records, their manifests, and their deletion.

use std::pin::pin;

use futures::TryStreamExt;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result, unix_millis};
use geminga_raft::{Metadata, Stat, Txn};
use object_store::PutMode;

use super::{MANIFEST, MANIFESTS, PAGE, PINS, held_from};
use crate::Storage;
use crate::objects::claim::Claims;
use crate::objects::client::Client;
use crate::objects::format::encode_section;
pub use crate::pb::backup_record::State as BackupState;
use crate::pb::{BackupManifest, BackupRecord, ObjectRecord};

const KEPT: &str = "/backup/kept/";

impl Versioned for BackupRecord {
    const NAME: &'static str = "backup's record";
}

#[derive(Clone, Debug)]
pub struct Backup {
    pub id: String,
    /// When it began.
    pub time: u64,
    pub state: BackupState,
    pub is_scheduled: bool,
    pub ledgers: u64,
    pub bytes: u64,
    /// When it was last verified, or 0 if it has not been.
    pub verified_time: u64,
    /// What that verification found.
    pub damage: String,
}

pub fn key(id: &str) -> String {
    format!("{KEPT}{id}")
}

fn all(metadata: &Metadata) -> Result<Vec<(BackupRecord, Stat)>> {
    let records = metadata.list(KEPT).into_iter();
    records.map(|(_, it)| Ok((BackupRecord::from_stored(&it.value)?, it.stat))).collect()
}

pub(super) fn find(metadata: &Metadata, id: &str) -> Result<(BackupRecord, Stat)> {
    let stored = metadata
        .get(&key(id))
        .ok_or_else(|| Error::not_found(format!("there is no backup {id:.100}")))?;
    Ok((BackupRecord::from_stored(&stored.value)?, stored.stat))
}

impl BackupRecord {
    fn id(&self) -> &str {
        self.manifest.as_ref().map_or("", |it| &it.id)
    }
}

impl Storage {
    /// Oldest first, by the local replica.
    pub fn backups(&self) -> Result<Vec<Backup>> {
        let mut records = all(self.metadata())?;
        records.sort_by_key(|(_, stat)| stat.created);
        let describe = |(record, _): (BackupRecord, Stat)| {
            let state = record.state();
            let BackupRecord { manifest, is_scheduled, verified_time, damage, .. } = record;
            let BackupManifest { id, time, ledgers, bytes, .. } = manifest.unwrap_or_default();
            Backup { id, time, state, is_scheduled, ledgers, bytes, verified_time, damage }
        };
        Ok(records.into_iter().map(describe).collect())
    }

    /// Its objects stay for as long as a restored cluster reads them, unless `ignores_pins`.
    pub async fn delete_backup(&self, id: &str, ignores_pins: bool) -> Result<()> {
        let delete = |it: &mut BackupRecord| {
            it.set_state(BackupState::Deleting);
            it.ignores_pins |= ignores_pins;
        };
        self.change_backup(id, delete).await
    }

    /// `damage` is empty if there was none.
    pub async fn note_verified(&self, id: &str, damage: &str) -> Result<()> {
        self.change_backup(id, |it| {
            (it.verified_time, it.damage) = (unix_millis(), damage.to_owned())
        })
        .await
    }

    async fn change_backup(&self, id: &str, change: impl Fn(&mut BackupRecord)) -> Result<()> {
        loop {
            let (mut record, stat) = find(self.metadata(), id)?;
            change(&mut record);
            let txn = Txn::new().if_version(key(id), stat.version).put(key(id), record.to_stored());
            if self.metadata().commit(txn).await?.is_ok() {
                return Ok(());
            }
        }
    }
}

/// Only with this is it a backup that can be restored.
pub(super) async fn store_manifest(
    metadata: &Metadata,
    client: &Client,
    mut record: BackupRecord,
    version: u64,
) -> Result<()> {
    let (key, path) = (key(record.id()), client.path(MANIFESTS, record.id()));
    let section = encode_section(MANIFEST, 0, &record.manifest.clone().unwrap_or_default());
    match client.put(&path, section.into_iter().collect(), PutMode::Create).await {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => record.set_state(BackupState::Complete),
    }
    metadata
        .commit(Txn::new().if_version(&key, version).put(&key, record.to_stored()))
        .await
        .map(drop)
}

/// Finishes what has been begun: the storing of manifests, and deletions.
pub async fn tend(metadata: &Metadata, client: &Client) -> Result<()> {
    for (record, stat) in all(metadata)? {
        match record.state() {
            BackupState::Finishing => {
                store_manifest(metadata, client, record, stat.version).await?
            }
            BackupState::Deleting => {
                Claims { metadata, client }.check().await?;
                // In this order. A restore makes its pin, and then looks for the manifest.
                client.delete(vec![client.path(MANIFESTS, record.id())]).await?;
                let pins: Vec<String> = client.list(PINS, PAGE).try_concat().await?;
                let pins = Vec::from_iter(
                    pins.iter().filter(|it| it.split('.').next() == Some(record.id())),
                );
                if pins.is_empty() || record.ignores_pins {
                    client
                        .delete(pins.into_iter().map(|it| client.path(PINS, it)).collect())
                        .await?;
                    let key = key(record.id());
                    _ = metadata
                        .commit(Txn::new().if_version(&key, stat.version).delete(&key))
                        .await?;
                }
            }
            BackupState::Complete | BackupState::Unknown => {}
        }
    }
    Ok(())
}

/// Proves the claim, and that no restored cluster reads a backup which is newer than this metadata.
pub async fn before_deleting(metadata: &Metadata, client: &Client) -> Result<()> {
    Claims { metadata, client }.raise().await?;
    let pins: Vec<String> = client.list(PINS, PAGE).try_concat().await?;
    metadata.catch_up().await;
    let is_unknown =
        |pin: &&String| pin.split('.').next().is_some_and(|id| metadata.get(&key(id)).is_none());
    pins.iter().find(is_unknown).map_or(Ok(()), |pin| {
        let pin = client.path(PINS, pin);
        Err(Error::unavailable(format!(
            "{pin} says that another cluster reads a backup which is unknown here"
        )))
    })
}

/// A node that was paused may store a manifest after its backup's deletion.
pub async fn sweep_manifests(metadata: &Metadata, client: &Client) -> Result<()> {
    let mut listing = pin!(client.list(MANIFESTS, PAGE));
    while let Some(mut ids) = listing.try_next().await? {
        metadata.catch_up().await;
        ids.retain(|id| metadata.get(&key(id)).is_none());
        if !ids.is_empty() {
            before_deleting(metadata, client).await?;
            client.delete(ids.iter().map(|id| client.path(MANIFESTS, id)).collect()).await?;
        }
    }
    Ok(())
}

/// Which doomed objects backups may still need. Read it after the objects' records.
pub struct Needs {
    hold: Option<u64>,
    /// The revisions at which each backup's hold began and ended.
    kept: Vec<(u64, u64)>,
}

impl Needs {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        // First, since a record takes its place.
        let hold = held_from(metadata);
        let kept =
            all(metadata)?.into_iter().map(|(record, stat)| (record.held_from, stat.created));
        Ok(Self { hold, kept: kept.collect() })
    }

    /// A doomed record never changes, so its version says when it was doomed.
    pub fn includes(&self, doomed: &ObjectRecord, stat: Stat) -> bool {
        let was_there = |&(from, until): &(u64, u64)| stat.created < until && from < stat.version;
        self.hold.is_some_and(|from| from < stat.version)
            || (doomed.origin.is_empty() && self.kept.iter().any(was_there))
    }
}
