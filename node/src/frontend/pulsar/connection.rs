//! One client connection: keep-alive, and routing each command to its task.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use geminga_proto::entry::METADATA_ALLOWANCE;
use geminga_proto::pulsar::{self, Command, Frame, Nothing};
use geminga_proto::{Error, Result};
use parking_lot::Mutex;
use tokio::io::AsyncRead;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::io::InspectReader;

use super::client::{APACHES_RUST, Client};
use super::holders::Holders;
use super::input::Input;
use super::outbox::Outbox;
use super::renewal::until_expiry;
use super::stale_sends::Arrival;
use super::{consumer, lookup, producer, scalable, translate, watcher};
use crate::auth::Caller;
use crate::broker::{Broker, Links};
use crate::frontend::listen::Accepted;
use crate::quota::Charge;

const PROTOCOL_VERSION: i32 = 21;

/// A silent client is pinged after this long, and dropped after as long again.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// The commands that may wait for their tasks. Reading pauses beyond it.
const QUEUED_BYTES: usize = 1 << 20;
const COMMAND_OVERHEAD: usize = 256;
/// How much larger a command may be once it is decoded.
const DECODED_FACTOR: usize = 16;
/// A producer's or consumer's task, and its place in the segment.
const ATTACHMENT_BYTES: usize = 8 << 10;
/// A watcher's compiled pattern, and its room for matching.
const PATTERN_BYTES: usize = 64 << 10;
/// Large acks and schemas must fit, however small messages are limited to be.
const MIN_FRAME_LIMIT: usize = 5 << 20;

pub type Queued = (Frame, Room);
pub type Inbox = mpsc::UnboundedReceiver<Queued>;

/// A frame's place in the connection's queue.
pub struct Room {
    _share: OwnedSemaphorePermit,
    charge: Charge,
    pub arrival: Arrival,
}

/// A task, by the id that its client gave it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TaskId {
    Producer(u64),
    Consumer(u64),
    Watcher(u64),
    LayoutWatch(u64),
    NamespaceWatch(u64),
    Member(u64),
}

impl TaskId {
    /// The task that a command is for. One that opens a session of Pulsar 5's is for none, and
    /// takes the place of any that has its id.
    fn of(command: &Command) -> Option<Self> {
        Some(match command {
            Command::Producer(pulsar::Producer { producer_id: id, .. })
            | Command::Publish(pulsar::Publish { producer_id: id, .. })
            | Command::CloseProducer(pulsar::Close { id, .. }) => Self::Producer(*id),
            Command::WatchTopics(pulsar::WatchTopics { watcher_id: id, .. })
            | Command::CloseWatcher(pulsar::CloseWatcher { watcher_id: id, .. }) => {
                Self::Watcher(*id)
            }
            Command::CloseLayoutWatch(close) => Self::LayoutWatch(close.id),
            Command::CloseNamespaceWatch(close) => Self::NamespaceWatch(close.id),
            Command::Leave(leave) => Self::Member(leave.consumer_id),
            command => Self::Consumer(consumer::addressee(command)?),
        })
    }
}

pub async fn serve(
    socket: Accepted,
    input: Input,
    connect: pulsar::Connect,
    caller: Caller,
    broker: Arc<Broker>,
    holders: Arc<Holders>,
) -> Result<()> {
    let peer = socket.remote.address;
    let may_renew = connect.features.is_some_and(|it| it.auth_refresh());
    let account = socket.remote.account.clone();
    let (reader, writer) = tokio::io::split(socket);
    let (renewals, renewed) = mpsc::channel(1);
    let (outbox, write) = Outbox::new(writer, account.clone());
    let protocol = connect.protocol_version().min(PROTOCOL_VERSION);
    let connected = pulsar::Connected {
        server_version: format!("Geminga {}", env!("CARGO_PKG_VERSION")),
        protocol_version: Some(protocol),
        max_message_size: Some(broker.settings.max_message_size as i32),
        features: Some(pulsar::connected::Features {
            topic_watchers: Some(true),
            metadata_without_auto_creation: Some(true),
            watcher_reconciliation: Some(true),
            scalable_topics: Some(true),
            coordinator_discovery: Some(true),
        }),
    };
    outbox.send(Command::Connected(connected)).await;
    let mut connection = Connection {
        client: Arc::new(Client {
            wants_entry_metadata: broker.settings.exposes_entry_metadata
                && connect.features.is_some_and(|it| it.broker_entry_metadata()),
            may_follow_layouts: connect.features.is_some_and(|it| it.scalable_topics())
                || connect.client_version.starts_with(APACHES_RUST),
            links: Links::new(broker.clone()),
            liveness: Default::default(),
            holders,
            broker,
            caller: Caller { expires_at: None, ..caller.clone() },
            outbox,
            account,
            peer,
            version: connect.client_version,
            protocol,
            refused_producers: Mutex::default(),
            sends_seen: Default::default(),
        }),
        inboxes: HashMap::new(),
        tasks: JoinSet::new(),
        room: Arc::new(Semaphore::new(QUEUED_BYTES)),
        renewals,
    };
    let client = connection.client.clone();
    tokio::select! {
        ended = connection.read(reader, input) => ended,
        ended = write => ended.map_err(broken),
        error = until_expiry(&client, caller, renewed, may_renew) => Err(error),
        error = std::future::poll_fn(|cx| client.account.poll_shed(cx)) => Err(error),
        error = client.liveness.found_dead() => Err(error),
    }
}

pub fn broken(error: std::io::Error) -> Error {
    Error::unavailable(error.to_string())
}

struct Connection {
    client: Arc<Client>,
    inboxes: HashMap<TaskId, mpsc::UnboundedSender<Queued>>,
    /// Dropped with the connection, which detaches every producer and consumer.
    tasks: JoinSet<()>,
    room: Arc<Semaphore>,
    renewals: mpsc::Sender<Vec<u8>>,
}

impl Connection {
    async fn read(&mut self, socket: impl AsyncRead + Unpin, mut input: Input) -> Result<()> {
        let client = self.client.clone();
        // Any bytes will do, as a large frame may be slow to arrive.
        let mut socket = InspectReader::new(socket, |_| client.liveness.heard.notify_waiters());
        let limit =
            self.client.broker.settings.max_message_size.max(MIN_FRAME_LIMIT) + METADATA_ALLOWANCE;
        let outbox = self.client.outbox.clone();
        let mut is_pinged = false;
        loop {
            let frame = match timeout(KEEP_ALIVE, input.next_frame(&mut socket, limit)).await {
                Ok(frame) => frame?,
                Err(_) if is_pinged => {
                    return Err(Error::unavailable("the client has fallen silent"));
                }
                Err(_) => {
                    is_pinged = true;
                    _ = timeout(KEEP_ALIVE, outbox.send(Command::Ping(Nothing {}))).await;
                    continue;
                }
            };
            let Some(frame) = frame else { return Ok(()) };
            is_pinged = false;
            let liveness = &self.client.liveness;
            liveness.is_held_back.store(true, Ordering::Relaxed);

            let size =
                COMMAND_OVERHEAD + DECODED_FACTOR * frame.command.encoded_len() + frame.entry.len();
            let charge = self.client.account.charge(size);
            let mut room =
                pin!(self.room.clone().acquire_many_owned(size.min(QUEUED_BYTES) as u32));
            let room = loop {
                match timeout(KEEP_ALIVE / 3, &mut room).await {
                    Ok(room) => break room.expect("the semaphore is never closed"),
                    // The client's PING is stuck behind what it is held back from sending.
                    Err(_) => outbox.send(Command::Pong(Nothing {})).await,
                }
            };
            liveness.is_held_back.store(false, Ordering::Relaxed);
            let arrival = match client.is_go() {
                true => client.sends_seen.note(&frame, &client.account),
                false => Arrival::default(),
            };
            self.route((frame, Room { _share: room, charge, arrival }));
        }
    }

    fn route(&mut self, queued: Queued) {
        if std::iter::from_fn(|| self.tasks.try_join_next()).count() > 0
            && self.inboxes.len() > 2 * self.tasks.len()
        {
            self.inboxes.retain(|_, inbox| !inbox.is_closed());
        }
        let undelivered = match TaskId::of(&queued.0.command).and_then(|id| self.inboxes.get(&id)) {
            Some(inbox) => inbox.send(queued).err().map(|error| error.0),
            None => Some(queued),
        };
        let Some((frame, room)) = undelivered else { return };

        let client = self.client.clone();
        let bytes = ATTACHMENT_BYTES + room.charge.bytes();
        match frame.command {
            Command::Producer(it) => {
                self.start(TaskId::Producer(it.producer_id), bytes, |inbox| {
                    producer::serve(client, it, inbox)
                });
            }
            Command::Subscribe(it) => {
                self.start(TaskId::Consumer(it.consumer_id), bytes, |inbox| {
                    consumer::serve(client, it, inbox)
                });
            }
            Command::WatchTopics(it) => {
                self.start(TaskId::Watcher(it.watcher_id), bytes + PATTERN_BYTES, |inbox| {
                    watcher::serve(client, it, inbox)
                });
            }
            Command::WatchLayout(it) => {
                self.start(TaskId::LayoutWatch(it.id), bytes, |inbox| {
                    scalable::layout::serve(client, it, inbox)
                });
            }
            Command::WatchNamespace(it) => {
                self.start(TaskId::NamespaceWatch(it.id), bytes, |inbox| {
                    scalable::namespace::serve(client, it, inbox)
                });
            }
            Command::Join(it) => {
                self.start(TaskId::Member(it.consumer_id), bytes, |inbox| {
                    scalable::member::serve(client, it, inbox)
                });
            }
            Command::AuthResponse(renewal) => {
                _ = self
                    .renewals
                    .try_send(renewal.response.and_then(|it| it.data).unwrap_or_default());
            }
            // The client sends these again once it has attached again.
            Command::Publish(_) | Command::Pong(_) => {}
            command => {
                self.tasks.spawn(async move {
                    answer_unattached(&client, command).await;
                    drop(room);
                });
            }
        }
    }

    fn start<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        id: TaskId,
        bytes: usize,
        task: impl FnOnce(Inbox) -> F,
    ) {
        let (sender, inbox) = mpsc::unbounded_channel();
        let charge = self.client.account.charge_standing(bytes);
        self.inboxes.insert(id, sender);
        self.tasks.spawn(task(inbox).map(|()| drop(charge)));
    }
}

/// Answers a command that has no producer or consumer to go to.
pub async fn answer_unattached(client: &Client, command: Command) {
    let answer = match command {
        Command::Ping(_) => Some(Command::Pong(Nothing {})),
        Command::CloseProducer(close) | Command::CloseConsumer(close) => {
            Some(translate::success(close.request_id))
        }
        Command::CloseWatcher(close) => Some(translate::success(close.request_id)),
        Command::Leave(leave) => Some(translate::success(leave.request_id)),
        Command::Publish(_)
        | Command::CloseLayoutWatch(_)
        | Command::CloseNamespaceWatch(_)
        | Command::CloseCoordinatorsWatch(_) => None,
        Command::Producer(pulsar::Producer { request_id, .. })
        | Command::WatchTopics(pulsar::WatchTopics { request_id, .. })
        | Command::Subscribe(pulsar::Subscribe { request_id, .. }) => {
            let error = Error::unavailable("an earlier request for this id is not finished");
            Some(translate::failure(request_id, translate::code(&error), &error))
        }
        command if consumer::addressee(&command).is_some() => {
            consumer::refusal(client, &command).await
        }
        command => {
            let answer = lookup::answer(client, command).await;
            if answer.is_none() {
                tracing::info!(peer = %client.peer, "closing a Pulsar connection that sent a broker's command");
                client.outbox.hang_up();
            }
            answer
        }
    };
    if let Some(answer) = answer {
        client.outbox.send(answer).await;
    }
}

/// Closes an inbox, so that the id can be attached again, and says `last_words`. Then it answers
/// whatever was still queued.
pub async fn finish(
    client: &Client,
    mut inbox: Inbox,
    last_words: impl IntoIterator<Item = Command>,
) {
    inbox.close();
    client.outbox.send_all(last_words.into_iter().map(Frame::from).collect()).await;
    while let Some((frame, _room)) = inbox.recv().await {
        answer_unattached(client, frame.command).await;
    }
}
