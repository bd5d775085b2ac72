//! Removes what a deleted topic or a pruned segment leaves behind, in steps that any leader can carry on.

use std::time::Duration;

use geminga_proto::Result;
use geminga_raft::Txn;
use geminga_storage::Ledger;

use super::{Catalog, LOGS};

const DOOMED: &str = "/doomed/";
const KEYS_PER_STEP: usize = 500;
const INTERVAL: Duration = Duration::from_secs(1);

/// Adds the note that has every key under `prefix` removed.
pub fn doom(txn: Txn, prefix: &str) -> Txn {
    txn.put(format!("{DOOMED}{prefix}"), [])
}

pub fn is_ledger_key(key: &str) -> bool {
    let parts: Vec<_> = key.splitn(7, '/').collect();
    matches!(parts[..], [tenant, _namespace, "parts", _topic, _segment, log, key_in_log]
        if !tenant.is_empty() && LOGS.contains(&log) && Ledger::has_key(key_in_log))
}

impl Catalog {
    pub async fn reap_deleted_topics(self) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            // Any node could. One is enough.
            if self.0.leader() != Some(self.0.me().member.node) {
                continue;
            }
            for prefix in self.names_under(DOOMED) {
                if let Err(error) = self.reap(&prefix).await {
                    tracing::error!(prefix, %error, "cannot remove a deleted topic's data");
                }
            }
        }
    }

    async fn reap(&self, prefix: &str) -> Result<()> {
        loop {
            let keys = self.0.list_page(prefix, "", KEYS_PER_STEP);
            if keys.is_empty() {
                return self
                    .0
                    .commit(Txn::new().delete(format!("{DOOMED}{prefix}")))
                    .await
                    .map(drop);
            }
            let mut txn = Txn::new();
            for (key, record) in &keys {
                txn = txn.delete(&**key);
                if is_ledger_key(key) {
                    txn = Ledger::discard_with_key(txn, key, record)?;
                }
            }
            _ = self.0.commit(txn).await?;
        }
    }
}
