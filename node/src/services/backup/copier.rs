//! Puts the ledgers that the store lacks into objects, small ones together.

use std::collections::BTreeMap;

use geminga_proto::Result;
use geminga_raft::Stat;
use geminga_storage::backup::{BackupDraft, BackupRows};
use geminga_storage::{Candidate, Ledger, LogView, Outlines, Pack};

use super::Progress;
use crate::model::keys::{Key, Log};
use crate::runtime::{Runtime, outlines};

/// Only ledgers of one kind share a pack, since each kind is deleted at its own time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    is_data: bool,
    was_open: bool,
}

/// A ledger in a pack: its key, what the metadata says of that key, and its size.
struct Row {
    key: String,
    stat: Stat,
    bytes: u64,
}

pub struct Copier<'a> {
    runtime: &'a Runtime,
    progress: &'a Progress,
    draft: BackupDraft,
    /// Without these it only copies ahead, and passes over what it cannot read.
    pub rows: Option<BackupRows>,
    namespace: String,
    packs: BTreeMap<Kind, (Pack, Vec<Row>)>,
}

impl<'a> Copier<'a> {
    pub fn new(runtime: &'a Runtime, progress: &'a Progress) -> Self {
        let draft = BackupDraft::new(runtime.storage.clone());
        Self {
            runtime,
            progress,
            draft,
            rows: None,
            namespace: String::new(),
            packs: BTreeMap::new(),
        }
    }

    /// `ledger` is closed, or has been cut.
    pub async fn add(
        &mut self,
        key: &str,
        stat: Stat,
        ledger: Ledger,
        was_open: bool,
    ) -> Result<()> {
        if !self.draft.lacks(&ledger).await? {
            return self.take(key, stat, Ok(ledger), 0).await;
        }
        let Some(Key::OfSegment(home, ..)) = Key::parse(key) else { return Ok(()) };
        if home.namespace != self.namespace {
            self.flush().await?;
            home.namespace.clone_into(&mut self.namespace);
        }
        let is_data = super::cut::log_of(key) == Some(Log::Data);
        let candidate = match describe(self.runtime, key, &ledger, is_data).await {
            Ok(outlines) => Candidate { key: key.to_owned(), ledger, outlines },
            Err(error) => return self.take(key, stat, Err(error), 0).await,
        };
        let config = &self.runtime.settings.object_store.config;
        let row = Row { key: key.to_owned(), stat, bytes: candidate.outlines.bytes };
        if candidate.is_large(config) {
            return self.upload(Pack::from_iter([candidate]), vec![row]).await;
        }
        let kind = Kind { is_data, was_open };
        let (mut pack, mut rows) = self.packs.remove(&kind).unwrap_or_default();
        pack.add(candidate);
        rows.push(row);
        if pack.is_full(config) {
            return self.upload(pack, rows).await;
        }
        self.packs.insert(kind, (pack, rows));
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        while let Some((_, (pack, rows))) = self.packs.pop_first() {
            self.upload(pack, rows).await?;
        }
        Ok(())
    }

    async fn upload(&mut self, pack: Pack, rows: Vec<Row>) -> Result<()> {
        let copies = Box::pin(self.runtime.storage.copy(pack)).await?;
        for (Row { key, stat, bytes }, copy) in rows.into_iter().zip(copies) {
            self.take(&key, stat, copy, bytes).await?;
        }
        Ok(())
    }

    async fn take(
        &mut self,
        key: &str,
        stat: Stat,
        copy: Result<Ledger>,
        uploaded: u64,
    ) -> Result<()> {
        self.progress.add(self.rows.is_none().into(), uploaded);
        let Some(rows) = &mut self.rows else { return Ok(()) };
        rows.add_ledger(key, stat, copy.map_err(|error| error.context(key))?).await
    }
}

async fn describe(
    runtime: &Runtime,
    key: &str,
    ledger: &Ledger,
    is_data: bool,
) -> Result<Outlines> {
    if let Some(known) = ledger.outlines() {
        return Ok(known);
    }
    let prefix = key.strip_suffix(&ledger.key("")).unwrap_or(key);
    let log = LogView::of_closed(runtime.storage.clone(), prefix, vec![ledger.clone()]);
    if is_data {
        return outlines(&log, ledger).await;
    }
    // Only the packing needs its size, for which a guess will do.
    let middle = log.read_one(log.stored_from().midpoint(log.end() - 1)).await?;
    Ok(Outlines {
        bytes: middle.len() as u64 * (log.end() - log.stored_from()),
        ..Default::default()
    })
}
