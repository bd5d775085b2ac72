//! Requests that belong to no producer or consumer.

use geminga_proto::pulsar::{self, Code, Command};
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::{Domain, Error, Result, TopicName};

use super::translate::{self, code, failure, text};
use crate::auth::Caller;
use crate::broker::{Broker, Need};
use crate::catalog::with_quorum;
use crate::model::records::url;

/// The answer to `command`, or `None` if it is not such a request.
pub async fn answer(broker: &Broker, caller: &Caller, command: Command) -> Option<Command> {
    let allowed = async |topic: &str, need: fn(TopicName) -> Need| {
        let name: TopicName = topic.parse()?;
        broker.authorize(caller, &need(name.clone())).await.map(|()| name)
    };
    let no_transactions = || Error::unsupported("transactions are not supported");
    Some(match command {
        Command::PartitionedMetadata(request) => {
            let outcome = async {
                broker
                    .partition_count(
                        &allowed(&request.topic, Need::Look).await?,
                        request.auto_create(),
                    )
                    .await
            }
            .await;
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
            let outcome = match (allowed(&request.topic, Need::Look).await, request.listener_name())
            {
                (Ok(topic), "") => broker.look_up(&topic).await,
                (Ok(_), _) => {
                    Err(Error::unsupported("named listeners are not supported; see listen.relay"))
                }
                (Err(error), _) => Err(error),
            };
            let (error, message) = error_fields(&outcome);
            Command::LookupResponse(pulsar::LookupResponse {
                request_id: request.request_id,
                response: Some(if outcome.is_ok() { 1 } else { 2 }),
                broker_url: outcome
                    .as_ref()
                    .ok()
                    .and_then(|owner| url("pulsar", &owner.info.pulsar_address)),
                broker_url_tls: outcome
                    .ok()
                    .and_then(|owner| url("pulsar+ssl", &owner.info.pulsar_tls_address)),
                authoritative: Some(true),
                proxy_through_service_url: Some(broker.settings.relay),
                error,
                message,
            })
        }
        Command::GetTopics(request) => match list_topics(broker, caller, &request).await {
            Ok(topics) => {
                Command::Topics(pulsar::Topics { request_id: request.request_id, topics })
            }
            Err(error) => failure(request.request_id, code(&error), &error),
        },
        Command::GetSchema(request) => {
            let outcome = with_quorum(async {
                let version = request
                    .schema_version
                    .as_deref()
                    .filter(|bytes| !bytes.is_empty())
                    .map(<[u8; 8]>::try_from);
                let version = version
                    .transpose()
                    .map_err(|_| Error::invalid("a schema version has 8 bytes"))?;
                let topic =
                    broker.catalog.find(&allowed(&request.topic, Need::Look).await?).await?;
                broker.catalog.schema(&topic, version.map(u64::from_be_bytes)).await
            })
            .await;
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
            let outcome = async {
                register_schema(
                    broker,
                    &allowed(&request.topic, Need::Produce).await?,
                    Some(&request.schema),
                )
                .await
            }
            .await;
            let (error, message) = error_fields(&outcome);
            Command::GetOrCreateSchemaResponse(pulsar::GetOrCreateSchemaResponse {
                request_id: request.request_id,
                schema_version: outcome.ok(),
                error,
                message,
            })
        }
        Command::CoordinatorConnect(request) => {
            Command::CoordinatorConnectResponse(pulsar::Failure {
                request_id: request.request_id,
                error: Code::NotAllowed as i32,
                message: no_transactions().to_string(),
            })
        }
        Command::NewTxn(request)
        | Command::AddPartitionToTxn(request)
        | Command::AddSubscriptionToTxn(request)
        | Command::EndTxn(request)
        | Command::EndTxnOnPartition(request)
        | Command::EndTxnOnSubscription(request) => {
            failure(request.request_id, Code::NotAllowed, &no_transactions())
        }
        Command::WatchTopicList(request) => failure(
            request.request_id,
            Code::NotAllowed,
            &Error::unsupported("topic watchers are not supported; poll instead"),
        ),
        _ => return None,
    })
}

fn error_fields<T>(outcome: &Result<T>) -> (Option<i32>, Option<String>) {
    outcome.as_ref().err().map(|error| (code(error) as i32, text(error))).unzip()
}

async fn list_topics(
    broker: &Broker,
    caller: &Caller,
    request: &pulsar::GetTopics,
) -> Result<Vec<String>> {
    broker.authorize(caller, &Need::List(request.namespace.parse()?)).await?;
    let domains: &[Domain] = match request.mode() {
        0 => &[Domain::Persistent],
        1 => &[Domain::NonPersistent],
        2 => &[Domain::Persistent, Domain::NonPersistent],
        other => return Err(Error::unsupported(format!("listing mode {other} is not supported"))),
    };
    let topics = broker.list_segments(&request.namespace.parse()?, domains).await?;
    match topics.iter().map(String::len).sum() {
        0..MAX_MESSAGE_SIZE_LIMIT => Ok(topics),
        _ => Err(Error::invalid("the namespace has too many topics to list in one frame")),
    }
}

/// The version that the producer is to stamp on its messages. Empty if it has no schema.
pub async fn register_schema(
    broker: &Broker,
    topic: &TopicName,
    schema: Option<&pulsar::Schema>,
) -> Result<Vec<u8>> {
    let Some(schema) = translate::schema(schema) else { return Ok(Vec::new()) };
    let topic = with_quorum(broker.catalog.find(topic)).await?;
    broker.register_schema(&topic, &schema).await.map(translate::schema_version)
}
