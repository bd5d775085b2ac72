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
use tokio_rustls::TlsConnector;

use crate::broker::Broker;
use crate::listen::Accepted;

/// `to_owners` is for relaying, if this node has TLS.
pub async fn serve(
    mut listener: mpsc::Receiver<Accepted>,
    broker: Arc<Broker>,
    to_owners: Option<TlsConnector>,
) {
    while let Some(socket) = listener.recv().await {
        let (peer, broker, to_owners) = (socket.remote.address, broker.clone(), to_owners.clone());
        tokio::spawn(async move {
            if let Err(error) = handshake::serve(socket, broker, to_owners).await {
                tracing::info!(%peer, %error, "closed a Pulsar connection");
            }
        });
    }
}
