//! Ranks subscriptions by how far they are behind. Owners give their loaded segments' backlogs, and the
//! summaries those of the closed ones.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use geminga_proto::transport::{Channel, FRAME_TARGET_BYTES};
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::ranking::Row;
use geminga_proto::v1::{RankSubscriptionsRequest, Ranking, TopicStats};
use geminga_proto::{Error, Namespace, Result, build};
use geminga_raft::FeatureLevel;
use prost::Message;

use super::Admin;
use crate::broker::Need;
use crate::cluster::forwarded;
use crate::model::Topic;
use crate::model::time::age_in_seconds;
use crate::quota::Payer;
use crate::runtime::SegmentHandle;

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;
/// More than are shown, since a subscription's other partitions may raise it.
const ROWS_KEPT: usize = 5 * MAX_LIMIT;
/// About the most that a row takes.
const ROW_BYTES: usize = 1024;

/// Adds up each subscription's parts, and keeps those that are furthest behind.
struct Tally {
    by_backlog: bool,
    rows: HashMap<(String, String), Row>,
}

impl Tally {
    fn new(by_backlog: bool) -> Self {
        Self { by_backlog, rows: HashMap::new() }
    }

    fn add(&mut self, part: Row) {
        match self.rows.entry((part.topic.clone(), part.subscription.clone())) {
            Entry::Vacant(place) => _ = place.insert(part),
            Entry::Occupied(known) => {
                let row = known.into_mut();
                let is_older = part.backlog_age_seconds > row.backlog_age_seconds;
                if part.lag_cause.is_some() && (is_older || row.lag_cause.is_none()) {
                    row.lag_cause = part.lag_cause;
                }
                row.msg_backlog += part.msg_backlog;
                row.backlog_age_seconds = row.backlog_age_seconds.max(part.backlog_age_seconds);
            }
        }
        if self.rows.len() > 2 * ROWS_KEPT {
            self.take(ROWS_KEPT).into_iter().for_each(|row| self.add(row));
        }
    }

    /// The first `count`, in order. The rest are dropped.
    fn take(&mut self, count: usize) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.rows.drain());
        let lag = |row: &Row| match self.by_backlog {
            true => Reverse((row.msg_backlog, row.backlog_age_seconds)),
            false => Reverse((row.backlog_age_seconds, row.msg_backlog)),
        };
        rows.sort_unstable_by(|(a_name, a), (b_name, b)| (lag(a), a_name).cmp(&(lag(b), b_name)));
        rows.into_iter().take(count).map(|(_, row)| row).collect()
    }
}

fn payer_for(namespace: Option<&Namespace>) -> Payer {
    namespace.map_or_else(|| Payer::operators("ranking"), Payer::from)
}

impl Admin {
    /// When forwarded, it ranks what is loaded here.
    pub async fn rank_subscriptions(&self, request: RankSubscriptionsRequest) -> Result<Ranking> {
        let namespace = Some(&request.namespace).filter(|it| !it.is_empty());
        let namespace: Option<Namespace> = namespace.map(|it| it.parse()).transpose()?;
        self.require(namespace.clone().map_or(Need::SuperUser, Need::List)).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "ranking subscriptions")?;
        let limit = match request.limit as usize {
            0 => DEFAULT_LIMIT,
            limit @ ..=MAX_LIMIT => limit,
            _ => return Err(Error::invalid(format!("a ranking has at most {MAX_LIMIT} rows"))),
        };
        let catalog = self.current_catalog().await?;
        namespace.iter().try_for_each(|it| catalog.namespace_stat(it).map(drop))?;
        if self.is_forwarded {
            return self.rank_loaded(namespace, request.by_backlog).await;
        }

        let (asked, within) = (&request, &namespace);
        let ask = |node: Option<AdminClient<Channel>>| async move {
            match node {
                Some(mut node) => {
                    Ok(node.rank_subscriptions(forwarded(asked.clone())).await?.into_inner())
                }
                None => self.rank_loaded(within.clone(), asked.by_backlog).await,
            }
        };
        let (shares, is_whole) = self.ask_every_node(ask).await;
        let mut is_partial = !is_whole || shares.iter().any(|it| it.is_partial);
        let broker = self.broker.clone();
        let payer = payer_for(namespace.as_ref());
        let rank = move || {
            let mut tally = Tally::new(request.by_backlog);
            let now = broker.clock.now().wall;
            shares.into_iter().flat_map(|it| it.subscriptions).for_each(|row| tally.add(row));
            for topic in broker.topics_in(namespace) {
                is_partial = is_partial || broker.has_unmeasured(&topic);
                broker.closed_backlogs(&topic, |subscription, backlog, cause| {
                    tally.add(build!(Row {
                        topic: topic.name.to_string(),
                        subscription: subscription.to_owned(),
                        msg_backlog: backlog.messages,
                        backlog_age_seconds: age_in_seconds(backlog.since.unwrap_or(now), now),
                        lag_cause: Some(cause.name().to_owned()),
                    }));
                });
            }
            Ok(build!(Ranking { subscriptions: tally.take(limit), is_partial }))
        };
        self.broker.workers.run(&payer, 2 * ROWS_KEPT * ROW_BYTES, rank).await
    }

    async fn rank_loaded(&self, namespace: Option<Namespace>, by_backlog: bool) -> Result<Ranking> {
        let payer = payer_for(namespace.as_ref());
        let mut tally = Tally::new(by_backlog);
        let name = move |topic: &Topic, _: &SegmentHandle| {
            let is_within = namespace.as_ref().is_none_or(|it| it == topic.name.namespace());
            is_within.then(|| topic.name.to_string())
        };
        let take = |topic: String, stats: TopicStats| {
            for (subscription, it) in stats.subscriptions {
                if it.is_durable && it.msg_backlog > 0 {
                    tally.add(build!(Row {
                        topic: topic.clone(),
                        subscription,
                        msg_backlog: it.msg_backlog,
                        backlog_age_seconds: it.backlog_age_seconds,
                        lag_cause: it.lag_cause,
                    }));
                }
            }
        };
        let is_whole = self.report_loaded(&payer, name, take).await?;
        let mut subscriptions = tally.take(ROWS_KEPT);
        // The answer may go to another node, and must fit in a frame.
        let mut bytes = 0;
        subscriptions.retain(|row| {
            bytes += row.encoded_len();
            bytes <= FRAME_TARGET_BYTES
        });
        Ok(build!(Ranking { subscriptions, is_partial: !is_whole }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_added_up_and_a_crowd_of_small_backlogs_pushes_out_none_that_is_larger() {
        let row = |name: &str, msg_backlog, backlog_age_seconds, cause: Option<&str>| {
            let (subscription, lag_cause) = (name.to_owned(), cause.map(str::to_owned));
            build!(Row { subscription, msg_backlog, backlog_age_seconds, lag_cause })
        };
        for (by_backlog, order) in [(false, [0, 1]), (true, [1, 0])] {
            let mut tally = Tally::new(by_backlog);
            tally.add(row("old", 2, 90, None));
            tally.add(row("large", 50, 5, Some("younger")));
            tally.add(row("old", 3, 10, Some("only")));
            (0..5 * ROWS_KEPT).for_each(|it| tally.add(row(&it.to_string(), 1, 1, None)));
            tally.add(row("large", 50, 6, Some("older")));
            assert!(tally.rows.len() <= 2 * ROWS_KEPT);
            let sums = [row("old", 5, 90, Some("only")), row("large", 100, 6, Some("older"))];
            assert_eq!(tally.take(2), order.map(|it| sums[it].clone()));
        }
    }
}
