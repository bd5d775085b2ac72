//! Searching and sorting topics. A closed segment's figures are in its summary, and a loaded one's
//! are asked of its owner.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::found_topics::Found;
use geminga_proto::v1::search_topics_request::Order;
use geminga_proto::v1::{FoundTopics, SearchTopicsRequest, TopicStats};
use geminga_proto::{Error, Namespace, Result, TopicName, build};

use super::Admin;
use crate::broker::{Broker, Need};
use crate::catalog::or_report;
use crate::cluster::forwarded;
use crate::model::{SegmentKey, Topic};
use crate::quota::Payer;
use crate::runtime::SegmentHandle;

const JOB: &str = "search";
const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;
/// About the most that a ranked name takes.
const NAME_BYTES: usize = 1024;

/// The loaded segments' figures, by name.
type Reports = HashMap<String, Found>;

#[derive(Clone)]
struct Filter {
    namespace: Option<Namespace>,
    text: String,
    names: HashSet<TopicName>,
}

impl Filter {
    fn of(request: &SearchTopicsRequest) -> Result<Self> {
        if request.names.len().max(request.limit as usize) > MAX_LIMIT {
            return Err(Error::invalid(format!(
                "a search names or returns at most {MAX_LIMIT} topics"
            )));
        }
        let namespace = Some(&request.namespace).filter(|it| !it.is_empty());
        Ok(Self {
            namespace: namespace.map(|it| it.parse()).transpose()?,
            // A whole name may have been pasted.
            text: request.text.rsplit("://").next().unwrap_or_default().to_lowercase(),
            names: request.names.iter().map(|it| it.parse()).collect::<Result<_>>()?,
        })
    }

    fn payer(&self) -> Payer {
        self.namespace.as_ref().map_or_else(|| Payer::operators("search"), Payer::from)
    }

    fn admits(&self, name: &TopicName) -> bool {
        let path = || format!("{}/{}", name.namespace(), name.local()).to_lowercase();
        self.namespace.as_ref().is_none_or(|it| it == name.namespace())
            && (self.text.is_empty() || path().contains(&self.text))
            && (self.names.is_empty() || self.names.contains(name))
    }
}

impl Admin {
    /// When forwarded, it lists singly the matching segments that are loaded here.
    pub async fn search_topics(&self, request: SearchTopicsRequest) -> Result<FoundTopics> {
        let filter = Filter::of(&request)?;
        self.require(filter.namespace.clone().map_or(Need::SuperUser, Need::List)).await?;
        let order = Order::try_from(request.order)
            .map_err(|_| Error::unsupported("that order is not supported"))?;
        self.broker.catalog.catch_up().await?;
        if self.is_forwarded {
            return Ok(build!(FoundTopics { topics: self.find_loaded(filter).await? }));
        }

        // To sort by a figure takes that of every topic. Otherwise owners are asked only about the page.
        let needs_all = !matches!(order, Order::Name | Order::CreationTime | Order::Loaded);
        let mut reports =
            Arc::new(if needs_all { self.ask_all(&request).await? } else { Reports::new() });
        let workers = &self.broker.workers;
        let payer = filter.payer();
        let (broker, known) = (self.broker.clone(), reports.clone());
        let descending = request.descending;
        let limit = if request.limit == 0 { DEFAULT_LIMIT } else { request.limit as usize };
        let offset = request.offset as usize;
        let wanted = offset.saturating_add(limit);
        let find_page = move || -> Result<_> {
            let (total, ranked) = rank(&broker, &filter, order, descending, &known, wanted)?;
            let page = ranked.iter().skip(offset);
            let page = page.filter_map(|name| broker.catalog.cached(name).transpose());
            let page: Vec<_> = page.collect::<Result<_>>()?;
            let has_owner = |key: SegmentKey| broker.metadata.get(&key.owner_key()).is_some();
            let owned = page.iter().filter(|it| it.segments().into_iter().any(has_owner));
            let names = Vec::from_iter(owned.map(|it| it.name.to_string()));
            Ok((total, page, names))
        };
        // It holds up to twice as many names as it wants, or else that of every topic.
        let bytes =
            wanted.saturating_mul(2 * NAME_BYTES).min(self.broker.metadata.size().unpacked / 4);
        let (total, page, names) = workers.run(&payer, bytes, find_page).await?;

        if !needs_all && !names.is_empty() {
            reports = Arc::new(self.ask_all(&SearchTopicsRequest { names, ..request }).await?);
        }
        let broker = self.broker.clone();
        let describe_page =
            move || Ok(page.iter().map(|it| describe(&broker, it, &reports)).collect());
        let topics = workers.run(&payer, 0, describe_page).await?;
        Ok(build!(FoundTopics { topics, total }))
    }

    async fn ask_all(&self, request: &SearchTopicsRequest) -> Result<Reports> {
        let filter = &Filter::of(request)?;
        let ask = |node: Option<AdminClient<Channel>>| async move {
            match node {
                Some(mut node) => {
                    Ok(node.search_topics(forwarded(request.clone())).await?.into_inner().topics)
                }
                None => self.find_loaded(filter.clone()).await,
            }
        };
        let (answers, _) = self.ask_every_node(ask).await;
        Ok(answers.into_iter().flatten().map(|it| (it.name.clone(), it)).collect())
    }

    async fn find_loaded(&self, filter: Filter) -> Result<Vec<Found>> {
        let payer = filter.payer();
        let mut found = Vec::new();
        let name = move |topic: &Topic, segment: &SegmentHandle| {
            filter.admits(&topic.name).then(|| topic.segment_key(segment.key.id).name().to_string())
        };
        let take = |name, stats: TopicStats| {
            found.push(build!(Found {
                name,
                last_publish_time: Some(stats.last_publish_time_stamp),
                backlog: Some(stats.subscriptions.values().map(|it| it.msg_backlog).sum()),
                storage_size: Some(stats.storage_size),
            }));
        };
        self.report_loaded(&payer, name, take).await?;
        Ok(found)
    }
}

/// How many topics match, and the names of the first that are `wanted`, in order.
fn rank(
    broker: &Broker,
    filter: &Filter,
    order: Order,
    descending: bool,
    reports: &Reports,
    wanted: usize,
) -> Result<(u64, Vec<TopicName>)> {
    let key = |topic: &Topic| match order {
        Order::Name => None,
        Order::CreationTime => Some(topic.stat.ctime),
        Order::LastPublishTime => describe(broker, topic, reports).last_publish_time,
        Order::Backlog => describe(broker, topic, reports).backlog,
        Order::StorageSize => describe(broker, topic, reports).storage_size,
        Order::Loaded => Some(describe(broker, topic, reports).loaded.into()),
    };
    let catalog = &broker.catalog;
    let namespaces = match &filter.namespace {
        Some(only) => catalog.namespace_stat(only).map(|_| vec![only.clone()])?,
        None => catalog.all_namespaces(JOB).collect(),
    };
    let topics = namespaces.iter().flat_map(|namespace| catalog.cached_topics(JOB, namespace, ""));
    let compare = |(a_key, a): &(Option<u64>, TopicName), (b_key, b): &(Option<u64>, TopicName)| {
        let order = (a_key, a.namespace(), a.local()).cmp(&(b_key, b.namespace(), b.local()));
        let order = order.then_with(|| a.to_string().cmp(&b.to_string()));
        if descending { order.reverse() } else { order }
    };
    let mut total = 0;
    let mut found = Vec::new();
    for topic in topics.filter(|it| filter.admits(&it.name)) {
        total += 1;
        found.push((key(&topic), topic.name));
        if found.len() / 2 > wanted {
            found.select_nth_unstable_by(wanted, compare);
            found.truncate(wanted);
        }
    }
    found.sort_by(compare);
    Ok((total, found.into_iter().take(wanted).map(|(_, name)| name).collect()))
}

fn describe(broker: &Broker, topic: &Topic, reports: &Reports) -> Found {
    let mut total = build!(Found {
        name: topic.name.to_string(),
        partitions: topic.partitions(),
        creation_time: topic.stat.ctime,
        last_publish_time: Some(topic.record.pruned_publish_time),
        backlog: Some(0),
        storage_size: Some(0),
    });
    for key in topic.segments() {
        let part = match broker.metadata.get(&key.owner_key()) {
            None => or_report(JOB, &key.summary_key(), describe_closed(broker, &key))
                .unwrap_or_default(),
            Some(_) => {
                let owner = or_report(JOB, &key.owner_key(), broker.ownership.owner(&key));
                total.loaded |= owner.flatten().is_some();
                reports.get(&key.name().to_string()).cloned().unwrap_or_default()
            }
        };
        total.last_publish_time =
            total.last_publish_time.zip(part.last_publish_time).map(|(a, b)| a.max(b));
        total.backlog = total.backlog.zip(part.backlog).map(|(a, b)| a + b);
        total.storage_size = total.storage_size.zip(part.storage_size).map(|(a, b)| a + b);
    }
    total
}

fn describe_closed(broker: &Broker, key: &SegmentKey) -> Result<Found> {
    let (summary, _) = broker.catalog.summary(key)?;
    let Some(measures) = &summary.measures else { return Ok(Found::default()) };
    // Backlogs are not saved for very many subscriptions.
    let has_backlogs = measures.backlog_size == 0 || !measures.backlogs.is_empty();
    Ok(build!(Found {
        last_publish_time: Some(summary.last_publish.unwrap_or_default().time),
        backlog: has_backlogs.then(|| summary.backlog()),
        storage_size: Some(measures.storage_size),
    }))
}
