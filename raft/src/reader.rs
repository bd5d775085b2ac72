//! Gathers this node's linearizable reads into rounds, so that many share one call to the leader.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::consensus::Consensus;

pub const QUEUE_LENGTH: usize = 4096;

/// A round answers only those who asked before it began.
pub async fn run(consensus: Arc<Consensus>, mut queue: mpsc::Receiver<oneshot::Sender<()>>) {
    let mut readers = Vec::new();
    while queue.recv_many(&mut readers, QUEUE_LENGTH).await > 0 {
        consensus.catch_up().await;
        readers.drain(..).for_each(|reader| _ = reader.send(()));
    }
}
