//! The front end for Pulsar's binary protocol.

mod acks;
mod attach_producer;
mod client;
mod connection;
mod consumer;
mod fields;
mod handshake;
mod holders;
mod input;
mod lookup;
mod outbox;
mod producer;
mod receipts;
mod renewal;
mod scalable;
mod source;
mod stale_sends;
mod subscribe;
mod transactions;
mod translate;
mod watcher;

use std::sync::Arc;

use futures::stream::{StreamExt, select_all};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::broker::Broker;
use crate::frontend::listen::{Accepted, Certificates, FailedHandshakes};

/// Serves all of the node's ports, since a subscription's holder may have come by another than its
/// successor. `certificates` are for relaying, if this node has TLS.
pub async fn serve(
    listeners: Vec<mpsc::Receiver<Accepted>>,
    broker: Arc<Broker>,
    certificates: Option<Arc<Certificates>>,
) {
    let holders = Arc::<holders::Holders>::default();
    let failures = FailedHandshakes::default();
    let mut sockets = select_all(listeners.into_iter().map(ReceiverStream::new));
    while let Some(mut socket) = sockets.next().await {
        let (peer, broker, holders) = (socket.remote.address, broker.clone(), holders.clone());
        let to_owners = certificates.as_ref().map(|it| it.current().to_pulsar.clone());
        let failures = failures.clone();
        tokio::spawn(async move {
            let greeted = match handshake::greet(&mut socket, &broker).await {
                Ok(Some(greeted)) => greeted,
                Ok(None) => return,
                Err(error) => return failures.report(peer, error),
            };
            if let Err(error) = handshake::serve(socket, greeted, broker, holders, to_owners).await
            {
                tracing::info!(%peer, %error, "closed a Pulsar connection");
            }
        });
    }
}
