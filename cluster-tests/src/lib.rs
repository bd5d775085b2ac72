//! A harness that starts, kills, pauses and restarts real `geminga` processes on loopback.

mod access;
mod authority;
mod backups;
mod bare;
pub mod chaos;
mod cluster;
mod costs;
mod crowd;
mod disk;
mod http;
mod knobs;
mod membership;
mod network;
pub mod peers;
mod process;
pub mod programs;
mod proxy;
mod s3;
pub mod secrets;
mod site;
mod small_disk;
mod store;
mod tap;
mod websocket;
mod workload;

use std::time::Duration;

pub use access::connector_trusting;
pub use authority::Authority;
pub use bare::Bare;
pub use cluster::{Cluster, ClusterBuilder, NodeId};
pub use costs::{KeyCrowd, ScatteredBacklog, read_for_each_delayed};
pub use crowd::{Crowd, Outcome, heavy};
pub use disk::{bytes_under, files_under, flip_a_bit, used_size};
pub use knobs::{Knob, Knobs};
pub use network::Network;
pub use process::Process;
pub use proxy::Proxy;
pub use s3::{Gate, S3, Weather};
pub use site::Site;
pub use small_disk::SmallDisk;
pub use store::Records;
pub use tap::{GrpcTap, PulsarTap, Stall, Trap};
pub use websocket::{Ending, WebSocket};
pub use workload::{
    assert_stored_once, drain, read_to_end, send_numbered, subscribe, until_trimmed,
};

/// Far beyond any expected wait. It only turns a hang into a failure that names it.
const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` finds something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    in_time(what, async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

pub async fn in_time<T>(what: &str, work: impl IntoFuture<Output = T>) -> T {
    (tokio::time::timeout(PATIENCE, work).await)
        .unwrap_or_else(|_| panic!("gave up waiting for: {what}"))
}
