//! Gathers this node's linearizable reads into rounds, so that many share one call to the leader.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::Quorum;

pub const QUEUE_LENGTH: usize = 4096;

/// A round answers only those who asked before it began.
pub async fn run(quorum: Arc<dyn Quorum>, mut queue: mpsc::Receiver<oneshot::Sender<()>>) {
    let mut readers = Vec::new();
    while queue.recv_many(&mut readers, QUEUE_LENGTH).await > 0 {
        quorum.catch_up().await;
        readers.drain(..).for_each(|reader| _ = reader.send(()));
    }
}
