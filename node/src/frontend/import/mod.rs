//! Moving in from a running Pulsar, through its ordinary protocol and its admin API.
//!
//! The Raft leader copies the catalog and decides promotions. Each partition is followed by its owner,
//! which stores its entries as a stream like any peer's.

mod connection;
mod entries;
mod follower;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod leader;
mod look;
mod schemas;
mod start;
mod supervisor;
mod survey;

use std::sync::Arc;

use geminga_proto::v1::{ClusterData, ImportNote};
use geminga_proto::{Error, Result, TopicName, build};

use crate::admin::Admin;
use crate::broker::Broker;
use crate::cluster::remote::{Hosts, Remote, Rest, encoded};

/// How many problems, and how many objections, the import's record keeps.
const MAX_NOTES: usize = 100;
const MAX_NOTE_CHARS: usize = 500;

/// Runs for as long as the node does.
pub async fn run(broker: Arc<Broker>) {
    let admin = Admin::of_node(broker);
    tokio::join!(supervisor::follow_own_partitions(&admin), leader::lead(&admin));
}

pub struct Source {
    data: ClusterData,
    remote: Remote,
    rest: Rest,
    pulsar: Hosts,
}

impl Source {
    async fn new(data: Option<ClusterData>) -> Result<Self> {
        let data = data.unwrap_or_default();
        let remote = Remote::new(&data).await?;
        let pulsar = remote
            .described
            .pulsar
            .clone()
            .filter(|it| it.has_tls || !data.broker_client_tls_enabled);
        let lacking = || {
            Error::invalid(
                "the source needs a brokerServiceUrl or, with TLS, a brokerServiceUrlTls",
            )
        };
        Ok(Self { pulsar: pulsar.ok_or_else(lacking)?, rest: Rest::new(&remote)?, remote, data })
    }
}

/// In the admin API. `root` is `persistent` or `schemas`.
fn path_of(root: &str, topic: &TopicName) -> String {
    let partition = topic.partition().map(|it| format!("-partition-{it}")).unwrap_or_default();
    format!("{root}/{}/{}{partition}", topic.namespace(), encoded(topic.local()))
}

fn note(subject: impl ToString, reason: impl std::fmt::Display) -> ImportNote {
    build!(ImportNote {
        subject: subject.to_string(),
        reason: format!("{:.MAX_NOTE_CHARS$}", reason.to_string())
    })
}
