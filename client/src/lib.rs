//! The Rust SDK for the Geminga message broker.
//!
//! Producers and consumers follow failovers by themselves. A producer's resends never store a
//! message twice, and a consumer that reconnects goes on where it was.
//!
//! ```no_run
//! use geminga_client::{Client, InitialPosition, Message};
//!
//! # async fn example() -> geminga_client::Result<()> {
//! let client = Client::connect("127.0.0.1:6660").await?;
//!
//! let producer = client.producer("orders").create().await?;
//! producer.send(Message::new("two coffees").with_key("table 4")).await?;
//!
//! let mut consumer = client
//!     .consumer("orders", "kitchen")
//!     .initial_position(InitialPosition::Earliest)
//!     .subscribe()
//!     .await?;
//! let received = consumer.receive().await?;
//! println!("{:?}", received.message.payload);
//! consumer.ack(received.id).await?;
//! # Ok(())
//! # }
//! ```

mod admin;
mod attachment;
mod client;
mod consumer;
mod nodes;
mod producer;

pub use admin::{Admin, ClusterStatus, LedgerInfo, NodeStatus, SegmentInfo, TopicInfo};
pub use client::{Client, ClientBuilder};
pub use consumer::{Consumer, ConsumerBuilder, InitialPosition, PendingAck, Received};
pub use geminga_proto::entry::{Compression, Message};
pub use geminga_proto::{Error, ErrorKind, MessageId, Position, Result};
pub use producer::{PendingReceipt, Producer, ProducerBuilder, Receipt};
