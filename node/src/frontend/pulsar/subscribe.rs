//! Attaching a consumer or a reader of a Pulsar connection.

use std::sync::Arc;

use geminga_client::Place;
use geminga_proto::buckets::Buckets;
use geminga_proto::pulsar::{self, Code};
use geminga_proto::v1::SubscriptionType;
use geminga_proto::{Addressed, Error, ErrorKind, Result, unix_millis};

use super::client::Client;
use super::holders::Hold;
use super::source::Source;
use super::{fields, translate};
use crate::broker::{Facade, Gatherer, Need, Opened};
use crate::model::{SegmentKey, Topic};
use crate::runtime::Owners;
use crate::segment::{Attachment, ConsumerOptions, Target};

/// Pulsar's numbers for an initial position, and for a mode of Key_Shared.
const EARLIEST: i32 = 1;
const STICKY: i32 = 1;

pub struct Attached {
    pub source: Source,
    /// Of an Exclusive subscription.
    pub hold: Option<Hold>,
    pub name: Addressed,
    pub is_shared: bool,
    pub follows_layout: bool,
}

pub async fn attach(
    client: &Arc<Client>,
    request: &pulsar::Subscribe,
    attachment: Attachment,
) -> Result<Attached, (Code, Error)> {
    let name: Addressed = request.topic.parse().map_err(|it| coded(client, it))?;
    let need = Need::Subscribe(name.topic.clone(), request.subscription.clone());
    client.broker.authorize(&client.caller, &need).await.map_err(|it| coded(client, it))?;
    let attached = attach_allowed(client, request, name, attachment).await;
    client.broker.note_attachment(
        &client.caller,
        &need,
        attached.as_ref().err().map(|(_, error)| error),
    );
    attached
}

fn coded(client: &Client, error: Error) -> (Code, Error) {
    match error.kind() {
        // The Go client would close a consumer for good, over a limit that may pass.
        ErrorKind::Busy if error.is_limit() && client.is_go() => (Code::ServiceNotReady, error),
        _ => (translate::consumer_code(&error), error),
    }
}

async fn attach_allowed(
    client: &Arc<Client>,
    request: &pulsar::Subscribe,
    name: Addressed,
    attachment: Attachment,
) -> Result<Attached, (Code, Error)> {
    let broker = &client.broker;
    let coded = |error| coded(client, error);
    let options = options(client, request, &name, attachment).map_err(coded)?;
    if request.subscription.is_empty() {
        // Odd as it is, this is Pulsar's code for a bad name.
        return Err((Code::ProducerBusy, Error::invalid("the subscription name is empty")));
    }
    let (is_shared, follows_layout) = (options.kind.is_shared(), options.client.follows_layout);
    let opened = broker
        .open_for_pulsar(&name, follows_layout, request.create_topic())
        .await
        .map_err(coded)?;
    let (outcome, key) = match opened {
        Opened::Segment(topic, key) => {
            (attach_to_segment(client, request, &topic, &key, options).await, key)
        }
        Opened::Facade(facade) => {
            let newest = facade.topic.segment_key(facade.topic.newest_segment());
            (
                Box::pin(attach_to_facade(client, request, *facade, options))
                    .await
                    .map(|it| (it, None)),
                newest,
            )
        }
    };
    let (source, hold) = outcome.map_err(|error| match error.kind() {
        ErrorKind::NotFound if !broker.catalog.is_gone(&key) => (Code::SubscriptionNotFound, error),
        _ => coded(error),
    })?;
    Ok(Attached { source, hold, name, is_shared, follows_layout })
}

async fn attach_to_segment(
    client: &Arc<Client>,
    request: &pulsar::Subscribe,
    topic: &Topic,
    key: &SegmentKey,
    mut options: ConsumerOptions,
) -> Result<(Source, Option<Hold>)> {
    let broker = &client.broker;
    let segment = broker.segment(key)?;
    if request.key_shared.as_ref().is_some_and(|it| it.shares_buckets()) {
        options.buckets = Some(shared_buckets(topic, key, &options)?);
        options.sticky_ranges.clear();
    }
    if let Some(schema) = translate::schema(request.schema.as_ref()) {
        broker.check_reader_schema(topic, segment.is_used_without_schema(), &schema).await?;
    }
    if options.client.follows_layout
        && options.is_durable
        && !broker.has_subscription(key, &options.subscription)
    {
        Box::pin(ensure_subscription(client, topic, &options)).await?;
    }

    let attempt =
        || broker.attach_consumer(segment.clone(), options.clone(), client.account.clone());
    let subscription = (key.clone(), options.subscription.clone());
    let mut outcome = attempt().await;
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy && !error.is_limit())
        && client.holders.evict_if_silent(&subscription, client).await
    {
        outcome = attempt().await;
    }
    let (mut consumer, _) = outcome?;
    // This protocol counts only messages.
    consumer.grant(0, u64::MAX);
    let is_alone = options.kind == SubscriptionType::Exclusive;
    Ok((Source::Segment(consumer), is_alone.then(|| client.holders.add(subscription, client))))
}

async fn attach_to_facade(
    client: &Client,
    request: &pulsar::Subscribe,
    facade: Facade,
    options: ConsumerOptions,
) -> Result<Source> {
    let broker = &client.broker;
    let topic = &facade.topic;
    Gatherer::check(&options)?;
    if request.key_shared.as_ref().is_some_and(|it| it.shares_buckets()) {
        return Err(Error::invalid("buckets are shared on one segment, named as segment://"));
    }
    if let Some(schema) = translate::schema(request.schema.as_ref()) {
        let is_used = async {
            let owners = Owners::new(broker.runtime.clone());
            let each = owners.stats_of_chosen(topic, |_| true).await?;
            Ok(each.iter().any(|it| it.storage_size > 0 || !it.publishers.is_empty()))
        };
        broker.check_reader_schema(topic, is_used, &schema).await?;
    }
    ensure_subscription(client, topic, &options).await?;
    let gatherer = Gatherer::attach(client.links.clone(), facade, options, client.account.clone());
    Ok(Source::Gathered(gatherer.await?.into()))
}

async fn ensure_subscription(
    client: &Client,
    topic: &Topic,
    options: &ConsumerOptions,
) -> Result<()> {
    options.check()?;
    let start = match options.start {
        Target::Earliest => Place::Earliest,
        Target::PublishTime(time) => Place::PublishTime(time),
        _ => Place::Latest,
    };
    let properties = options.subscription_properties.clone();
    client
        .broker
        .ensure_subscription(topic, &options.subscription, Some(start.into()), properties)
        .await
}

/// Each sharer names all of them.
fn shared_buckets(topic: &Topic, key: &SegmentKey, options: &ConsumerOptions) -> Result<Buckets> {
    let buckets = topic.segment_info(key.id).as_ref().map(Buckets::of);
    let are_named = |buckets: &Buckets| {
        let own = buckets.iter().map(|it| i64::from(*it.start())..=i64::from(*it.end()));
        options.kind == SubscriptionType::KeyShared && own.eq(options.sticky_ranges.iter().cloned())
    };
    buckets.filter(are_named).ok_or_else(|| {
        Error::invalid("entryBucketDispatch needs a Key_Shared consumer whose ranges are the segment's buckets")
    })
}

fn options(
    client: &Client,
    request: &pulsar::Subscribe,
    name: &Addressed,
    attachment: Attachment,
) -> Result<ConsumerOptions> {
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
            (.., EARLIEST) => Target::Earliest,
            _ => Target::Latest,
        };
    // Readers give their key ranges as an Exclusive consumer's. Pulsar takes no others.
    let has_keys = matches!(kind, SubscriptionType::KeyShared | SubscriptionType::Exclusive);
    let keys = request.key_shared.as_ref().filter(|_| has_keys);
    let sticky = keys.filter(|it| it.mode == STICKY);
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
        is_replicated: request.replicate_subscription_state(),
        attachment,
        resume: None,
        is_unordered: keys.is_some_and(|it| it.allow_out_of_order()),
        buckets: None,
        expects_bytes: translate::is_bytes(request.schema.as_ref()),
        subscription_properties: translate::properties(&request.subscription_properties),
        client: client.info(request.consumer_id, name, &request.metadata),
    })
}
