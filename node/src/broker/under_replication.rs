//! Keeps the gauge of under-replicated ledgers. Counting them can take a walk of all the metadata, so a
//! scrape that cannot wait for it shows the last count.

use std::sync::Arc;
use std::time::Duration;

use geminga_storage::Storage;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(3);
/// A count that took longer than that is followed by a pause this many times as long.
const REST_FACTOR: u32 = 4;

#[derive(Default)]
pub struct UnderReplication {
    turn: Arc<Mutex<()>>,
}

impl UnderReplication {
    pub async fn record(&self, storage: &Storage) {
        let count = async {
            let (turn, storage) = (self.turn.clone().lock_owned().await, storage.clone());
            let (counted, is_counted) = oneshot::channel();
            tokio::spawn(async move {
                let started = Instant::now();
                if let Ok(count) = storage.under_replicated_on_record().await {
                    let count = count + storage.under_replicated_here();
                    metrics::gauge!("geminga_under_replicated_ledgers").set(count as f64);
                }
                _ = counted.send(());
                if started.elapsed() > PATIENCE {
                    sleep(started.elapsed() * REST_FACTOR).await;
                }
                drop(turn);
            });
            is_counted.await
        };
        _ = timeout(PATIENCE, count).await;
    }
}
