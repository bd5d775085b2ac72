//! Attaching a consumer or a reader of a Pulsar connection.

use std::sync::Arc;

use geminga_proto::pulsar::{self, Code};
use geminga_proto::v1::SubscriptionType;
use geminga_proto::{Error, ErrorKind, Result, TopicName, unix_millis};

use super::client::Client;
use super::holders::Hold;
use super::{fields, translate};
use crate::broker::{Consumer, Need};
use crate::segment::{Attachment, ConsumerOptions, Target};

pub struct Attached {
    pub consumer: Consumer,
    /// Of an Exclusive subscription.
    pub hold: Option<Hold>,
    pub is_shared: bool,
}

pub async fn attach(
    client: &Arc<Client>,
    request: &pulsar::Subscribe,
) -> Result<Attached, (Code, Error)> {
    let coded = |error: Error| match error.kind() {
        // The Go client would close a consumer for good, over a limit that may pass.
        ErrorKind::Busy if error.is_limit() && client.is_go() => (Code::ServiceNotReady, error),
        _ => (translate::consumer_code(&error), error),
    };
    let broker = &client.broker;
    let name: TopicName = request.topic.parse().map_err(coded)?;
    let need = Need::Subscribe(name.clone(), request.subscription.clone());
    broker.authorize(&client.caller, &need).await.map_err(coded)?;
    let kind = options(client, request).map_err(coded)?.kind;
    if request.subscription.is_empty() {
        // Odd as it is, this is Pulsar's code for a bad name.
        return Err((Code::ProducerBusy, Error::invalid("the subscription name is empty")));
    }
    let topic = broker.open_legacy_topic(&name, request.create_topic()).await.map_err(coded)?;
    let segment = topic.only_segment().and_then(|key| broker.segment(&key)).map_err(coded)?;
    if let Some(schema) = translate::schema(request.schema.as_ref()) {
        broker.check_reader_schema(&topic, &segment, &schema).await.map_err(coded)?;
    }

    let attempt = async || {
        broker
            .attach_consumer(segment.clone(), options(client, request)?, client.account.clone())
            .await
    };
    let subscription = ((*segment.key).clone(), request.subscription.as_str().into());
    let mut outcome = attempt().await;
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy && !error.is_limit())
        && client.holders.evict_if_silent(&subscription, client).await
    {
        outcome = attempt().await;
    }
    let (mut consumer, _) = outcome.map_err(|error| match error.kind() {
        ErrorKind::NotFound if !broker.catalog.is_gone(&segment.key) => {
            (Code::SubscriptionNotFound, error)
        }
        _ => coded(error),
    })?;
    // This protocol counts only messages.
    consumer.grant(0, u64::MAX);
    let hold =
        (kind == SubscriptionType::Exclusive).then(|| client.holders.add(subscription, client));
    Ok(Attached { consumer, hold, is_shared: kind.is_shared() })
}

fn options(client: &Client, request: &pulsar::Subscribe) -> Result<ConsumerOptions> {
    fields::check_subscribe(request)?;
    let kind = SubscriptionType::try_from(request.r#type)
        .ok()
        .filter(|&kind| kind != SubscriptionType::Stream)
        .ok_or_else(|| Error::unsupported("that subscription type is not supported"))?;
    let start =
        match (&request.start_message_id, request.rollback_seconds(), request.initial_position()) {
            (_, seconds @ 1.., _) => {
                Target::PublishTime(unix_millis().saturating_sub(seconds.saturating_mul(1000)))
            }
            (Some(id), ..) if !request.durable() => translate::target(id),
            (.., 1) => Target::Earliest,
            _ => Target::Latest,
        };
    // Readers give their key ranges as an Exclusive consumer's. Pulsar takes no others.
    let has_keys = matches!(kind, SubscriptionType::KeyShared | SubscriptionType::Exclusive);
    let keys = request.key_shared.as_ref().filter(|_| has_keys);
    let sticky = keys.filter(|it| it.mode == 1);
    if kind == SubscriptionType::KeyShared && sticky.is_some_and(|sticky| sticky.ranges.is_empty())
    {
        return Err(Error::new(
            ErrorKind::AlreadyExists,
            "a sticky consumer needs at least one range",
        ));
    }
    Ok(ConsumerOptions {
        subscription: request.subscription.as_str().into(),
        kind,
        start,
        is_durable: request.durable(),
        name: request.consumer_name().to_owned(),
        priority: request.priority(),
        sticky_ranges: sticky
            .iter()
            .flat_map(|it| &it.ranges)
            .map(|it| it.start.into()..=it.end.into())
            .collect(),
        read_compacted: request.read_compacted(),
        attachment: Attachment { instance: rand::random(), attempt: 0 },
        resume: None,
        is_unordered: keys.is_some_and(|it| it.allow_out_of_order()),
        expects_bytes: translate::is_bytes(request.schema.as_ref()),
        subscription_properties: translate::properties(&request.subscription_properties),
        client: client.info(request.consumer_id, &request.metadata),
    })
}
