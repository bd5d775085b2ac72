//! The layout session: a topic's segments, or a stream consumer's share of them, as they change.

use std::sync::Arc;

use geminga_proto::v1::layout::Routing;
use geminga_proto::{Error, Result, TopicName, v1};

use super::{Answer, Permit, Responses, respond};
use crate::auth::Caller;
use crate::broker::{Broker, Membership, Need};
use crate::model::{SegmentKey, Topic};
use crate::quota::Account;

pub async fn locate(broker: &Broker, key: &SegmentKey) -> Result<v1::LocateResponse> {
    let owner = broker.locate(key).await?.info.grpc_address;
    let relayed = broker.settings.relay;
    let nodes = broker.ownership.live_nodes().into_iter().filter(|_| !relayed);
    Ok(v1::LocateResponse {
        owner,
        relayed,
        nodes: nodes.map(|node| node.info.grpc_address).collect(),
    })
}

pub fn need_of(member: &v1::watch_layout_request::Member, topic: TopicName) -> Need {
    Need::Subscribe(
        topic,
        member.subscription.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
    )
}

pub async fn watch(
    broker: Arc<Broker>,
    caller: Caller,
    account: Account,
    request: v1::WatchLayoutRequest,
) -> Answer<Responses<v1::Layout>> {
    let name: TopicName = request.topic.parse()?;
    let need =
        request.member.as_ref().map_or(Need::Look(name.clone()), |it| need_of(it, name.clone()));
    let permit = Permit::resumable(&broker, caller, need).await?;
    let mut is_cut_off = broker.contact.is_cut_off.subscribe();
    if *is_cut_off.borrow_and_update() {
        return Err(cut_off().into());
    }
    let topic = match request.topic_id {
        0 => broker.open_topic(&name).await?,
        topic_id => broker.catalog.find_with_id(&name, topic_id).await?,
    };
    let mut changes = broker.watchers.watch(topic.key());
    let mut group = None;
    if let Some(member) = request.member {
        let membership = Membership::new(broker.clone(), topic.clone(), &member)?;
        group =
            Some(membership.subscribe_and_join(member.subscription.and_then(|it| it.start)).await?);
    }
    respond(permit, account, |outbox| async move {
        let mut sent = None;
        loop {
            let (topic, assigned) = match &mut group {
                Some(presence) => {
                    presence.assignment().await.map(|(topic, ids)| (topic, Some(ids)))?
                }
                None => (broker.catalog.find_with_id(&name, topic.stat.created).await?, None),
            };
            let mut layout = describe(&broker, &topic);
            layout.segments.retain(|segment| {
                assigned.as_ref().is_none_or(|ids| ids.iter().any(|it| it.segment.id == segment.id))
            });
            if sent.as_ref() != Some(&layout) {
                if sent.replace(layout.clone()).is_none()
                    && let [only] = layout.segments[..]
                {
                    layout.location = locate(&broker, &topic.segment_key(only.id)).await.ok();
                }
                outbox.send(layout).await?;
            }
            let regrouped = async {
                match &mut group {
                    None => std::future::pending().await,
                    Some(presence) => presence.changed().await,
                }
            };
            tokio::select! {
                () = changes.changed() => {}
                () = regrouped => {}
                _ = is_cut_off.changed() => return Err(cut_off()),
            }
        }
    })
}

fn cut_off() -> Error {
    Error::unavailable("this node is cut off from the others, and would miss a new layout")
}

/// A regular topic's layout is made up of its partitions.
fn describe(broker: &Broker, topic: &Topic) -> v1::Layout {
    let layout = topic.record.layout.as_ref();
    v1::Layout {
        topic: topic.name.with_partition(None).to_string(),
        topic_id: topic.stat.created,
        segments: topic.segment_infos(),
        max_message_size: broker.settings.max_message_size as u32,
        routing: layout.map_or(Routing::Modulo, |_| Routing::Range).into(),
        location: None,
        epoch: layout.map_or(0, |layout| layout.epoch),
        former_partitions: topic.former_partitions().map_or(0, |count| count.max(1)),
    }
}
