//! The front end for Pulsar's binary protocol.

mod connection;
mod consumer;
mod handshake;
mod input;
mod lookup;
mod outbox;
mod producer;
mod translate;

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::broker::Broker;
use crate::frontend::listen::{Accepted, Certificates};

/// `certificates` are for relaying, if this node has TLS.
pub async fn serve(
    mut listener: mpsc::Receiver<Accepted>,
    broker: Arc<Broker>,
    certificates: Option<Arc<Certificates>>,
) {
    while let Some(socket) = listener.recv().await {
        let (peer, broker) = (socket.remote.address, broker.clone());
        let to_owners = certificates.as_ref().map(|it| it.current().to_pulsar.clone());
        tokio::spawn(async move {
            if let Err(error) = handshake::serve(socket, broker, to_owners).await {
                tracing::info!(%peer, %error, "closed a Pulsar connection");
            }
        });
    }
}
