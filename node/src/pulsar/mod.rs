//! The front end for Pulsar's binary protocol.

mod connection;
mod consumer;
mod lookup;
mod outbox;
mod producer;
mod translate;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use crate::broker::Broker;

/// After a failed accept, such as for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, broker: Arc<Broker>) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                let broker = broker.clone();
                tokio::spawn(async move {
                    if let Err(error) = connection::serve(socket, peer, broker).await {
                        tracing::info!(%peer, %error, "closed a Pulsar connection");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a Pulsar connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
