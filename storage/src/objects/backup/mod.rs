//! Backups: the metadata's rows in an object of their own, and a manifest that names it. The rows'
//! ledgers are in the same objects that tiering uses.
//!
//! ```text
//! metadata   /backup/hold, /backup/cut     see `hold.rs`
//!            /backup/kept/ID               a backup's record
//!            /backup/origin                of a restored cluster
//! store      CLUSTER/backups/ID            the manifest
//!            CLUSTER/pins/ID.CLUSTER       that other cluster still reads the backup's objects
//! ```

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hold;
mod keeping;
mod origin;
mod reading;
mod writing;

use geminga_proto::versioned::Versioned;

pub(crate) use hold::held_from;
pub use hold::{Hold, is_cut_key, unless_cutting, until_cut_is_over};
pub use keeping::{Backup, BackupState};
pub(super) use keeping::{Needs, before_deleting, sweep_manifests, tend};
pub(super) use origin::release_origin;
pub use origin::{first_own_revision, until_founded};
pub use reading::StoredBackup;
pub use writing::{BackupDraft, BackupRows};

use crate::pb;

const MANIFESTS: &str = "backups";
const PINS: &str = "pins";
/// How many names are listed at a time.
const PAGE: usize = 1000;
/// Stands for the ledger's id in the object of the rows.
const ROWS: u64 = 0;
/// The same, for an object's id in the manifest's checksum.
const MANIFEST: super::ObjectId = super::ObjectId(0);

impl Versioned for pb::BackupManifest {
    const NAME: &'static str = "manifest";
}

impl Versioned for pb::BackupRow {
    const NAME: &'static str = "row of a backup";
}
