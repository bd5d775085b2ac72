//! Making a backup: which ledgers the store lacks, the rows, and the record that ends it.

use std::collections::BTreeMap;

use bytes::Bytes;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{Record, Stat, Txn};

use super::hold::lapsed;
use super::{Hold, ROWS, keeping};
use crate::objects::claim::Claims;
use crate::objects::upload::Upload;
use crate::objects::writer::OpenPart;
use crate::objects::{ObjectId, records};
use crate::pb::backup_record::State;
use crate::pb::object_directory::Listed;
use crate::pb::{BackupManifest, BackupRecord, BackupRow, ObjectRecord};
use crate::{Ledger, Storage};

/// Knows which objects are still in the store.
pub struct BackupDraft {
    storage: Storage,
    is_usable: BTreeMap<ObjectId, bool>,
}

pub struct BackupRows {
    storage: Storage,
    upload: Upload,
    part: OpenPart,
    manifest: BackupManifest,
    /// How many of the rows' ledgers each has, and their size.
    objects: BTreeMap<ObjectId, (u64, u64)>,
}

impl BackupDraft {
    pub fn new(storage: Storage) -> Self {
        Self { storage, is_usable: BTreeMap::new() }
    }

    /// Whether the ledger has to be copied: it is in no object, or in one that is lost or another cluster's.
    pub async fn lacks(&mut self, ledger: &Ledger) -> Result<bool> {
        let Some(object) = ledger.part().map(|it| it.id()) else { return Ok(true) };
        if let Some(is_usable) = self.is_usable.get(&object) {
            return Ok(!is_usable);
        }
        let own =
            records::read(self.storage.metadata(), object)?.filter(|(it, _)| it.origin.is_empty());
        let Some((record, _)) = own else { return Ok(true) };
        let is_usable = match self.storage.required_objects()?.client.size(object).await {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            size => size? == record.size,
        };
        self.is_usable.insert(object, is_usable);
        Ok(!is_usable)
    }
}

impl BackupRows {
    /// `time` is when the backup began.
    pub async fn begin(storage: Storage, id: &str, time: u64) -> Result<Self> {
        let upload = Upload::begin(&storage).await?;
        let (metadata, part) = (storage.metadata(), upload.writer.begin_part(ROWS));
        let (cluster, feature_level) = (metadata.me().cluster.clone(), metadata.level().into());
        let manifest = BackupManifest {
            cluster,
            id: id.to_owned(),
            time,
            feature_level,
            ..Default::default()
        };
        Ok(Self { storage, upload, part, manifest, objects: BTreeMap::new() })
    }

    /// In any order.
    pub async fn add(&mut self, key: &str, Record { value, stat }: Record) -> Result<()> {
        let Stat { version, created, ctime, mtime } = stat;
        let row = BackupRow { key: key.to_owned(), value, version, created, ctime, mtime };
        self.manifest.row_count += 1;
        self.upload.writer.add(&mut self.part, vec![row.to_stored()]).await
    }

    /// It is closed, and in an object. A restored cluster's bookies will fetch it unless it was evicted.
    pub async fn add_ledger(&mut self, key: &str, stat: Stat, mut ledger: Ledger) -> Result<()> {
        let was_local = !std::mem::take(&mut ledger.ensemble).is_empty();
        let part = ledger
            .part()
            .ok_or_else(|| Error::internal(format!("ledger {} is in no object", ledger.id)))?;
        ledger.offloaded.iter_mut().filter(|_| was_local).for_each(|it| it.time = 0);
        let (ledgers, bytes) = self.objects.entry(part.id()).or_default();
        *ledgers += 1;
        *bytes += part.size;
        self.manifest.ledgers += 1;
        self.manifest.bytes += part.size;
        self.add(key, Record { value: Bytes::from(ledger.encode()), stat }).await
    }

    /// Once this has recorded the backup, any node can store its manifest.
    pub async fn finish(mut self, hold: Hold, is_scheduled: bool) -> Result<()> {
        let storage = self.storage.clone();
        let (metadata, client) = (storage.metadata(), &*storage.required_objects()?.client);
        for (object, (ledgers, live_bytes)) in std::mem::take(&mut self.objects) {
            let (ObjectRecord { size, crc, .. }, stat) =
                records::read(metadata, object)?.ok_or_else(lapsed)?;
            let value =
                ObjectRecord { size, crc, ledgers, live_bytes, ..Default::default() }.to_stored();
            self.add(&records::key(object), Record { value, stat }).await?;
        }
        let Self { mut upload, part, mut manifest, .. } = self;
        manifest.rows = Some(upload.writer.end_part(part, Listed::default()));
        let written = upload.writer.finish().await?;
        // So that no older copy of the cluster deletes what the backup needs.
        Claims { metadata, client }.raise().await?;

        manifest.revision = metadata.revision();
        let (key, state) = (keeping::key(&manifest.id), State::Finishing.into());
        let record = BackupRecord {
            state,
            manifest: Some(manifest),
            held_from: hold.revision,
            is_scheduled,
            ..Default::default()
        };
        // No ledger names the rows' object, so only the backup keeps it.
        let txn = upload.end(hold.end(Txn::new()), &written.doomed());
        let stat = metadata.commit(txn.if_absent(&key).put(&key, record.to_stored())).await?;
        upload.forget();
        keeping::store_manifest(metadata, client, record, stat.map_err(|_| lapsed())?.version).await
    }
}
