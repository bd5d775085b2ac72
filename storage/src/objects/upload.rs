//! Copies closed ledgers into one object, and then has their records name it.

use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::{FeatureLevel, Metadata, Txn};

use super::claim::Claims;
use super::writer::Writer;
use super::{ObjectConfig, ObjectId, records};
use crate::pb::ledger_record::Offloaded;
use crate::pb::object_directory::Listed;
use crate::pb::object_record::State;
use crate::pb::{ObjectRecord, Part};
use crate::{Ledger, Outlines, Storage};

const PARTS_PER_PACK: u64 = 8;
/// More than a ledger adds to a transaction, beyond its key twice.
const RECORD_BYTES: usize = 400;

/// A closed ledger that is to be offloaded.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub key: String,
    pub ledger: Ledger,
    pub outlines: Outlines,
}

/// The ledgers of one object.
#[derive(Default)]
pub struct Pack {
    candidates: Vec<Candidate>,
    bytes: u64,
    record_bytes: usize,
}

impl Candidate {
    /// Whether it gets an object of its own.
    pub fn is_large(&self, config: &ObjectConfig) -> bool {
        self.outlines.bytes >= config.part_bytes as u64
    }

    /// It counts as offloaded from `time`, unless it did before.
    fn placed(&self, mut ledger: Ledger, part: Part, time: u64) -> Ledger {
        let Outlines { bytes, first, last } = self.outlines.clone();
        let time = ledger.offload_time().unwrap_or(time);
        ledger.offloaded = Some(Box::new(Offloaded { part: Some(part), time, bytes, first, last }));
        ledger
    }
}

impl Pack {
    pub fn add(&mut self, candidate: Candidate) {
        self.bytes += candidate.outlines.bytes;
        self.record_bytes += 2 * candidate.key.len() + RECORD_BYTES;
        self.candidates.push(candidate);
    }

    pub fn is_full(&self, config: &ObjectConfig) -> bool {
        self.bytes >= PARTS_PER_PACK * config.part_bytes as u64
            || self.record_bytes >= Txn::MAX_BYTES / 2
    }
}

impl FromIterator<Candidate> for Pack {
    fn from_iter<T: IntoIterator<Item = Candidate>>(candidates: T) -> Self {
        let mut pack = Self::default();
        candidates.into_iter().for_each(|it| pack.add(it));
        pack
    }
}

/// An object whose record says that it is being uploaded. If this is dropped, the object is doomed.
pub(super) struct Upload {
    pub writer: Writer,
    object: ObjectId,
    /// Of its record.
    version: u64,
    metadata: Option<Metadata>,
}

impl Upload {
    pub async fn begin(storage: &Storage) -> Result<Self> {
        let (metadata, objects) = (storage.metadata(), storage.required_objects()?);
        metadata.require_level(FeatureLevel::V2, "the object store")?;
        Claims { metadata, client: &objects.client }.check().await?;
        let (object, uploader) = (ObjectId(rand::random()), metadata.me().member.node);
        let record =
            ObjectRecord { state: State::Uploading.into(), uploader, ..Default::default() };
        // From now on, since the transaction commits even if this is dropped.
        let mut upload = Self {
            writer: Writer::new(objects, object),
            object,
            version: 0,
            metadata: Some(metadata.clone()),
        };
        let begun = metadata.commit(records::write(Txn::new(), object, 0, &record)).await?;
        upload.version =
            begun.map_err(|_| Error::unavailable("an object's name is taken"))?.version;
        Ok(upload)
    }

    /// Adds the change of its record, on the condition that it has not been given up.
    pub fn end(&self, txn: Txn, record: &ObjectRecord) -> Txn {
        records::write(txn, self.object, self.version, record)
    }

    /// Call it once the transaction from [`Self::end`] has committed, so that dropping dooms nothing.
    pub fn forget(mut self) {
        self.metadata = None;
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let (Some(metadata), object) = (self.metadata.take(), self.object) else { return };
        super::in_background(async move {
            // Behind any transaction of its own. If one has made ledgers name the object, it stays.
            _ = metadata.commit(Txn::new()).await;
            if let Ok(Some((record, stat))) = records::read(&metadata, object)
                && record.state() == State::Uploading
            {
                _ = metadata
                    .commit(records::write(Txn::new(), object, stat.version, &record.doomed()))
                    .await;
            }
        });
    }
}

impl Storage {
    /// Leaves out the ledgers that are deleted, or offloaded by somebody else, meanwhile. Returns
    /// those that could not be read, by their places in the pack.
    pub async fn offload(&self, pack: Pack) -> Result<Vec<(usize, Error)>> {
        let (copied, lacking): (Vec<_>, Vec<_>) =
            pack.candidates.into_iter().enumerate().partition(|(_, it)| it.ledger.part().is_some());
        // A backup has put those there already.
        let mut txn = Txn::new();
        for (_, candidate) in &copied {
            let Some(mut ledger) = self.unchanged(candidate) else { continue };
            ledger.offloaded.iter_mut().for_each(|it| it.time = unix_millis());
            txn = ledger.put_if_unchanged(txn, &candidate.key);
        }
        if !copied.is_empty() {
            _ = self.metadata().commit(txn).await?;
        }
        let (places, candidates): (Vec<_>, Vec<_>) = lacking.into_iter().unzip();
        let outcomes =
            self.upload(&candidates, true).await?.into_iter().zip(&candidates).zip(places);
        let unread = outcomes.filter(|((_, candidate), _)| self.unchanged(candidate).is_some());
        Ok(unread.filter_map(|((outcome, _), place)| Some((place, outcome.err()?))).collect())
    }

    /// The same, but no ledger counts as offloaded that did not before. Gives each as it is in the new
    /// object. Where that is not what its record says, only a hold or a backup keeps the object.
    pub async fn copy(&self, pack: Pack) -> Result<Vec<Result<Ledger>>> {
        self.upload(&pack.candidates, false).await
    }

    async fn upload(
        &self,
        candidates: &[Candidate],
        is_offload: bool,
    ) -> Result<Vec<Result<Ledger>>> {
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let (mut upload, mut parts) = (Upload::begin(self).await?, Vec::new());
        for candidate in candidates {
            parts.push(self.write_part(&mut upload.writer, candidate).await?);
        }
        if parts.iter().any(Result::is_ok) {
            let written = upload.writer.finish().await?;
            self.record(&mut upload, written, candidates, &parts, is_offload).await?;
            upload.forget();
        }
        let copy = |(candidate, part): (&Candidate, Result<Part>)| {
            Ok(candidate.placed(candidate.ledger.clone(), part?, 0))
        };
        Ok(candidates.iter().zip(parts).map(copy).collect())
    }

    /// The inner error is the ledger's own, and leaves the object usable.
    async fn write_part(&self, writer: &mut Writer, candidate: &Candidate) -> Result<Result<Part>> {
        let Candidate { key, ledger, .. } = candidate;
        // Bookies may hold more, which is not part of the ledger.
        let Some(length) = ledger.length() else { return Ok(Err(Error::internal("it is open"))) };
        let (mut open, mut next) = (writer.begin_part(ledger.id), 0);
        while next < length {
            let sources = self.peers().sources(&ledger.ensemble);
            let entries = match self.read_anywhere(&sources, ledger, next..length, None).await {
                Ok(entries) => entries,
                Err(error) => return Ok(Err(error)),
            };
            next += entries.len() as u64;
            writer.add(&mut open, entries).await?;
        }
        Ok(Ok(writer.end_part(open, Listed { key: key.clone(), id: ledger.id, part: None })))
    }

    /// Its record now, if that has the same length, and still names the object that it did or none.
    fn unchanged(&self, Candidate { key, ledger, .. }: &Candidate) -> Option<Ledger> {
        let now = Ledger::at(self.metadata(), key, ledger.id).ok()??;
        ((now.part(), now.length()) == (ledger.part(), ledger.length())).then_some(now)
    }

    /// In one transaction, makes the object live and has the ledgers name it.
    async fn record(
        &self,
        upload: &mut Upload,
        written: ObjectRecord,
        candidates: &[Candidate],
        parts: &[Result<Part>],
        is_offload: bool,
    ) -> Result<()> {
        loop {
            let (mut txn, now) = (Txn::new(), unix_millis());
            let mut record = ObjectRecord { state: State::Live.into(), ..written.clone() };
            for (candidate, part) in candidates.iter().zip(parts) {
                let (Ok(part), Some(ledger)) = (part, self.unchanged(candidate)) else { continue };
                txn = ledger
                    .part()
                    .iter()
                    .fold(txn, |txn, old| records::release(txn, ledger.id, old));
                let ledger = candidate.placed(ledger, *part, if is_offload { now } else { 0 });
                txn = ledger.put_if_unchanged(txn, &candidate.key);
                record.ledgers += 1;
                record.live_bytes += part.size;
            }
            if record.ledgers == 0 {
                record = record.doomed();
            } else if record.ledgers < candidates.len() as u64 {
                record.first_release_time = now;
            }
            match self.metadata().commit(upload.end(txn, &record)).await? {
                Ok(_) => {
                    tracing::debug!(object = %upload.object, record.ledgers, of = candidates.len(), "uploaded");
                    metrics::counter!("geminga_offloaded_bytes_total").increment(record.size);
                    return Ok(());
                }
                Err(conflict) if conflict.key == records::key(upload.object) => {
                    return Err(Error::unavailable(
                        "the upload was given up, as this node seemed dead",
                    ));
                }
                Err(_) => {}
            }
        }
    }
}
