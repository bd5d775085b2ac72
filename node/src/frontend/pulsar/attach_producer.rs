//! Attaching a producer of a Pulsar connection.

use geminga_client::Place;
use geminga_proto::pulsar::{self, Command, ProducerSuccess};
use geminga_proto::v1::AccessMode;
use geminga_proto::{Addressed, Error, ErrorKind, Result};
use rand::distr::{Alphanumeric, SampleString};

use super::client::Client;
use super::lookup::register_schema;
use super::translate;
use crate::broker::{Forwarder, Need, Opened, Producer};
use crate::model::SegmentKey;
use crate::model::links::SHOWN_PREFIX;
use crate::model::stable_hash;
use crate::segment::{Attachment, ProducerOptions, Routing, Target, require_auto_creation};

/// No longer than Pulsar's, since clients count the name against the size limit.
const MADE_UP_NAME_CHARS: usize = 12;

pub struct Attached {
    pub producer: Producer,
    /// For a classic client of a scalable topic.
    pub forwarder: Option<Box<Forwarder>>,
    pub success: ProducerSuccess,
    /// As the client knows it.
    pub partition: Option<u32>,
    pub is_classic: bool,
    /// Its segment, if the client follows the layout.
    pub followed: Option<SegmentKey>,
}

pub async fn attach(client: &Client, request: &pulsar::Producer) -> Result<Attached> {
    let broker = &client.broker;
    let name: Addressed = request.topic.parse()?;
    let need = Need::Produce(name.topic.clone());
    broker.authorize(&client.caller, &need).await?;
    if let Some(subscription) = initial_subscription(request) {
        broker
            .authorize(
                &client.caller,
                &Need::Subscribe(name.topic.clone(), subscription.to_owned()),
            )
            .await?;
    }
    broker.audited(&client.caller, &need, attach_allowed(client, request, name, &need)).await
}

async fn attach_allowed(
    client: &Client,
    request: &pulsar::Producer,
    name: Addressed,
    need: &Need,
) -> Result<Attached> {
    let broker = &client.broker;
    let options = options(client, request, &name)?;
    let is_classic = options.client.is_classic();
    let opened = broker.open_for_pulsar(&name, !is_classic, true).await?;
    let schema_version = register_schema(broker, opened.topic(), request.schema.as_ref()).await?;
    if let Some(subscription) = initial_subscription(request) {
        create_subscription(client, &opened, subscription).await?;
    }

    let followed = match &opened {
        Opened::Segment(_, key) if !is_classic => Some(key.clone()),
        _ => None,
    };
    let mut success = ProducerSuccess {
        request_id: request.request_id,
        producer_name: options.name.to_string(),
        last_sequence_id: Some(-1),
        schema_version: Some(schema_version),
        topic_epoch: None,
        is_ready: Some(false),
    };
    let attach = async {
        match opened {
            Opened::Facade(facade) => {
                let links = client.links.clone();
                let has_new_name = request.producer_name().is_empty();
                let attach = broker.attach_classic_producer(
                    links,
                    *facade,
                    options,
                    has_new_name,
                    &client.account,
                );
                let (producer, forwarder) = Box::pin(attach).await?;
                let told = (forwarder.last_sequence_id(), Some(forwarder.topic_epoch()));
                Ok((producer, Some(forwarder.into()), told))
            }
            Opened::Segment(_, key) => {
                let on_queued = client.outbox.send(Command::ProducerSuccess(success.clone()));
                match broker.attach_producer(broker.segment(&key)?, options, on_queued).await? {
                    // This tells Pulsar 5's clients to go on in its successors.
                    (_, it) if it.is_sealed => {
                        Err(Error::new(ErrorKind::Terminated, "the segment is sealed"))
                    }
                    (producer, it) => Ok((producer, None, (it.last_sequence_id, it.topic_epoch))),
                }
            }
        }
    };
    let (producer, forwarder, (last_sequence_id, topic_epoch)) = tokio::select! {
        attached = attach => attached?,
        error = broker.lapse(&client.caller, need) => return Err(error),
    };
    let mut last_sequence_id = last_sequence_id.map_or(-1, |id| id as i64);
    // If it reconnects before its first receipt, the C++ client numbers new messages on from this
    // value. They would reuse the ids of its pending sends, and be dropped as duplicates. Under a
    // made-up name the value means nothing to the application, so it can leap past them.
    if client.is_cpp() && has_made_up_name(request) && !request.producer_name().is_empty() {
        last_sequence_id = last_sequence_id.saturating_add(1 << 32);
    }
    success.last_sequence_id = Some(last_sequence_id);
    success.topic_epoch = topic_epoch;
    success.is_ready = Some(true);
    Ok(Attached {
        producer,
        forwarder,
        success,
        partition: name.topic.partition(),
        is_classic,
        followed,
    })
}

fn initial_subscription(request: &pulsar::Producer) -> Option<&str> {
    Some(request.initial_subscription()).filter(|it| !it.is_empty())
}

fn has_made_up_name(request: &pulsar::Producer) -> bool {
    request.producer_name().is_empty() || !request.is_users_name()
}

fn options(
    client: &Client,
    request: &pulsar::Producer,
    topic: &Addressed,
) -> Result<ProducerOptions> {
    let name = match request.producer_name() {
        "" => Alphanumeric.sample_string(&mut rand::rng(), MADE_UP_NAME_CHARS),
        // Its markers could not be stored, and its sequence ids need not rise.
        name if name.starts_with(SHOWN_PREFIX) && name.contains("-->") => {
            return Err(Error::unsupported(
                "Pulsar's replicator cannot write to Geminga; use `geminga import`",
            ));
        }
        name => name.to_owned(),
    };
    // A name that a broker made up is this client's alone, so its reconnect replaces the holder.
    let instance = if has_made_up_name(request) {
        stable_hash::producer_instance(&name)
    } else {
        rand::random()
    };
    Ok(ProducerOptions {
        name: name.into(),
        attachment: Attachment { instance, attempt: request.epoch() },
        resume: None,
        access: AccessMode::try_from(request.access_mode())
            .map_err(|_| Error::unsupported("that access mode is not supported"))?,
        topic_epoch: request.topic_epoch,
        routing: Routing::ClientsOwn,
        lane: None,
        deduplication: None,
        has_schema: !translate::is_bytes(request.schema.as_ref()),
        encrypts: request.encrypted(),
        client: client.info(request.producer_id, topic, &request.metadata),
    })
}

async fn create_subscription(client: &Client, opened: &Opened, name: &str) -> Result<()> {
    let broker = &client.broker;
    let topic = opened.topic();
    let created = match opened {
        Opened::Segment(_, key) if !topic.is_scalable() => {
            if !broker.has_subscription(key, name) {
                require_auto_creation(&broker.policies_of(topic)?, name)
                    .map_err(|it| Error::invalid(it.to_string()))?;
            }
            broker
                .segment(key)?
                .create_subscription(name, Target::Earliest, Default::default())
                .await
                .map(drop)
        }
        _ => {
            broker
                .ensure_subscription(topic, name, Some(Place::Earliest.into()), Default::default())
                .await
        }
    };
    // As "not found", the client would take it for the topic.
    created.map_err(|error| match error.kind() {
        ErrorKind::NotFound if topic.is_scalable() => Error::invalid(error.to_string()),
        _ => error,
    })
}
