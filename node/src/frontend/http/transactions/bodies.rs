//! The bodies of Pulsar's routes for transactions.

use std::collections::BTreeMap;

use geminga_proto::Position;
use geminga_proto::v1::TransactionInfo;
use geminga_proto::v1::transaction_info::Acks;
use serde::Serialize;
use utoipa::ToSchema;

use crate::catalog::transactions::Register;
use crate::model::transaction::Status;

/// Nothing has to be recovered before it serves.
const READY: &str = "Ready";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Coordinator {
    pub id: u64,
    pub broker_service_url: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CoordinatorStats {
    state: &'static str,
    /// The highest id of those that are open, or 0.
    least_sig_bits: u64,
    /// Just below the lowest, or 0.
    low_water_mark: u64,
    ongoing_txn_size: u64,
}

impl CoordinatorStats {
    pub fn of(register: &Register) -> Self {
        let ids = || register.open().keys().map(|id| id.get());
        Self {
            state: READY,
            least_sig_bits: ids().next_back().unwrap_or(0),
            low_water_mark: ids().next().map_or(0, |id| id - 1),
            ongoing_txn_size: register.open().len() as u64,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = TransactionMetadata)]
pub struct Metadata {
    pub txn_id: String,
    status: String,
    owner: Option<String>,
    open_timestamp: u64,
    /// As in Pulsar, the timeout in milliseconds.
    timeout_at: u64,
    produced_partitions: BTreeMap<String, InBuffer>,
    acked_partitions: BTreeMap<String, BTreeMap<String, InPendingAck>>,
}

pub fn is_aborted(info: &TransactionInfo) -> bool {
    [Status::Aborted, Status::TimedOut].iter().any(|it| it.as_str_name() == info.status)
}

impl From<TransactionInfo> for Metadata {
    fn from(info: TransactionInfo) -> Self {
        let status =
            if is_aborted(&info) { Status::Aborted.as_str_name() } else { &info.status }.to_owned();
        let (mut produced_partitions, mut acked_partitions) = (BTreeMap::new(), BTreeMap::new());
        for part in info.parts {
            if part.sent_messages > 0 || part.is_announced {
                let sent = InBuffer { start_position: part.start_position, aborted: false };
                produced_partitions.insert(part.topic.clone(), sent);
            }
            if !part.acks.is_empty() {
                acked_partitions.insert(
                    part.topic,
                    part.acks.into_iter().map(|(name, it)| (name, it.into())).collect(),
                );
            }
        }
        Self {
            txn_id: format!("(0,{})", info.id),
            status,
            owner: info.role,
            open_timestamp: info.open_timestamp,
            timeout_at: info.timeout_ms,
            produced_partitions,
            acked_partitions,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InBuffer {
    pub start_position: Option<String>,
    pub aborted: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InPendingAck {
    cumulative_ack_position: Option<String>,
}

impl From<Acks> for InPendingAck {
    fn from(acks: Acks) -> Self {
        Self { cumulative_ack_position: acks.cumulative_position }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BufferStats {
    state: &'static str,
    /// Of the last message that can be read, or `-1:-1`.
    max_read_position: String,
    ongoing_txn_size: u64,
}

impl BufferStats {
    pub fn new(ongoing_txn_size: u64, last: Option<Position>) -> Self {
        let max_read_position = last.map_or("-1:-1".to_owned(), |it| it.to_string());
        Self { state: READY, max_read_position, ongoing_txn_size }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingAckStats {
    state: &'static str,
    ongoing_txn_size: u64,
}

impl PendingAckStats {
    pub fn new(ongoing_txn_size: u64) -> Self {
        Self { state: READY, ongoing_txn_size }
    }
}
