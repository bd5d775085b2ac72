//! A producer's session. Each frame gets one answer, and answers come in the frames' order.

use std::pin::pin;
use std::time::Duration;

use axum::response::Response;
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use geminga_client::{Compression, KeyHash, PendingReceipt, Producer, ProducerBuilder};
use geminga_proto::{Result, unix_millis};
use tokio::time::timeout;

use super::frames::{self, Code, Fault};
use super::options::Options;
use super::session::{End, Event, Session};
use super::{Opening, refusal};
use crate::broker::{ITEM_BYTES, Need};
use crate::frontend::http::reply::Refusal;

const MAX_PENDING: usize = 1000;
/// The SDK's batches hold up to this many messages, and wait for about this long.
const BATCH_MESSAGES: u32 = 1000;
const BATCH_DELAY: Duration = Duration::from_millis(1);
/// How long a session that the node ends may still get the receipts that it is owed.
const RECEIPTS_TIME: Duration = Duration::from_secs(10);

type Queued = Result<PendingReceipt, Fault>;

struct Answer {
    frame: String,
    /// Its message was queued, and then failed.
    has_failed: bool,
}

struct Plan {
    builder: ProducerBuilder,
    is_named: bool,
    max_pending: usize,
    first_sequence_id: Option<u64>,
}

fn plan(builder: ProducerBuilder, options: &mut Options) -> Result<Plan> {
    let name = options.text("producerName");
    let is_named = name.is_some();
    let builder = name.into_iter().fold(builder, ProducerBuilder::name);
    let send_timeout = options.millis("sendTimeoutMillis")?.unwrap_or(Duration::from_secs(30));
    let hashes = [("JavaStringHash", KeyHash::JavaString), ("Murmur3_32Hash", KeyHash::Murmur3)];
    let routings = [("SinglePartition", true), ("RoundRobinPartition", false)];
    // Tighter limits than the SDK's own are kept by not batching at all. With `&&`, a parameter
    // could go unread, and then be refused as unknown.
    let allows_batches = options.flag("batchingEnabled")?
        & options.number::<u32>("batchingMaxMessages")?.is_none_or(|it| it >= BATCH_MESSAGES)
        & options.millis("batchingMaxPublishDelay")?.is_none_or(|it| it >= BATCH_DELAY);
    let builder = builder
        .send_timeout(Some(send_timeout).filter(|it| !it.is_zero()))
        .key_hash(options.choice("hashingScheme", &hashes)?)
        .single_partition(options.choice("messageRoutingMode", &routings)?)
        .compression(
            options.choice("compressionType", &Compression::ALL.map(|it| (it.name(), it)))?,
        )
        .batching(allows_batches);
    let max_pending = options.number("maxPendingMessages")?.filter(|&it| it > 0);
    let initial = options.number::<i64>("initialSequenceId")?;
    options.refuse_the_rest()?;
    Ok(Plan {
        builder,
        is_named,
        max_pending: max_pending.unwrap_or(MAX_PENDING).min(MAX_PENDING),
        first_sequence_id: initial.map(|it| it.saturating_add(1).max(0).unsigned_abs()),
    })
}

pub async fn open(mut opening: Opening) -> Result<Response, Refusal> {
    let need = Need::Produce(opening.topic.clone());
    opening.authorize(&need).await?;
    let Opening { broker, caller, topic, options, .. } = &mut opening;
    let builder = broker.client_for(caller).producer(&topic.to_string());
    let Plan { builder, is_named, max_pending, first_sequence_id } =
        plan(builder, options).map_err(refusal)?;
    let attach = async {
        let producer = builder.create().await?;
        let topic = broker.catalog.find_with_id(topic, producer.topic_id()).await?;
        Ok((producer, broker.policies_of(&topic)?.deduplication()))
    };
    let (producer, deduplicates) = broker.audited(caller, &need, attach).await.map_err(refusal)?;
    // The SDK drops a message whose id its name has used before, which Pulsar does only by this policy.
    let next_sequence_id = first_sequence_id.filter(|_| deduplicates && is_named);
    opening.accept(need, async move |mut session| {
        let mut answers = FuturesOrdered::new();
        let Err(end) =
            serve(&mut session, &producer, next_sequence_id, max_pending, &mut answers).await;
        if matches!(end, End::Fault(_)) {
            let owed = async {
                while let Some(answer) = answers.next().await
                    && session.send([answer.frame]).await.is_ok()
                {}
            };
            _ = timeout(RECEIPTS_TIME, owed).await;
        }
        // Before the session ends, so that the client can reuse the name at once.
        _ = producer.close().await;
        session.close(end).await;
    })
}

async fn serve(
    session: &mut Session,
    producer: &Producer,
    mut next_sequence_id: Option<u64>,
    max_pending: usize,
    answers: &mut FuturesOrdered<BoxFuture<'static, Answer>>,
) -> Result<std::convert::Infallible, End> {
    let broker = session.broker.clone();
    let mut lapse = pin!(session.lapse());
    let unreceipted = &broker.unreceipted(producer.topic_id());
    // A message that waits for room. Receipts go on meanwhile.
    let mut queuing: Option<BoxFuture<(Option<String>, Queued)>> = None;
    loop {
        let has_room = queuing.is_none() && answers.len() < max_pending;
        tokio::select! {
            end = &mut lapse => return Err(end),
            Some(first) = answers.next() => {
                let ready = std::iter::from_fn(|| answers.next().now_or_never().flatten());
                let ready = Vec::from_iter([first].into_iter().chain(ready));
                let has_failed = ready.iter().any(|it| it.has_failed);
                session.send(Vec::from_iter(ready.into_iter().map(|it| it.frame))).await?;
                // No later id may be stored before that one, or its resend would pass for a duplicate.
                if has_failed && next_sequence_id.is_some() {
                    let cause = "a send has failed; open a session with the sequence id before it";
                    return Err(Fault(Code::Unknown, cause.to_owned()).into());
                }
            }
            Some((context, queued)) = OptionFuture::from(queuing.as_mut()) => {
                queuing = None;
                answers.push_back(answer(session, context, queued).boxed());
            }
            event = session.next(), if has_room => {
                let Event::Frame(text) = event? else {
                    session.keep_alive().await?;
                    continue;
                };
                let parse = session.convert(text.len(), move || frames::parse_send(&text, unix_millis()));
                let (context, mut message) = parse.await?;
                if let (Ok(message), Some(next)) = (&mut message, &mut next_sequence_id) {
                    message.sequence_id = Some(std::mem::replace(next, *next + 1));
                }
                let enqueue = async move { Ok(unreceipted.enqueue(producer, message?, None).await?) };
                queuing = Some(enqueue.map(|queued| (context, queued)).boxed());
            }
        }
    }
}

fn answer(
    session: &Session,
    context: Option<String>,
    queued: Queued,
) -> impl Future<Output = Answer> + use<> {
    let held =
        context.as_ref().map_or(0, String::len) + queued.as_ref().err().map_or(0, |it| it.1.len());
    let charge = session.account.charge(ITEM_BYTES + held);
    let has_partitions = session.has_partitions;
    async move {
        let _charge = charge;
        let was_queued = queued.is_ok();
        let id = async { Ok(frames::encode_id(queued?.await?.id, has_partitions)) }.await;
        Answer { has_failed: was_queued && id.is_err(), frame: frames::receipt(id, context) }
    }
}
