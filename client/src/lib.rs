//! The Rust SDK for the Geminga message broker.
//!
//! Producers and consumers follow failovers by themselves. A producer's resends never store a
//! message twice, and a consumer that reconnects goes on where it was.
//!
//! ```no_run
//! use geminga_client::{Client, Message, Place};
//!
//! # async fn example() -> geminga_client::Result<()> {
//! let client = Client::connect("127.0.0.1:6660").await?;
//!
//! let producer = client.producer("orders").create().await?;
//! producer.send(Message::new("two coffees").with_key("table 4")).await?;
//!
//! let mut consumer = client
//!     .consumer("orders", "kitchen")
//!     .start_at(Place::Earliest)
//!     .subscribe()
//!     .await?;
//! let received = consumer.receive().await?;
//! println!("{:?}", received.message.payload);
//! consumer.ack(received.id).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Hidden items, and what these types implement of prost and tonic, may change in any release.

pub mod admin;
mod attachment;
mod client;
mod consumer;
mod departures;
mod layout;
mod nodes;
mod oauth2;
mod place;
mod producer;
mod progress;
mod table_view;
mod tls;
mod transaction;

pub use admin::Admin;
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use consumer::{Checkpoint, Consumer, ConsumerBuilder, PendingAck, Received};
#[doc(hidden)]
pub use consumer::{Gauge, Runner};
pub use geminga_proto::entry::{Compression, Message};
pub use geminga_proto::routing::key_slot;
pub use geminga_proto::v1::{AccessMode, SubscriptionType};
pub use geminga_proto::{Error, ErrorKind, MessageId, Position, Result, TransactionId};
pub use oauth2::OAuth2;
pub use place::Place;
pub use producer::{KeyHash, PendingReceipt, Producer, ProducerBuilder, Receipt};
pub use progress::ChunkProgress;
pub use table_view::TableView;
pub use tls::Tls;
pub use transaction::Transaction;

/// Lets users derive `Debug` for what holds a handle, whose insides would tell them nothing.
macro_rules! opaque_debug {
    ($($handle:ident)*) => {$(
        impl std::fmt::Debug for $handle {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($handle)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(Client Consumer ConsumerBuilder OAuth2 PendingAck Producer ProducerBuilder TableView Tls Transaction);
