//! The `Messaging` service: plain messages, carried to and from the owner by the SDK.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_client::{Message, PendingReceipt, Producer, Receipt, Transaction};
use geminga_proto::v1::{self, publish_stream_request, publish_stream_response, subscribe_request};
use geminga_proto::{Error, ErrorKind, Result, TopicName, TransactionId, entry};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Streaming};

use super::gate::{account_of, caller_of};
use super::parts::Budget;
use super::producer_pool::{Key, ProducerPool};
use super::subscribe::{self, consumer_for};
use super::transactions::Transacting;
use super::{Answer, Outbox, Permit, Responses, known, out_of_turn, respond};
use crate::auth::Caller;
use crate::broker::{Broker, ITEM_BYTES, Need, Unreceipted};
use crate::catalog::with_quorum;

const MESSAGES_IN_FLIGHT: usize = 10_000;
const RECEIPTS_AT_ONCE: usize = 256;
/// Keeps the receipts within the 4 MiB that gRPC clients accept by default.
const MESSAGES_PER_PUBLISH: usize = 50_000;
/// How long a stream whose permit has lapsed may still get the receipts that it is owed.
const RECEIPTS_TIME: Duration = Duration::from_secs(10);

pub struct Service {
    broker: Arc<Broker>,
    producers: ProducerPool,
    budget: Budget,
}

impl Service {
    pub fn new(broker: Arc<Broker>) -> Self {
        let producers =
            ProducerPool::new(broker.settings.inactive_topics.duration(&Default::default()));
        Self {
            producers,
            budget: Budget::new(broker.settings.max_assembled_bytes, broker.memory),
            broker,
        }
    }

    async fn publish_all(
        &self,
        caller: &Caller,
        transacting: &Transacting,
        topic: &str,
        messages: Vec<v1::Message>,
    ) -> Result<Vec<v1::Receipt>> {
        let count =
            |it: v1::Message| Ok((transacting.on_message(it.transaction)?, Message::from(it)));
        let messages = messages.into_iter().map(count).collect::<Result<Vec<_>>>()?;
        let topic: TopicName = topic.parse()?;
        self.broker.authorize(caller, &Need::Produce(topic.clone())).await?;
        if messages.len() > MESSAGES_PER_PUBLISH {
            return Err(Error::invalid(format!(
                "Publish takes at most {MESSAGES_PER_PUBLISH} messages"
            )));
        }
        if messages.iter().any(|(_, message)| message.sequence_id.is_some()) {
            return Err(Error::invalid("sequence ids need PublishStream with a producer name"));
        }
        match self.publish_pooled(caller, &topic, &messages).await {
            // The pooled producer's topic was deleted, with anything that this call had stored.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.broker.catalog.catch_up().await?;
                self.publish_pooled(caller, &topic, &messages).await
            }
            outcome => outcome,
        }
    }

    async fn publish_pooled(
        &self,
        caller: &Caller,
        topic: &TopicName,
        messages: &[(Option<Arc<Transaction>>, Message)],
    ) -> Result<Vec<v1::Receipt>> {
        let attach = async {
            let topic_id = self.broker.open_topic(topic).await?.stat.created;
            let key = Key { role: caller.role.clone(), topic: topic.clone(), topic_id };
            Ok((self.producers.get(&key, || self.broker.client_for(caller)).await?, key))
        };
        let (producer, key) =
            self.broker.audited(caller, &Need::Produce(topic.clone()), attach).await?;
        let share = self.broker.unreceipted(key.topic_id);
        messages.iter().try_for_each(|(_, message)| producer.check(message))?;
        let mut pending = Vec::with_capacity(messages.len());
        for (transaction, message) in messages {
            pending.push(share.enqueue(&producer, message.clone(), transaction.as_deref()).await?);
        }
        let mut receipts = Vec::with_capacity(pending.len());
        for outcome in pending {
            receipts.push(receipt(
                outcome.await.inspect_err(|_| self.producers.discard(&key, &producer))?,
            ));
        }
        Ok(receipts)
    }
}

#[tonic::async_trait]
impl v1::messaging_server::Messaging for Service {
    type PublishStreamStream = Responses<v1::PublishStreamResponse>;
    type SubscribeStream = Responses<v1::SubscribeResponse>;

    async fn publish(&self, request: Request<v1::PublishRequest>) -> Answer<v1::PublishResponse> {
        let items: usize =
            request.get_ref().messages.iter().map(|it| 1 + it.properties.len()).sum();
        let _decoded = account_of(&request).charge(items * ITEM_BYTES);
        let caller = caller_of(&request)?;
        let v1::PublishRequest { topic, messages } = request.into_inner();
        let transacting = Transacting::new(&self.broker, &caller);
        let receipts = self.publish_all(&caller, &transacting, &topic, messages).await;
        Ok(Response::new(v1::PublishResponse { receipts: transacting.conclude(receipts).await? }))
    }

    async fn begin_transaction(
        &self,
        request: Request<v1::BeginTransactionRequest>,
    ) -> Answer<v1::BeginTransactionResponse> {
        let caller = caller_of(&request)?;
        let timeout_ms = request.get_ref().timeout_ms;
        let id = with_quorum(self.broker.begin_transaction(&caller, timeout_ms)).await?;
        Ok(Response::new(v1::BeginTransactionResponse { transaction: id.get() }))
    }

    async fn commit_transaction(
        &self,
        request: Request<v1::TransactionRequest>,
    ) -> Answer<v1::Empty> {
        let caller = caller_of(&request)?;
        let id = request.get_ref().transaction.try_into()?;
        with_quorum(self.broker.commit_transaction(&caller, id)).await?;
        Ok(Response::new(v1::Empty {}))
    }

    async fn abort_transaction(
        &self,
        request: Request<v1::TransactionRequest>,
    ) -> Answer<v1::Empty> {
        let caller = caller_of(&request)?;
        let id = request.get_ref().transaction.try_into()?;
        // Another role's is for the Admin service, which the audit log records.
        with_quorum(self.broker.abort_own_transaction(&caller, id)).await?;
        Ok(Response::new(v1::Empty {}))
    }

    async fn publish_stream(
        &self,
        request: Request<Streaming<v1::PublishStreamRequest>>,
    ) -> Answer<Self::PublishStreamStream> {
        let caller = caller_of(&request)?;
        let account = account_of(&request);
        let mut requests = request.into_inner();
        let Some(publish_stream_request::Request::Open(open)) =
            requests.message().await?.and_then(|it| it.request)
        else {
            return Err(out_of_turn("open").into());
        };
        let permit = Permit::get(&self.broker, caller, Need::Produce(open.topic.parse()?)).await?;
        let mut builder = self
            .broker
            .client_for(&permit.caller)
            .producer(&open.topic)
            .chunking_enabled(true)
            .access_mode(known("access mode", open.access_mode)?);
        if let Some(name) = open.producer_name {
            builder = builder.name(name);
        }
        let producer = permit.audited(permit.during(builder.create())).await?;
        let budget = self.budget.clone();
        let share = self.broker.unreceipted(producer.topic_id());
        let transacting = Transacting::new(&self.broker, &permit.caller);
        respond(permit.with_grace(RECEIPTS_TIME), account, |outbox| async move {
            let outcome =
                publish_stream(&producer, &permit, &transacting, budget, share, requests, outbox)
                    .await;
            let outcome = transacting.conclude(outcome).await;
            // Closed before the stream ends, so that the client can reuse the name at once.
            outcome.and(producer.close().await)
        })
    }

    async fn subscribe(
        &self,
        request: Request<Streaming<v1::SubscribeRequest>>,
    ) -> Answer<Self::SubscribeStream> {
        let caller = caller_of(&request)?;
        let account = account_of(&request);
        let mut requests = request.into_inner();
        let Some(subscribe_request::Request::Open(open)) =
            requests.message().await?.and_then(|it| it.request)
        else {
            return Err(out_of_turn("open").into());
        };
        let topic: TopicName = open.topic.parse()?;
        let need = match open.subscription.as_ref().map(|it| &it.name).filter(|it| !it.is_empty()) {
            Some(name) => Need::Subscribe(topic.clone(), name.clone()),
            None => Need::Consume(topic.clone()),
        };
        let permit = Permit::get(&self.broker, caller, need).await?;
        if let Some(it) = &open.dead_letter {
            let name = open.subscription.as_ref().map_or("", |it| &it.name);
            let to = Some(&*it.topic).filter(|it| !it.is_empty());
            self.broker.check_dead_letters(&permit.caller, &topic, name, to)?;
        }
        let builder = consumer_for(&self.broker.client_for(&permit.caller), &open)?;
        let builder = self.broker.metered(builder, &topic, account.clone(), open.permits);
        let mut consumer =
            permit.audited(builder.max_assembled_bytes(self.budget.limit).subscribe()).await?;
        let transacting = Transacting::new(&self.broker, &permit.caller);
        respond(permit, account, |outbox| async move {
            let outcome =
                subscribe::serve(&mut consumer, &open, &transacting, requests, outbox).await;
            outcome.and(consumer.close().await)
        })
    }
}

fn receipt(receipt: Receipt) -> v1::Receipt {
    v1::Receipt { id: receipt.id.map(Into::into), sequence_id: receipt.sequence_id }
}

async fn publish_stream(
    producer: &Producer,
    permit: &Permit,
    transacting: &Transacting,
    budget: Budget,
    share: Unreceipted,
    mut requests: Streaming<v1::PublishStreamRequest>,
    outbox: Outbox<v1::PublishStreamResponse>,
) -> Result<()> {
    use publish_stream_response::Response::{Opened, Receipt};

    let send = |response| outbox.send(v1::PublishStreamResponse { response: Some(response) });
    send(Opened(publish_stream_response::Opened {
        last_sequence_id: producer.last_sequence_id_at_creation(),
    }))
    .await?;
    let (pending, queued) =
        mpsc::channel::<(PendingReceipt, Option<TransactionId>, _)>(MESSAGES_IN_FLIGHT);
    let turn = Arc::new(Mutex::new(()));
    let account = &outbox.account;
    let accept = async move {
        while let Some(request) = requests.message().await? {
            use publish_stream_request::Request::{LargeMessage, Message as Whole, Part};
            let transaction = transacting.on_message(match &request.request {
                Some(
                    Whole(message) | LargeMessage(v1::LargeMessage { message: Some(message), .. }),
                ) => message.transaction,
                _ => None,
            })?;
            let (message, held): (Message, _) = match request.request {
                Some(Whole(message)) if message.payload.len() > producer.max_message_size() => {
                    return Err(entry::too_large(
                        message.payload.len(),
                        producer.max_message_size(),
                    ));
                }
                Some(Whole(message)) => (message.into(), None),
                Some(LargeMessage(start)) => {
                    // The stream's own earlier messages must not be what leaves no room for this one.
                    let turn = turn.clone().lock_owned().await;
                    budget
                        .assemble(start, &mut requests, account)
                        .await
                        .map(|(message, held)| (message, Some((held, turn))))?
                }
                Some(Part(_)) => {
                    return Err(Error::invalid("a `part` must follow a `large_message`"));
                }
                _ => return Err(out_of_turn("open")),
            };
            let charge = account.charge((1 + message.properties.len()) * ITEM_BYTES);
            let outcome = share.enqueue(producer, message, transaction.as_deref()).await?;
            _ = pending.send((outcome, transaction.map(|it| it.id()), (held, charge))).await;
        }
        Ok(())
    };
    let answer = async {
        let outcomes = ReceiverStream::new(queued).then(async |(outcome, transaction, _held)| {
            outcome
                .await
                .inspect(|_| transaction.into_iter().for_each(|id| transacting.on_receipt(id)))
        });
        let mut bunches = pin!(outcomes.ready_chunks(RECEIPTS_AT_ONCE));
        while let Some(outcomes) = bunches.next().await {
            let receipts = outcomes.iter().map_while(|it| it.as_ref().ok().copied().map(receipt));
            let respond = |it| v1::PublishStreamResponse { response: Some(Receipt(it)) };
            outbox.send_all(Vec::from_iter(receipts.map(respond))).await?;
            outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        }
        Ok(())
    };
    // A refusal comes after the receipts of everything before it.
    let (refusal, ()) =
        tokio::try_join!(async { Ok::<_, Error>(permit.during(accept).await) }, answer)?;
    refusal
}
