//! What a backup needs to stand still, while it runs. Both keys lapse with its node's session.
//!
//! - While the *hold* stands, bookies keep the ledgers that are deleted, and objects stay too.
//! - While the *cut* stands, which is for a moment, no ledger is trimmed and no client's transaction commits.

use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::{Metadata, Record, SessionId, Txn};
use tokio::time::{Instant, sleep};

use crate::Storage;
use crate::pb::Holder;

const HOLD: &str = "/backup/hold";
const CUT: &str = "/backup/cut";
/// Whoever has waited this long ends the cut, and the backup starts again.
const LONGEST_CUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Versioned for Holder {
    const NAME: &'static str = "backup's hold";
}

/// Gives both up when it is dropped.
pub struct Hold {
    metadata: Metadata,
    session: SessionId,
    pub(super) revision: u64,
}

impl Storage {
    /// Begins a hold and a cut. The local replica then has all that came before.
    pub async fn hold(&self, session: SessionId) -> Result<Hold> {
        let holder = Holder { node: session.node, session: session.version }.to_stored();
        let txn = Txn::new().if_session(session).put(HOLD, holder.clone()).put(CUT, holder);
        // From now on, since the transaction commits even if this is dropped.
        let mut hold = Hold { metadata: self.metadata().clone(), session, revision: 0 };
        hold.revision = self.metadata().commit(txn).await?.map_err(|_| lapsed())?.version;
        Ok(hold)
    }
}

impl Hold {
    /// Fails unless the cut has stood all along.
    pub async fn end_cut(&self) -> Result<()> {
        let outcome =
            self.metadata.commit(Txn::new().if_version(CUT, self.revision).delete(CUT)).await?;
        outcome
            .map(drop)
            .map_err(|_| Error::unavailable(format!("the cut took over {LONGEST_CUT:?}")))
    }

    /// Adds its end, on the condition that it has stood all along.
    pub(super) fn end(&self, txn: Txn) -> Txn {
        txn.if_session(self.session).if_version(HOLD, self.revision).delete(HOLD)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (metadata, session, revision) = (self.metadata.clone(), self.session, self.revision);
        super::super::in_background(async move {
            // Behind the transaction that began it.
            _ = metadata.commit(Txn::new()).await;
            for key in [CUT, HOLD] {
                let is_own = |it: &Record| {
                    holder(it) == Some(session) && [0, it.stat.version].contains(&revision)
                };
                if let Some(record) = metadata.get(key).filter(is_own) {
                    _ = metadata
                        .commit(Txn::new().if_version(key, record.stat.version).delete(key))
                        .await;
                }
            }
        });
    }
}

pub(super) fn lapsed() -> Error {
    Error::unavailable("the node's session expired, and with it the backup's hold")
}

fn holder(record: &Record) -> Option<SessionId> {
    let Holder { node, session } = Holder::from_stored(&record.value).ok()?;
    Some(SessionId { node, version: session })
}

fn stands(metadata: &Metadata, record: &Record) -> bool {
    holder(record).is_some_and(|session| metadata.session_data(session).is_some())
}

/// The revision after which deletions must wait, if a hold stands.
pub fn held_from(metadata: &Metadata) -> Option<u64> {
    metadata.get(HOLD).filter(|it| stands(metadata, it)).map(|it| it.stat.version)
}

/// Adds the condition. After a conflict for which [`is_cut_key`], await [`until_cut_is_over`].
pub fn unless_cutting(txn: Txn) -> Txn {
    txn.if_absent(CUT)
}

pub fn is_cut_key(key: &str) -> bool {
    key == CUT
}

pub async fn until_cut_is_over(metadata: &Metadata) -> Result<()> {
    let (since, Some(cut)) = (Instant::now(), metadata.get(CUT)) else { return Ok(()) };
    tracing::debug!("waiting for a backup's cut");
    while metadata.get(CUT).is_some_and(|it| it.stat.version == cut.stat.version) {
        if since.elapsed() >= LONGEST_CUT || !stands(metadata, &cut) {
            _ = metadata.commit(Txn::new().if_version(CUT, cut.stat.version).delete(CUT)).await?;
        } else {
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}
