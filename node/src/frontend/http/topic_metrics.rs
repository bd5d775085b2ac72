//! The series of namespaces, topics, subscriptions and consumers, under Pulsar's names where it has them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_proto::TopicName;
use geminga_proto::v1::TopicStats;
use geminga_proto::v1::topic_stats::{Consumer, Replicator, Subscription};

use super::exposition::{OPEN_ON_TOPIC, escape, family};
use crate::broker::Broker;
use crate::quota::{Account, Charge, Payer};
use crate::runtime::{Report, SegmentHandle};
use crate::segment::{Activity, LATENCY_BUCKETS, SIZE_BUCKETS};
use crate::settings::Settings;

const REPORTS_AT_ONCE: usize = 256;
/// Topics that have not answered by then are left out. Prometheus gives up after ten seconds.
const SCRAPE_TIME: Duration = Duration::from_secs(5);

/// A name, its help, and how to get its value.
type Series<T> = (&'static str, &'static str, fn(&T) -> f64);

const TOPIC_SERIES: &[Series<TopicStats>] = &[
    ("pulsar_producers_count", "Attached producers.", |it| it.publishers.len() as f64),
    ("pulsar_consumers_count", "Attached consumers.", |it| sum(it, |it| it.consumers.len() as u64)),
    ("pulsar_subscriptions_count", "Subscriptions.", |it| it.subscriptions.len() as f64),
    ("pulsar_rate_in", "Messages in, per second.", |it| it.msg_rate_in),
    ("pulsar_rate_out", "Messages out, per second.", |it| it.msg_rate_out),
    ("pulsar_throughput_in", "Bytes in, per second.", |it| it.msg_throughput_in),
    ("pulsar_throughput_out", "Bytes out, per second.", |it| it.msg_throughput_out),
    ("pulsar_in_messages_total", "Messages in, since the load.", |it| it.msg_in_counter as f64),
    ("pulsar_in_bytes_total", "Bytes in, since the load.", |it| it.bytes_in_counter as f64),
    ("pulsar_publish_rate_limit_times", "Waits for the publish rate, since the load.", |it| {
        it.publish_rate_limited_times as f64
    }),
    ("pulsar_storage_size", "Bytes of one copy.", |it| it.storage_size as f64),
    ("pulsar_storage_offloaded_size", "Those of them that are in the object store.", |it| {
        it.offloaded_storage_size as f64
    }),
    ("pulsar_storage_backlog_size", "Bytes from the oldest unacked message on.", |it| {
        it.backlog_size as f64
    }),
    ("pulsar_msg_backlog", "Unacked messages of all subscriptions.", |it| {
        sum(it, |it| it.msg_backlog)
    }),
    ("pulsar_storage_backlog_age_seconds", "Since the oldest unacked message was stored.", |it| {
        it.oldest_backlog_message_age_seconds.max(0) as f64
    }),
    ("pulsar_storage_backlog_quota_limit", "The backlog's limit in bytes, or -1.", |it| {
        it.backlog_quota_limit_size as f64
    }),
    (OPEN_ON_TOPIC, "Open transactions that have sent or acked.", |it| it.ongoing_txn_count as f64),
    ("pulsar_txn_tb_committed_total", "Those committed since the load.", |it| {
        it.committed_txn_count as f64
    }),
    ("pulsar_txn_tb_aborted_total", "Those aborted since the load.", |it| {
        it.aborted_txn_count as f64
    }),
    ("geminga_topic_creation_timestamp_seconds", "When the topic was created.", |it| {
        it.topic_creation_time_stamp as f64 / 1e3
    }),
    (
        "geminga_topic_last_publish_timestamp_seconds",
        "The last message's publish time, or 0.",
        |it| it.last_publish_time_stamp as f64 / 1e3,
    ),
];

const STORAGE_SERIES: &[Series<Activity>] = &[
    ("pulsar_storage_write_rate", "Entries stored, per second.", |it| {
        it.writes_by_latency.iter().sum()
    }),
    ("pulsar_storage_read_rate", "Entries read for consumers, per second.", |it| it.reads),
    ("pulsar_storage_write_latency_count", "Entries stored, per minute.", |it| {
        60.0 * it.writes_by_latency.iter().sum::<f64>()
    }),
];

const SUBSCRIPTION_SERIES: &[Series<Subscription>] = &[
    ("pulsar_subscription_back_log", "Unacked messages.", |it| it.msg_backlog as f64),
    ("pulsar_subscription_delayed", "Messages held until their time.", |it| it.msg_delayed as f64),
    ("pulsar_subscription_unacked_messages", "Sent and not yet acked.", |it| {
        it.unacked_messages as f64
    }),
    ("pulsar_subscription_consumers_count", "Attached consumers.", |it| it.consumers.len() as f64),
    ("pulsar_subscription_msg_rate_out", "Messages out, per second.", |it| it.msg_rate_out),
    ("pulsar_subscription_msg_throughput_out", "Bytes out, per second.", |it| {
        it.msg_throughput_out
    }),
    ("pulsar_subscription_msg_rate_redeliver", "Messages sent again, per second.", |it| {
        it.msg_rate_redeliver
    }),
    ("pulsar_subscription_back_log_no_delayed", "Unacked messages that are due.", |it| {
        it.msg_backlog_no_delayed as f64
    }),
    (
        "pulsar_subscription_blocked_on_unacked_messages",
        "1 at its limit of unacked messages.",
        |it| u8::from(it.blocked_subscription_on_unacked_msgs).into(),
    ),
    ("pulsar_subscription_msg_ack_rate", "Messages acked, per second.", |it| it.message_ack_rate),
    ("pulsar_subscription_last_acked_timestamp", "In milliseconds, or 0.", |it| {
        it.last_acked_timestamp as f64
    }),
    ("pulsar_subscription_last_consumed_timestamp", "In milliseconds, or 0.", |it| {
        it.last_consumed_timestamp as f64
    }),
    (
        "geminga_subscription_backlog_age_seconds",
        "Since its oldest unacked message was stored.",
        |it| it.backlog_age_seconds as f64,
    ),
    (
        "geminga_subscription_stuck_message_seconds",
        "For how long a stuck message has been its oldest, or 0.",
        |it| it.stuck_message_seconds as f64,
    ),
    ("pulsar_out_messages_total", "Messages out, since the load.", |it| it.msg_out_counter as f64),
    ("pulsar_out_bytes_total", "Bytes out, since the load.", |it| it.bytes_out_counter as f64),
];

const CONSUMER_SERIES: &[Series<Consumer>] = &[
    ("pulsar_consumer_msg_rate_out", "Messages out, per second.", |it| it.msg_rate_out),
    ("pulsar_consumer_msg_throughput_out", "Bytes out, per second.", |it| it.msg_throughput_out),
    ("pulsar_consumer_msg_rate_redeliver", "Messages sent again, per second.", |it| {
        it.msg_rate_redeliver
    }),
    ("pulsar_consumer_msg_ack_rate", "Messages acked, per second.", |it| it.message_ack_rate),
    ("pulsar_consumer_unacked_messages", "Sent and not yet acked.", |it| {
        it.unacked_messages as f64
    }),
    ("pulsar_consumer_available_permits", "Messages that it has room for.", |it| {
        it.available_permits as f64
    }),
    ("pulsar_consumer_blocked_on_unacked_messages", "1 at its limit of unacked messages.", |it| {
        u8::from(it.blocked_consumer_on_unacked_msgs).into()
    }),
];

const LINK_SERIES: &[Series<Replicator>] = &[
    ("pulsar_replication_rate_in", "Messages from that cluster, per second.", |it| it.msg_rate_in),
    ("pulsar_replication_rate_out", "Messages to it, per second.", |it| it.msg_rate_out),
    ("pulsar_replication_throughput_in", "Bytes from it, per second.", |it| it.msg_throughput_in),
    ("pulsar_replication_throughput_out", "Bytes to it, per second.", |it| it.msg_throughput_out),
    ("pulsar_replication_rate_expired", "Messages that expire uncopied, per second.", |it| {
        it.msg_rate_expired
    }),
    ("pulsar_replication_backlog", "Messages that wait to be copied.", |it| {
        it.replication_backlog as f64
    }),
    ("pulsar_replication_delay_in_seconds", "Since the oldest of them was stored.", |it| {
        it.replication_delay_in_seconds as f64
    }),
    ("pulsar_replication_connected_count", "1 if the link works.", |it| {
        u8::from(it.connected).into()
    }),
    ("pulsar_replication_disconnected_count", "1 if it has an error.", |it| {
        u8::from(!it.last_error.is_empty()).into()
    }),
];

fn sum(stats: &TopicStats, value: fn(&Subscription) -> u64) -> f64 {
    stats.subscriptions.values().map(value).sum::<u64>() as f64
}

/// What is kept of a loaded segment's report, in the order of the series above.
pub struct Figures {
    /// Where those of `labels` end that it shares with its namespace.
    namespace_end: usize,
    labels: String,
    /// Its own series, those of its storage, and then its buckets of latencies and of sizes.
    values: Vec<f64>,
    subscriptions: Vec<SubscriptionFigures>,
    consumers: Vec<Part>,
    links: Vec<Part>,
    _charge: Charge,
}

/// The labels that it has beyond its topic's, and its values.
type Part = (String, Vec<f64>);

struct SubscriptionFigures {
    name: String,
    values: [f64; SUBSCRIPTION_SERIES.len()],
    lag_cause: Option<String>,
}

impl Figures {
    fn new(settings: &Settings, topic: &TopicName, report: Report, account: &Account) -> Self {
        let cluster = &settings.cluster_name;
        let Report { stats, activity } = report;
        let namespace = format!(r#"cluster="{cluster}",namespace="{}""#, topic.namespace());
        let labels = format!(r#"{namespace},topic="{}""#, escape(&topic.to_string()));
        let buckets = activity.writes_by_latency.into_iter().chain(activity.writes_by_size);
        let values = (TOPIC_SERIES.iter().map(|(.., value)| value(&stats)))
            .chain(STORAGE_SERIES.iter().map(|(.., value)| value(&activity)))
            .chain(buckets.map(|per_second| 60.0 * per_second));
        let values = Vec::from_iter(values);
        let links = Vec::from_iter(stats.replicators.iter().map(|(name, it)| {
            (
                format!(r#"remote_cluster="{}""#, escape(name)),
                LINK_SERIES.iter().map(|(.., value)| value(it)).collect(),
            )
        }));
        let mut consumers = Vec::<Part>::new();
        for (subscription, it) in stats.subscriptions.iter().filter(|_| settings.consumer_metrics) {
            // Names need not differ, so its place among them is its id.
            consumers.extend(it.consumers.iter().enumerate().map(|(id, it)| {
                let (subscription, name) = (escape(subscription), escape(&it.consumer_name));
                let labels = format!(
                    r#"subscription="{subscription}",consumer_name="{name}",consumer_id="{id}""#
                );
                (labels, CONSUMER_SERIES.iter().map(|(.., value)| value(it)).collect())
            }));
        }
        let subscriptions = Vec::from_iter(stats.subscriptions.into_iter().map(|(name, it)| {
            let values = std::array::from_fn(|index| SUBSCRIPTION_SERIES[index].2(&it));
            SubscriptionFigures { name, values, lag_cause: it.lag_cause }
        }));
        let bytes = subscriptions.iter().map(|it| size_of_val(it) + it.name.len()).sum::<usize>()
            + consumers
                .iter()
                .chain(&links)
                .map(|it| size_of_val(it) + it.0.len() + size_of_val(&*it.1))
                .sum::<usize>();
        let _charge = account.charge(bytes + labels.len() + size_of_val(&*values));
        Self {
            namespace_end: namespace.len(),
            labels,
            values,
            subscriptions,
            consumers,
            links,
            _charge,
        }
    }
}

pub async fn gather(broker: &Arc<Broker>, account: &Account) -> Vec<Figures> {
    let _turn = broker.workers.begin_scan(&Payer::operators("metrics")).await;
    let report = |segment: SegmentHandle| async move {
        Some(Figures::new(
            &broker.settings,
            segment.key.name(),
            segment.report().await.ok()?,
            account,
        ))
    };
    let reports = futures::stream::iter(broker.loaded_segments())
        .map(report)
        .buffer_unordered(REPORTS_AT_ONCE);
    reports
        .take_until(tokio::time::sleep(SCRAPE_TIME))
        .filter_map(std::future::ready)
        .collect()
        .await
}

pub fn lines(topics: Vec<Figures>) -> impl Iterator<Item = String> {
    let mut counts = BTreeMap::<_, f64>::new();
    for it in &topics {
        *counts.entry(it.labels[..it.namespace_end].to_owned()).or_default() += 1.0;
    }
    let of_namespaces = family(
        "pulsar_topics_count".into(),
        "Topics and partitions loaded here.",
        counts.into_iter(),
    );

    let topics = Vec::from_iter(topics.into_iter().map(Arc::new));
    let latencies = LATENCY_BUCKETS.iter().map(|(bucket, _)| {
        let help = "Entries a minute that took this many milliseconds.";
        (format!("pulsar_storage_write_latency_{bucket}"), help)
    });
    let sizes = SIZE_BUCKETS.iter().map(|(bucket, _)| {
        (format!("pulsar_entry_size_{bucket}"), "Entries a minute that had this many bytes.")
    });
    let own = (TOPIC_SERIES.iter().map(|&(name, help, _)| (name.to_owned(), help)))
        .chain(STORAGE_SERIES.iter().map(|&(name, help, _)| (name.to_owned(), help)))
        .chain(latencies)
        .chain(sizes);
    let all = topics.clone();
    let of_topics = own.enumerate().flat_map(move |(index, (name, help))| {
        family(
            name,
            help,
            all.clone().into_iter().map(move |it| (it.labels.clone(), it.values[index])),
        )
    });
    let causes = per_subscription(topics.clone(), |labels, it| {
        Some((format!(r#"{labels},cause="{}""#, it.lag_cause.as_ref()?), 1.0))
    });
    let causes = family("geminga_subscription_lag".into(), "1 for what holds it up.", causes);
    let of_consumers = of_parts(topics.clone(), CONSUMER_SERIES, |it| &it.consumers);
    let of_links = of_parts(topics.clone(), LINK_SERIES, |it| &it.links);
    let of_subscriptions =
        SUBSCRIPTION_SERIES.iter().enumerate().flat_map(move |(index, &(name, help, _))| {
            let samples = per_subscription(topics.clone(), move |labels, it| {
                Some((labels, it.values[index]))
            });
            family(name.to_owned(), help, samples)
        });
    of_namespaces
        .chain(of_topics)
        .chain(of_subscriptions)
        .chain(causes)
        .chain(of_consumers)
        .chain(of_links)
}

fn of_parts<T>(
    topics: Vec<Arc<Figures>>,
    series: &'static [Series<T>],
    parts: fn(&Figures) -> &[Part],
) -> impl Iterator<Item = String> {
    series.iter().enumerate().flat_map(move |(index, &(name, help, _))| {
        let samples = topics.clone().into_iter().flat_map(move |topic| {
            (0..parts(&topic).len()).map(move |number| {
                let (labels, values) = &parts(&topic)[number];
                (format!("{},{labels}", topic.labels), values[index])
            })
        });
        family(name.to_owned(), help, samples)
    })
}

/// `sample` gets each subscription's labels.
fn per_subscription(
    topics: Vec<Arc<Figures>>,
    sample: impl Fn(String, &SubscriptionFigures) -> Option<(String, f64)> + Copy,
) -> impl Iterator<Item = (String, f64)> {
    topics.into_iter().flat_map(move |topic| {
        (0..topic.subscriptions.len()).filter_map(move |number| {
            let it = &topic.subscriptions[number];
            sample(format!(r#"{},subscription="{}""#, topic.labels, escape(&it.name)), it)
        })
    })
}
