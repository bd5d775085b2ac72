//! Requests that belong to no producer or consumer.

use geminga_proto::pulsar::{self, Command};
use geminga_proto::{Addressed, Domain, Error, ErrorKind, Result, TopicName};

use super::client::Client;
use super::translate::{self, code, error_fields, failure};
use super::{fields, transactions};
use crate::auth::Caller;
use crate::broker::{Author, Broker, Need, Pattern, is_coordinator_topic};
use crate::catalog::{no_such_schema, with_quorum};
use crate::model::Topic;
use crate::model::records::{NodeInfo, Schema, url};

/// What a look-up's answer says.
const CONNECT_THERE: i32 = 1;
const FAILED: i32 = 2;

/// The answer to `command`, or `None` if it is not such a request.
pub async fn answer(client: &Client, command: Command) -> Option<Command> {
    let broker: &Broker = &client.broker;
    let checked = fields::check_request(&command, broker.settings.security.authenticates());
    Some(match command {
        Command::PartitionedMetadata(request) => {
            let outcome = match checked {
                Ok(()) => partition_count(client, &request).await,
                Err(error) => Err(error),
            };
            let (error, message) = error_fields(&outcome);
            Command::PartitionedMetadataResponse(pulsar::PartitionedMetadataResponse {
                request_id: request.request_id,
                response: Some(outcome.is_err().into()),
                partitions: outcome.ok(),
                error,
                message,
            })
        }
        Command::Lookup(request) => {
            let outcome = match checked {
                Ok(()) => owner_of(client, &request.topic).await,
                Err(error) => Err(error),
            };
            let (error, message) = error_fields(&outcome);
            let owner = outcome.as_ref().ok();
            Command::LookupResponse(pulsar::LookupResponse {
                request_id: request.request_id,
                response: Some(if owner.is_some() { CONNECT_THERE } else { FAILED }),
                broker_url: owner.and_then(|it| url("pulsar", &it.pulsar_address)),
                broker_url_tls: owner.and_then(|it| url("pulsar+ssl", &it.pulsar_tls_address)),
                authoritative: Some(true),
                proxy_through_service_url: Some(broker.settings.relay),
                error,
                message,
            })
        }
        Command::GetTopics(request) => match list_topics(broker, &client.caller, &request).await {
            Ok(topics) => Command::Topics(topics),
            Err(error) => failure(request.request_id, code(&error), &error),
        },
        Command::GetSchema(request) => {
            let outcome = match checked {
                Ok(()) => with_quorum(get_schema(client, &request)).await,
                Err(error) => Err(error),
            };
            let (error, message) = error_fields(&outcome);
            let (version, schema) = outcome.ok().unzip();
            Command::GetSchemaResponse(pulsar::GetSchemaResponse {
                request_id: request.request_id,
                schema: schema.map(translate::wire_schema),
                schema_version: version.map(translate::schema_version),
                error,
                message,
            })
        }
        Command::GetOrCreateSchema(request) => {
            let outcome = match checked {
                Ok(()) => get_or_create_schema(client, &request).await,
                Err(error) => Err(error),
            };
            let (error, message) = error_fields(&outcome);
            Command::GetOrCreateSchemaResponse(pulsar::GetOrCreateSchemaResponse {
                request_id: request.request_id,
                // Go would stamp an empty one on its messages, and then fail to look it up.
                schema_version: outcome.ok().filter(|it| !it.is_empty() || !client.is_go()),
                error,
                message,
            })
        }
        command => return transactions::answer(client, command).await,
    })
}

/// The topic's name, if the client has the right that it needs there.
async fn allowed(client: &Client, topic: &str, need: fn(TopicName) -> Need) -> Result<Addressed> {
    let name: Addressed = topic.parse()?;
    client.broker.authorize(&client.caller, &need(name.topic.clone())).await?;
    Ok(name)
}

fn coordinator_topic(topic: &str) -> Option<TopicName> {
    topic.parse::<TopicName>().ok().filter(is_coordinator_topic)
}

async fn partition_count(client: &Client, request: &pulsar::PartitionedMetadata) -> Result<u32> {
    if let Some(name) = coordinator_topic(&request.topic) {
        return Ok(name.partition().is_none().into());
    }
    let name = allowed(client, &request.topic, Need::Look).await?;
    client.broker.partition_count(&name, client.may_follow_layouts, request.auto_create()).await
}

async fn owner_of(client: &Client, topic: &str) -> Result<NodeInfo> {
    if coordinator_topic(topic).is_some() {
        return Ok(client.broker.coordinator());
    }
    let Addressed { topic, segment } = allowed(client, topic, Need::Look).await?;
    let partition = segment.map(|it| it.id.try_into().unwrap_or(u32::MAX));
    let name = topic.with_partition(partition.or(topic.partition()));
    Ok(client.broker.look_up_leniently(&name).await?.info)
}

/// The version that is asked for, or else the latest, with its number.
async fn get_schema(client: &Client, request: &pulsar::GetSchema) -> Result<(u64, Schema)> {
    let broker = &client.broker;
    let version = request.schema_version.as_deref().filter(|bytes| !bytes.is_empty());
    let version = version
        .map(<[u8; 8]>::try_from)
        .transpose()
        .map_err(|_| Error::invalid("a schema version has 8 bytes"))?;
    let name = allowed(client, &request.topic, Need::Look).await?.topic;
    broker.metadata.catch_up().await;
    let topic = broker.catalog.schema_holder(&name)?.ok_or_else(|| no_such_schema(&name))?;
    let stored = broker.catalog.schema(&topic, version.map(u64::from_be_bytes))?;
    Ok((stored.version, stored.decode()?))
}

async fn list_topics(
    broker: &Broker,
    caller: &Caller,
    request: &pulsar::GetTopics,
) -> Result<pulsar::Topics> {
    broker.authorize(caller, &Need::List(request.namespace.parse()?)).await?;
    let domains: &[Domain] = match request.mode() {
        0 => &[Domain::Persistent],
        1 => &[Domain::NonPersistent],
        2 => &[Domain::Persistent, Domain::NonPersistent],
        other => return Err(Error::unsupported(format!("listing mode {other} is not supported"))),
    };
    let namespace = request.namespace.parse()?;
    // A pattern that cannot be matched here is left to the client.
    let mut pattern = request.pattern.as_deref().and_then(|it| Pattern::new(it).ok());
    let list = match broker.list_matching(&namespace, domains, pattern.clone()).await {
        Err(error) if error.kind() == ErrorKind::Unsupported && pattern.take().is_some() => {
            broker.list_matching(&namespace, domains, None).await?
        }
        listed => listed?,
    };
    let has_changed = request.hash() != list.hash;
    Ok(pulsar::Topics {
        request_id: request.request_id,
        topics: list.names.iter().filter(|_| has_changed).cloned().collect(),
        is_filtered: Some(pattern.is_some()),
        hash: Some(list.hash.clone()),
        has_changed: Some(has_changed),
    })
}

/// The version that a producer is to stamp on its messages, if its topic has one for it.
async fn get_or_create_schema(
    client: &Client,
    request: &pulsar::GetOrCreateSchema,
) -> Result<Vec<u8>> {
    let broker: &Broker = &client.broker;
    let name = allowed(client, &request.topic, Need::Produce).await?.topic;
    // The whole topic, as a classic client's partition may have been pruned.
    let topic = with_quorum(broker.catalog.find(&name.with_partition(None))).await?;
    match translate::is_bytes(Some(&request.schema)) {
        true => Ok(broker
            .register_bytes(&topic)
            .await?
            .map(translate::schema_version)
            .unwrap_or_default()),
        false => register_schema(broker, &topic, Some(&request.schema)).await,
    }
}

/// The same for an attaching producer. Empty if it has no schema.
pub async fn register_schema(
    broker: &Broker,
    topic: &Topic,
    schema: Option<&pulsar::Schema>,
) -> Result<Vec<u8>> {
    let Some(schema) = translate::schema(schema) else { return Ok(Vec::new()) };
    broker.register_schema(topic, &schema, Author::Client).await.map(translate::schema_version)
}
