//! Listing, showing and aborting transactions.

use std::collections::BTreeMap;

use futures::{FutureExt, StreamExt, TryStreamExt};
use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::transaction_info::Part;
use geminga_proto::v1::{
    Empty, ListTransactionsRequest, TransactionInfo, TransactionList, TransactionRequest,
};
use geminga_proto::{Error, ErrorKind, Result, TransactionId, build};
use geminga_raft::FeatureLevel;

use super::{Admin, done};
use crate::broker::Need;
use crate::catalog::transactions::Open;
use crate::catalog::with_quorum;
use crate::cluster::forwarded;
use crate::model::Topic;
use crate::model::keys::Key;
use crate::model::records;
use crate::model::transaction::Status;
use crate::quota::Payer;
use crate::runtime::{Inspection, Owner, PATIENCE, SegmentHandle, all, on_owners};

const DEFAULT_LIMIT: u32 = 100;
pub const MAX_LISTED_TRANSACTIONS: u32 = 1000;
const LOOKS_AT_ONCE: usize = 256;

impl Admin {
    pub async fn list_transactions(
        &self,
        request: ListTransactionsRequest,
    ) -> Result<TransactionList> {
        if request.limit > MAX_LISTED_TRANSACTIONS {
            return Err(Error::invalid(format!(
                "the limit may be at most {MAX_LISTED_TRANSACTIONS}"
            )));
        }
        if !request.topic.is_empty() {
            return self.list_on_topic(request).await;
        }
        self.caller.check_expiry()?;
        self.catalog().catch_up().await?;
        let admin = self.clone();
        let sees_all = self.broker.meets(&self.caller, &Need::SuperUser);
        let list = move || {
            Ok(admin.oldest(
                &request,
                |_, open| sees_all || open.role == admin.caller.role,
                |_| Vec::new(),
            ))
        };
        self.broker.workers.run(&Payer::operators("transactions"), 0, list).await
    }

    /// Of those that the request and `is_chosen` select. It goes through all that are open.
    fn oldest(
        &self,
        request: &ListTransactionsRequest,
        is_chosen: impl Fn(TransactionId, &Open) -> bool,
        parts: impl Fn(TransactionId) -> Vec<Part>,
    ) -> TransactionList {
        let now = self.broker.clock.now().wall;
        let is_old = |open: &Open| now.saturating_sub(open.opened_at) >= request.min_age_ms;
        let register = self.catalog().transactions.register();
        let mut chosen = Vec::from_iter(
            register.open().iter().filter(|(id, it)| is_old(it) && is_chosen(**id, it)),
        );
        let total = chosen.len() as u64;
        chosen.sort_unstable_by_key(|(id, open)| (open.opened_at, **id));
        let describe = |(&id, open): (&TransactionId, &Open)| {
            build!(TransactionInfo {
                id: id.to_string(),
                status: Status::Open.as_str_name().to_owned(),
                role: open.role.as_deref().map(str::to_owned),
                open_timestamp: open.opened_at,
                timeout_ms: open.timeout_ms,
                parts: parts(id),
            })
        };
        build!(TransactionList {
            transactions: chosen.into_iter().take(limit_of(request)).map(describe).collect(),
            total
        })
    }

    async fn list_on_topic(&self, request: ListTransactionsRequest) -> Result<TransactionList> {
        let topic = self.administered_topic(&request.topic).await?;
        if !self.broker.metadata.has_level(FeatureLevel::V2) {
            return Ok(TransactionList::default());
        }
        self.owners()
            .across_prunes(topic, |topic| self.list_on_segments(topic, request.clone()))
            .await
    }

    async fn list_on_segments(
        &self,
        topic: Topic,
        request: ListTransactionsRequest,
    ) -> Result<TransactionList> {
        let each = on_owners!(
            self.owners(),
            list_transactions(request),
            topic.segments(),
            PATIENCE,
            |segment: Inspection| {
                let parts = BTreeMap::from_iter(segment.parts_in_transactions().await?);
                Ok(self.oldest(
                    request,
                    |id, _| parts.contains_key(&id),
                    |id| vec![parts[&id].clone()],
                ))
            }
        );
        let mut merged = BTreeMap::<_, TransactionInfo>::new();
        let mut most = 0;
        for list in all(each)? {
            most = list.total.max(most);
            for mut info in list.transactions {
                let parts = std::mem::take(&mut info.parts);
                merged
                    .entry((info.open_timestamp, info.id.parse::<TransactionId>()?))
                    .or_insert(info)
                    .parts
                    .extend(parts);
            }
        }
        let total = most.max(merged.len() as u64);
        Ok(build!(TransactionList {
            transactions: merged.into_values().take(limit_of(&request)).collect(),
            total
        }))
    }

    /// When forwarded, it gives this node's parts.
    pub async fn get_transaction(&self, request: TransactionRequest) -> Result<TransactionInfo> {
        let id = TransactionId::try_from(request.transaction)?;
        let catalog = self.current_catalog().await?;
        let standing = with_quorum(self.broker.overseen_transaction(&self.caller, id))
            .await
            .map_err(missing_if_unknown)?;
        let record = catalog.read::<records::Transaction>(&Key::Transaction(id).to_string())?;
        let (open_timestamp, timeout_ms) =
            record.map(|(it, stat)| (stat.ctime, it.timeout_ms)).unwrap_or_default();
        let ask = |node: Option<AdminClient<Channel>>| async move {
            let Some(mut node) = node else { return self.own_parts(id).await };
            Ok(node.get_transaction(forwarded(request)).await?.into_inner().parts)
        };
        let (shares, is_whole) = match (standing.is_open(), self.is_forwarded) {
            (false, _) => (Vec::new(), true),
            (true, true) => (vec![self.own_parts(id).await?], true),
            (true, false) => self.ask_every_node(ask).await,
        };
        Ok(build!(TransactionInfo {
            id: id.to_string(),
            status: standing.status.as_str_name().to_owned(),
            role: standing.role.as_deref().map(str::to_owned),
            open_timestamp,
            timeout_ms,
            parts: by_topic(shares.into_iter().flatten()),
            is_partial: !is_whole,
        }))
    }

    /// What it has done in the segments that are loaded here, and what it has announced here.
    async fn own_parts(&self, id: TransactionId) -> Result<Vec<Part>> {
        let broker = self.broker.clone();
        let payer = Payer::operators("transactions");
        let _turn = self.broker.workers.begin_scan(&payer).await;
        let find = move || {
            Ok(Vec::from_iter(
                broker.loaded_segments().filter(|it| broker.catalog.is_participant(&it.key)),
            ))
        };
        let segments = futures::stream::iter(self.broker.workers.run(&payer, 0, find).await?);
        let look = |segment: SegmentHandle| async move { segment.part_in(id).await };
        let parts: Vec<_> =
            segments.map(look).buffer_unordered(LOOKS_AT_ONCE).try_collect().await?;
        let register = self.catalog().transactions.register();
        let announced = register.open().get(&id).into_iter().flat_map(|it| it.announced.clone());
        let announced = announced.map(|(topic, subscription)| {
            build!(Part {
                topic,
                is_announced: subscription.is_none(),
                acks: subscription.into_iter().map(|name| (name, Default::default())).collect()
            })
        });
        Ok(parts.into_iter().flatten().chain(announced).collect())
    }

    pub async fn abort_transaction(&self, request: TransactionRequest) -> Result<Empty> {
        done(self.broker.abort_transaction(&self.caller, request.transaction.try_into()?))
            .await
            .map_err(missing_if_unknown)
    }
}

fn limit_of(request: &ListTransactionsRequest) -> usize {
    (if request.limit == 0 { DEFAULT_LIMIT } else { request.limit }) as usize
}

fn missing_if_unknown(error: Error) -> Error {
    if error.kind() == ErrorKind::OutcomeUnknown {
        Error::not_found(error.to_string())
    } else {
        error
    }
}

/// Joins what was announced of a topic to what was done there.
fn by_topic(parts: impl Iterator<Item = Part>) -> Vec<Part> {
    let mut merged = BTreeMap::<String, Part>::new();
    for part in parts {
        let whole = merged.entry(part.topic.clone()).or_insert(build!(Part { topic: part.topic }));
        whole.sent_messages += part.sent_messages;
        whole.is_announced |= part.is_announced;
        whole.start_position = whole.start_position.take().or(part.start_position);
        for (name, acks) in part.acks {
            let known = whole.acks.entry(name).or_default();
            if acks.entries > 0 {
                *known = acks;
            }
        }
    }
    merged.into_values().collect()
}
