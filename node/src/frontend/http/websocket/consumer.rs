//! A consumer's or a reader's session.

use std::pin::pin;
use std::time::Duration;

use axum::response::Response;
use futures::FutureExt;
use futures::future::OptionFuture;
use geminga_client::{Consumer, ConsumerBuilder, Place, Received, SubscriptionType};
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::{Error, ErrorKind, MessageId, Result};
use tokio::time::{Instant, sleep_until};

use super::frames::{self, Code, Command, Fault, bad_json};
use super::options::Options;
use super::session::{End, Event, Session};
use super::unacked::Unacked;
use super::{Opening, refusal};
use crate::audit::{Act, Kind};
use crate::broker::Need;
use crate::frontend::http::reply::Refusal;

const MAX_QUEUE_SIZE: u32 = 1000;
/// Messages that are ready share a write, up to this size.
const BUNCH_BYTES: usize = 64 << 10;
const TRACKED_BYTES: usize = 160;
const STRAY_ACKS_AT_ONCE: u64 = 100;

/// What holds delivery back.
enum Flow {
    /// That many may be unacked.
    Window(u32),
    /// Each takes one of the permits that the client has given.
    Pull(u64),
    /// A reader's acks name nothing that counts. Each frame gives a permit back.
    Reader { permits: u32, most: u32 },
}

struct Feed {
    consumer: Consumer,
    subscription: String,
    flow: Flow,
    unacked: Unacked,
    /// A reader begins after this message.
    start: Option<MessageId>,
    /// Taken ahead, which is how the end of the topic shows.
    next: Option<Received>,
    has_ended: bool,
    /// Of messages that this session was not sent, or has handed back.
    stray_acks: u64,
}

fn queue_size(options: &mut Options) -> Result<u32> {
    // Encrypted messages end the session, as nothing here could give them out.
    options.choice("cryptoFailureAction", &[("FAIL", ())])?;
    Ok(options.number("receiverQueueSize")?.unwrap_or(MAX_QUEUE_SIZE).clamp(1, MAX_QUEUE_SIZE))
}

pub async fn open(mut opening: Opening) -> Result<Response, Refusal> {
    let need = Need::Subscribe(opening.topic.clone(), opening.subscription.clone());
    opening.authorize(&need).await?;
    let (builder, flow, unacked) = plan(&mut opening).map_err(refusal)?;
    attach(opening, need, builder, flow, unacked, None).await
}

fn plan(opening: &mut Opening) -> Result<(ConsumerBuilder, Flow, Unacked)> {
    use SubscriptionType::{Exclusive, Failover, KeyShared, Shared};

    let Opening { broker, caller, remote, topic, subscription, options, .. } = opening;
    let types = [
        ("Exclusive", Exclusive),
        ("Shared", Shared),
        ("Failover", Failover),
        ("Key_Shared", KeyShared),
    ];
    let starts = [("Latest", Place::Latest), ("Earliest", Place::Earliest)];
    let kind = options.choice("subscriptionType", &types)?;
    let is_temporary =
        options.choice("subscriptionMode", &[("Durable", false), ("NonDurable", true)])?;
    if is_temporary && kind != Exclusive {
        let cause =
            "a NonDurable subscription must be Exclusive, or a failover would lose its place";
        return Err(Error::unsupported(cause));
    }
    let mut builder = (broker.client_for(caller).consumer(&topic.to_string(), subscription))
        .subscription_type(kind)
        .temporary(is_temporary)
        .start_at(options.choice("subscriptionInitialPosition", &starts)?)
        .name(options.text("consumerName").unwrap_or_default())
        .priority(options.number("priorityLevel")?.unwrap_or(0))
        // The session keeps the delay, since an ack timeout has none.
        .nack_delay(Duration::ZERO);
    match (options.number("maxRedeliverCount")?, options.text("deadLetterTopic")) {
        (None, None) => {}
        (None, Some(_)) => return Err(Error::invalid("deadLetterTopic needs maxRedeliverCount")),
        (Some(count), to) => {
            broker.check_dead_letters(caller, topic, subscription, to.as_deref())?;
            builder = builder.dead_letter(count, to.as_deref());
        }
    }
    let ack_timeout = options.millis("ackTimeoutMillis")?.filter(|it| !it.is_zero());
    let nack_delay =
        options.millis("negativeAckRedeliveryDelay")?.unwrap_or(Duration::from_secs(60));
    let size = queue_size(options)?;
    let flow = if options.flag("pullMode")? { Flow::Pull(0) } else { Flow::Window(size) };
    let builder = broker.metered(builder, topic, remote.account.clone(), size);
    Ok((builder, flow, Unacked::new(ack_timeout, nack_delay)))
}

pub async fn open_reader(mut opening: Opening) -> Result<Response, Refusal> {
    let need = Need::Consume(opening.topic.clone());
    opening.authorize(&need).await?;
    let Opening { broker, caller, remote, topic, options, .. } = &mut opening;
    let size = queue_size(options).map_err(refusal)?;
    let place =
        start_of(options.text("messageId").as_deref(), topic.partition()).map_err(refusal)?;
    let builder = broker.client_for(caller).reader(&topic.to_string()).start_at(place);
    let builder = builder.name(options.text("readerName").unwrap_or_default());
    let builder = broker.metered(builder, topic, remote.account.clone(), size);
    let start = if let Place::Id(id) = place { Some(id) } else { None };
    let flow = Flow::Reader { permits: size, most: size };
    attach(opening, need, builder, flow, Unacked::new(None, Duration::ZERO), start).await
}

fn start_of(given: Option<&str>, partition: Option<u32>) -> Result<Place> {
    let id = match given {
        None | Some("latest") => return Ok(Place::Latest),
        Some("earliest") => return Ok(Place::Earliest),
        Some(id) => frames::decode_id(id, partition)?,
    };
    Ok(match id.position.ledger as i64 {
        ..0 => Place::Earliest,
        i64::MAX => Place::Latest,
        _ => Place::Id(id),
    })
}

async fn attach(
    opening: Opening,
    need: Need,
    builder: ConsumerBuilder,
    flow: Flow,
    unacked: Unacked,
    start: Option<MessageId>,
) -> Result<Response, Refusal> {
    let Opening { broker, caller, options, .. } = &opening;
    options.refuse_the_rest().map_err(refusal)?;
    let largest = broker.settings.max_assembled_bytes.min(MAX_MESSAGE_SIZE_LIMIT);
    let subscribe = builder.max_assembled_bytes(largest).subscribe();
    let consumer = broker.audited(caller, &need, subscribe).await.map_err(refusal)?;
    let subscription = opening.subscription.clone();
    let feed = Feed {
        consumer,
        subscription,
        flow,
        unacked,
        start,
        next: None,
        has_ended: false,
        stray_acks: 0,
    };
    opening.accept(need, |session| feed.run(session))
}

impl Feed {
    async fn run(mut self, mut session: Session) {
        // Each comes before the session's end, so that the client can subscribe again at once.
        let end = match self.serve(&mut session).await {
            Ok(()) => self.unsubscribe(&mut session).await,
            Err(end) => match (self.consumer.close().await, end) {
                // An answer to its close would tell the client that its acks are stored.
                (Err(_), End::Closed) => return,
                (_, end) => end,
            },
        };
        session.close(end).await;
    }

    async fn unsubscribe(self, session: &mut Session) -> End {
        let act = || {
            Act::new(Kind::Change, "delete_subscription", &session.topic)
                .on_subscription(&self.subscription)
        };
        let attempt = session.broker.auth.attempt(&session.caller, act);
        let error = attempt.of(self.consumer.unsubscribe()).await.err();
        error.map_or(End::Closed, |error| Fault(Code::Subscribe, error.to_string()).into())
    }

    /// Returns `Ok` if the client wants to unsubscribe.
    async fn serve(&mut self, session: &mut Session) -> Result<(), End> {
        let mut lapse = pin!(session.lapse());
        let mut tracked = session.account.charge(0);
        loop {
            let can_deliver = self.next.is_some() && self.has_permit();
            let next_bytes = self.next.as_ref().map_or(0, |it| it.message.encoded_size());
            tracked.set(next_bytes + self.unacked.len() * TRACKED_BYTES);
            tokio::select! {
                // Acks come first, or a timer could hand back a message whose ack is waiting.
                biased;
                end = &mut lapse => return Err(end),
                event = session.next() => match event? {
                    Event::KeepAlive => {
                        self.look_past_the_end()?;
                        session.keep_alive().await?;
                    }
                    Event::Frame(text) => {
                        let parse = session.convert(text.len(), move || serde_json::from_str(&text));
                        if self.obey(session, parse.await?).await? {
                            return Ok(());
                        }
                    }
                },
                Some(()) = OptionFuture::from(self.unacked.next_due().map(sleep_until)) => {
                    while let Some(id) = self.unacked.take_due(Instant::now()) {
                        // It fails if its segment has gone to another consumer, with the message.
                        _ = self.consumer.nack(id);
                    }
                }
                received = self.consumer.receive(), if self.next.is_none() && !self.has_ended => {
                    self.take(received)?;
                }
                () = std::future::ready(()), if can_deliver => self.deliver(session).await?,
            }
        }
    }

    fn has_permit(&self) -> bool {
        self.unacked.has_room()
            && match self.flow {
                Flow::Window(size) => self.unacked.with_client() < size as usize,
                Flow::Pull(permits) => permits > 0,
                Flow::Reader { permits, .. } => permits > 0,
            }
    }

    /// A message that cannot be given out ends the session, as no frame could tell the client of the gap.
    fn take(&mut self, received: Result<Received>) -> Result<(), End> {
        match received {
            Ok(received) => {
                let MessageId { position, batch_index, .. } = received.id;
                // An id with no batch index names its whole entry.
                let is_passed = |start: MessageId| {
                    start.position == position
                        && (start.batch_size == 1 || batch_index <= start.batch_index)
                };
                self.next = (!self.start.is_some_and(is_passed)).then_some(received);
            }
            Err(error) if error.kind() == ErrorKind::Terminated => self.has_ended = true,
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// A seek gives a terminated topic more to deliver.
    fn look_past_the_end(&mut self) -> Result<(), End> {
        let received =
            std::mem::take(&mut self.has_ended).then(|| self.consumer.receive().now_or_never());
        received.flatten().map_or(Ok(()), |it| self.take(it))
    }

    async fn deliver(&mut self, session: &mut Session) -> Result<(), End> {
        let mut bunch = Vec::new();
        let mut bytes = session.account.charge(0);
        let mut taken = Ok(());
        while bytes.bytes() < BUNCH_BYTES
            && self.has_permit()
            && let Some(received) = self.next.take()
        {
            match &mut self.flow {
                Flow::Reader { permits, .. } => *permits -= 1,
                Flow::Pull(permits) => *permits -= 1,
                Flow::Window(_) => {}
            }
            if !matches!(self.flow, Flow::Reader { .. }) {
                self.unacked.on_sent(received.id, Instant::now());
            }
            let size = received.message.encoded_size();
            let has_partitions = session.has_partitions;
            let frame =
                session.convert(size, move || frames::delivery(received, has_partitions)).await?;
            bytes.set(bytes.bytes() + frame.len());
            bunch.push(frame);
            if let Some(received) = self.consumer.receive().now_or_never() {
                taken = self.take(received);
            }
        }
        session.send(bunch).await.and(taken)
    }

    /// Returns whether the client wants to unsubscribe.
    async fn obey(
        &mut self,
        session: &mut Session,
        command: serde_json::Result<Command>,
    ) -> Result<bool, End> {
        let is_reader = matches!(self.flow, Flow::Reader { .. });
        let command =
            if is_reader { command.unwrap_or_default() } else { command.map_err(bad_json)? };
        let partition = session.topic.partition();
        let id = || {
            frames::decode_id(command.message_id.as_deref().unwrap_or_default(), partition)
                .map_err(bad_json)
        };
        match (command.r#type.as_deref(), &mut self.flow) {
            (Some("isEndOfTopic"), _) => {
                self.look_past_the_end()?;
                session.send([frames::end_of_topic(self.has_ended)]).await?;
            }
            (_, Flow::Reader { permits, most }) => *permits = (*permits + 1).min(*most),
            (Some("unsubscribe"), _) => return Ok(true),
            (Some("permit"), flow) => {
                let given = command
                    .permit_messages
                    .ok_or_else(|| bad_json("`permitMessages` is missing"))?;
                if let Flow::Pull(permits) = flow {
                    *permits = permits.saturating_add(given.into());
                }
            }
            (Some("negativeAcknowledge"), _) => {
                let id = id()?;
                if !self.unacked.on_nack(id, Instant::now()) {
                    _ = self.consumer.nack(id);
                }
            }
            // As in Pulsar, any other type is an ack.
            _ => self.ack(id()?).await?,
        }
        Ok(false)
    }

    async fn ack(&mut self, id: MessageId) -> Result<()> {
        if id.batch_index >= id.batch_size {
            return Err(Error::invalid("an id in a batch needs the batch's size"));
        }
        let confirmation = self.consumer.ack(id);
        let is_stray = !self.unacked.remove(id);
        self.stray_acks += u64::from(is_stray);
        // Nothing else bounds how many of those are unconfirmed.
        if !is_stray || !self.stray_acks.is_multiple_of(STRAY_ACKS_AT_ONCE) {
            return Ok(());
        }
        match confirmation.await {
            // A sealed segment is left once all of it is acked.
            Err(error) if error.kind() == ErrorKind::InvalidArgument => Ok(()),
            confirmed => confirmed,
        }
    }
}
