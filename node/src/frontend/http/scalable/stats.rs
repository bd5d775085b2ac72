//! Routes for a scalable topic's stats. They have a regular topic's keys, and Pulsar 5's besides.
//!
//! The two disagree on a subscription's `type` and `consumers`. Pulsar's own clients get Pulsar's.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::http::header::USER_AGENT;
use geminga_proto::buckets::Buckets;
use geminga_proto::v1::{self, SegmentInfo, TopicStats};
use geminga_proto::{Addressed, Result, TopicName};
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Named, One, ScalableMetadata};
use crate::admin::Admin;
use crate::frontend::http::Node;
use crate::frontend::http::policies::AutoScalePolicy;
use crate::frontend::http::reply::Reply;
use crate::model::Topic;
use crate::model::keys::GroupKind;
use crate::model::records::Group;
use crate::model::time::rfc3339;
use crate::services::groups::is_present;

type BySegment = BTreeMap<u64, TopicStats>;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(scalable_stats)).routes(routes!(segment_stats))
}

/// Also has `segments`, with each one's stats by its id, and Pulsar 5's `layout` and `producers`.
#[utoipa::path(get, path = "/scalable/{tenant}/{namespace}/{topic}/stats", params(Named), responses((status = 200, body = TopicStats), (status = 404)))]
async fn scalable_stats(
    admin: Admin,
    Path(named): Path<Named>,
    headers: HeaderMap,
) -> Reply<Value> {
    named.layout(&admin).await?;
    let stats = admin.get_topic_stats(v1::TopicRequest { topic: named.name() }).await?;
    let topic = admin.topic(&named.name()).await?;
    let by_id =
        |(name, it): (String, _)| Some((name.parse::<TopicName>().ok()?.partition()?.into(), it));
    let segments: BySegment = stats.partitions.into_iter().filter_map(by_id).collect();
    let is_pulsars =
        headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Pulsar-"));

    let total = stats.total.unwrap_or_default();
    let mut body = with_pulsars_keys(&total);
    body["layout"] = layout(&admin, &topic, &segments)?;
    body["autoScale"] =
        json!({ "policy": AutoScalePolicy::of(&admin.broker.policies_of(&topic)?) });
    for (name, it) in &total.subscriptions {
        let group =
            admin.broker.catalog.read::<Group>(&topic.group_key(GroupKind::Stream, name))?;
        let group = group.map(|it| it.0);
        let shown = &mut body["subscriptions"][name];
        shown["segments"] = subscription_by_segment(name, &segments);
        if is_pulsars {
            let is_queue = group.is_none() && it.r#type == "Shared";
            let is_known = group.is_some() || !it.r#type.is_empty();
            shown["type"] = json!(is_known.then_some(if is_queue { "QUEUE" } else { "STREAM" }));
            shown["consumers"] = consumers(&admin, name, group, &segments);
        }
    }
    body["segments"] = json!(segments);
    Ok(Json(body))
}

#[utoipa::path(get, path = "/scalable/{tenant}/{namespace}/{topic}/segments/{segment}/stats", params(Named, One), responses((status = 200, body = TopicStats), (status = 404)))]
async fn segment_stats(
    admin: Admin,
    Path(named): Path<Named>,
    Path(One { segment }): Path<One>,
) -> Reply<Value> {
    let topic = admin.topic(&named.name()).await?;
    let key =
        topic.layout().and_then(|it| it.segment(segment)).map(|it| topic.segment_key(it.id))?;
    let stats = admin.get_topic_stats(v1::TopicRequest { topic: key.name().to_string() }).await?;
    let stats = stats.total.unwrap_or_default();
    let mut body = with_pulsars_keys(&stats);
    body["terminated"] = json!(admin.broker.catalog.sealed_since(&key)?.is_some());
    body["topicCreationTime"] = json!(rfc3339(stats.topic_creation_time_stamp));
    Ok(Json(body))
}

fn with_pulsars_keys(stats: &TopicStats) -> Value {
    let mut body = json!(stats);
    body["byteRateIn"] = json!(stats.msg_throughput_in);
    body["byteRateOut"] = json!(stats.msg_throughput_out);
    body["producers"] = producers(stats);
    let time = |time: u64| json!((time > 0).then(|| rfc3339(time)));
    for (name, it) in &stats.subscriptions {
        let shown = &mut body["subscriptions"][name];
        shown["byteRateOut"] = json!(it.msg_throughput_out);
        shown["lastAckedTime"] = time(it.last_acked_timestamp);
        shown["lastConsumedTime"] = time(it.last_consumed_timestamp);
        for (index, it) in it.consumers.iter().enumerate() {
            let shown = &mut shown["consumers"][index];
            shown["byteRateOut"] = json!(it.msg_throughput_out);
            shown["lastAckedTime"] = time(it.last_acked_timestamp);
            shown["lastConsumedTime"] = time(it.last_consumed_timestamp);
        }
    }
    body
}

/// Pulsar 5's clients add this to a name for each segment.
fn without_segment(name: &str) -> &str {
    name.rsplit_once("-seg-").filter(|(_, id)| id.parse::<u64>().is_ok()).map_or(name, |it| it.0)
}

/// Each once, however many segments it is attached to.
fn producers(stats: &TopicStats) -> Value {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    stats
        .publishers
        .iter()
        .for_each(|it| by_name.entry(without_segment(&it.producer_name)).or_default().push(it));
    let describe = |(name, each): (&str, Vec<&v1::topic_stats::Publisher>)| {
        let (messages, bytes) = each
            .iter()
            .fold((0.0, 0.0), |sum, it| (sum.0 + it.msg_rate_in, sum.1 + it.msg_throughput_in));
        json!({
            "producerName": name,
            "msgRateIn": messages,
            "byteRateIn": bytes,
            "averageMsgSize": if messages > 0.0 { bytes / messages } else { each[0].average_msg_size },
            "accessMode": each[0].access_mode,
            "address": each[0].address,
            "connectedSince": each.iter().map(|it| &it.connected_since).min(),
            "clientVersion": each[0].client_version,
        })
    };
    by_name.into_iter().map(describe).collect()
}

/// The same, with the members that are attached to none.
fn consumers(
    admin: &Admin,
    subscription: &str,
    group: Option<Group>,
    segments: &BySegment,
) -> Value {
    let members = group.unwrap_or_default().members;
    let mut by_name = BTreeMap::from_iter(members.keys().map(|name| (name.as_str(), Vec::new())));
    for (&id, stats) in segments {
        for it in stats.subscriptions.get(subscription).iter().flat_map(|it| &it.consumers) {
            by_name.entry(without_segment(&it.consumer_name)).or_default().push((id, it));
        }
    }
    let describe = |(name, each): (&str, Vec<(u64, &v1::topic_stats::Consumer)>)| {
        let parts = || each.iter().map(|(_, it)| it);
        json!({
            "consumerName": name,
            "connected": !each.is_empty() || members.get(name).is_some_and(|it| is_present(&admin.broker, it)),
            "segmentIds": Vec::from_iter(each.iter().map(|(id, _)| id)),
            "msgRateOut": parts().fold(0.0, |sum, it| sum + it.msg_rate_out),
            "byteRateOut": parts().fold(0.0, |sum, it| sum + it.msg_throughput_out),
            "unackedMessages": parts().map(|it| it.unacked_messages).sum::<u64>(),
            "availablePermits": parts().fold(0i64, |sum, it| sum.saturating_add(it.available_permits)).min(i32::MAX.into()),
            "address": parts().next().map(|it| &it.address),
            "connectedSince": parts().map(|it| &it.connected_since).min(),
            "clientVersion": parts().next().map(|it| &it.client_version),
        })
    };
    by_name.into_iter().map(describe).collect()
}

fn subscription_by_segment(name: &str, segments: &BySegment) -> Value {
    let describe = |(id, stats): (&u64, &TopicStats)| {
        let it = stats.subscriptions.get(name)?;
        let shown = json!({
            "msgBacklog": it.msg_backlog,
            "backlogSize": it.backlog_size,
            "unackedMessages": it.unacked_messages,
            "msgRateOut": it.msg_rate_out,
            "byteRateOut": it.msg_throughput_out,
            "blocked": it.blocked_subscription_on_unacked_msgs,
            "consumerCount": it.consumers.len(),
        });
        Some((id.to_string(), shown))
    };
    Value::Object(segments.iter().filter_map(describe).collect())
}

fn layout(admin: &Admin, topic: &Topic, segments: &BySegment) -> Result<Value> {
    let layout = topic.layout()?;
    let mut described = json!(ScalableMetadata::from(layout.clone()).segments);
    for segment @ SegmentInfo { id, creation_time, seal_time, .. } in &layout.segments {
        let shown = &mut described[id.to_string()];
        let stats = segments.get(id);
        shown["name"] = json!(Addressed::segment_of(&topic.name, segment).to_string());
        shown["entryBuckets"] = json!(Buckets::of(segment).count());
        shown["createdAt"] = json!(rfc3339(*creation_time));
        shown["sealedAt"] = json!(seal_time.map(rfc3339));
        shown["terminated"] =
            json!(admin.broker.catalog.sealed_since(&topic.segment_key(*id))?.is_some());
        shown["ownerBroker"] = json!(stats.map(|it| &it.owner_broker).filter(|it| !it.is_empty()));
        shown["load"] = json!(stats.filter(|_| segment.is_active()).map(|it| json!({
            "msgRateIn": it.msg_rate_in,
            "byteRateIn": it.msg_throughput_in,
            "msgRateOut": it.msg_rate_out,
            "byteRateOut": it.msg_throughput_out,
        })));
    }
    Ok(json!({ "epoch": layout.epoch, "segments": described }))
}
