//! Fills an empty data directory from a backup, as the first node of a new cluster.

use std::sync::Arc;

use geminga_proto::{Error, Result};
use geminga_raft::{DataDir, NodeId, blocking};
use geminga_storage::Bookie;
use geminga_storage::backup::StoredBackup;

use crate::auth::open_object_store;
use crate::settings::Settings;

pub struct Restored {
    pub url: String,
    /// When the backup began.
    pub time: u64,
}

/// Without a cluster and an id in `named`, it takes the store's newest. `on_row` is told how many there are.
pub async fn restore(
    settings: Settings,
    node: NodeId,
    named: Option<(String, String)>,
    on_row: impl Fn(u64),
) -> Result<Restored> {
    let (of_store, path) = (settings.object_store.clone(), settings.data_dir.clone());
    let store = blocking(move || open_object_store(&of_store)).await?;
    let (store, address) = store
        .zip(settings.object_store.address)
        .ok_or_else(|| Error::invalid("--from names no store"))?;
    // First, so that no node starts an empty cluster there if the rest fails.
    let (dir, new_cluster) = blocking(move || DataDir::open_to_restore(&path, node)).await?;
    let (cluster, id) = match named {
        Some(named) => named,
        None => match StoredBackup::newest_of_each(&store).await?.as_slice() {
            [] => return Err(Error::not_found(format!("{address} has no backup"))),
            [only] => only.clone(),
            many => {
                let urls =
                    Vec::from_iter(many.iter().map(|(cluster, id)| address.of_backup(cluster, id)))
                        .join("\n  ");
                return Err(Error::invalid(format!(
                    "{address} has backups of several clusters; give --from one of their newest:\n  {urls}"
                )));
            }
        },
    };
    let backup = StoredBackup::open(store, &cluster, &id).await?;
    let seed = backup.to_seed(&new_cluster, || on_row(backup.row_count())).await?;

    let dir = Arc::new(dir);
    // A member of a cluster refuses to start without its stores.
    let _bookie = Bookie::open(dir.clone(), settings.reserve_bytes).await?;
    let (level, revision) = (backup.level(), backup.first_revision_after());
    blocking(move || {
        seed.plant(&dir, new_cluster, level, revision).and_then(|()| dir.finish_restoring())
    })
    .await?;
    Ok(Restored { url: address.of_backup(&cluster, &id), time: backup.time() })
}
