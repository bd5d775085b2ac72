//! The entry point, and the look-ups that producers and consumers share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::future::OptionFuture;
use geminga_proto::transport::{Bearer, Channel, Dialer};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{Error, ErrorKind, Result, v1};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::departures::Departures;
use crate::nodes::Nodes;
use crate::producer::{Sharing, Turns};
use crate::{Admin, ConsumerBuilder, OAuth2, ProducerBuilder, TableView, Tls};

/// How long a look-up waits for one node before asking another as well.
const LOOKUP_PATIENCE: Option<Duration> = Some(Duration::from_millis(100));

/// How many idle producers reconnect at once after a failover. Those with something to send do not
/// wait, and so find only this many ahead of them.
const RECONNECTING_AT_ONCE: usize = 128;

/// The address of the node that serves a segment, and the channel by which to reach it.
pub(crate) type Location = (String, Channel);

/// A connection to a cluster. Clones share their connections and their memory limit.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub nodes: Nodes,
    pub operation_timeout: Duration,
    pub memory_limit: usize,
    /// One permit for each byte of messages that have no receipt yet.
    pub memory: Arc<Semaphore>,
    /// The least time that any producer has waited for a receipt, in microseconds.
    pub quickest_receipt: Arc<AtomicU64>,
    pub departures: Departures,
    pub reconnections: Arc<Semaphore>,
    pub turns: Arc<Turns>,
    pub sharing: Sharing,
}

/// Settings for a [`Client`].
#[derive(Clone, Debug)]
pub struct ClientBuilder {
    urls: String,
    credentials: Credentials,
    tls: Option<Tls>,
    operation_timeout: Duration,
    memory_limit: usize,
    turns: u16,
    own_streams: usize,
}

#[derive(Clone, Debug)]
enum Credentials {
    /// An error waits for `connect` to report it.
    Ready(Result<Bearer>),
    FromIssuer(Box<OAuth2>),
}

impl ClientBuilder {
    /// Sets how long to keep trying to create a producer or consumer, confirm an ack, close, or
    /// make an admin call. The default is 30 seconds.
    pub fn operation_timeout(mut self, timeout: Duration) -> Self {
        self.operation_timeout = timeout;
        self
    }

    /// Sets how many bytes all producers together may hold without a receipt. Sending waits while
    /// that much is in use. The default is 32 MiB, and the limit must be below 2 GiB.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// For tests, so that a few producers are enough to have to take turns at a node.
    #[doc(hidden)]
    pub fn turns(mut self, count: u16) -> Self {
        self.turns = count;
        self
    }

    /// For tests, so that a few producers are enough to share a stream to a node.
    #[doc(hidden)]
    pub fn own_streams(mut self, count: usize) -> Self {
        self.own_streams = count;
        self
    }

    /// Signs in with a token. White space around it is ignored.
    pub fn token(self, token: impl Into<String>) -> Self {
        let token = token.into();
        self.token_source(move || token.clone())
    }

    /// Asks `source` for a token at each call, so it must not block. When a token expires,
    /// producers and consumers go on with the next.
    pub fn token_source(mut self, source: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.credentials = Credentials::Ready(Ok(Bearer::new(source)));
        self
    }

    /// Signs in as a user of the nodes' `auth.basic_file`, in place of a token.
    pub fn basic_auth(mut self, user: &str, password: &str) -> Self {
        self.credentials = Credentials::Ready(Bearer::basic(user, password));
        self
    }

    /// Gets a token from an issuer when the client connects, and another halfway through the life
    /// of each.
    pub fn oauth2(mut self, oauth2: OAuth2) -> Self {
        self.credentials = Credentials::FromIssuer(oauth2.into());
        self
    }

    /// Connects by TLS. By default, connections are not encrypted.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Connects to the cluster. If no node accepts a connection, it fails at once and names each
    /// cause.
    pub async fn connect(self) -> Result<Client> {
        let tls = OptionFuture::from(self.tls.clone().map(Tls::load)).await.transpose()?;
        let bearer = match self.credentials.clone() {
            Credentials::Ready(bearer) => bearer?,
            Credentials::FromIssuer(oauth2) => {
                oauth2.sign_in().await.map_err(|error| error.context("cannot get a token"))?
            }
        };
        let nodes = Nodes::connect(&self.urls, Dialer { tls, bearer, ..Dialer::default() }).await?;
        self.build(nodes)
    }

    /// For a node's client of itself, which must not need the node to be reachable yet.
    #[doc(hidden)]
    pub fn connect_lazily(self, dialer: Dialer) -> Result<Client> {
        let nodes = Nodes::lazy(&self.urls, dialer)?;
        self.build(nodes)
    }

    fn build(self, nodes: Nodes) -> Result<Client> {
        let Self { operation_timeout, memory_limit, turns, own_streams, .. } = self;
        if memory_limit == 0 || memory_limit > i32::MAX as usize {
            return Err(Error::invalid("the memory limit must be above 0 and below 2 GiB"));
        }

        let memory = Arc::new(Semaphore::new(memory_limit));
        let quickest_receipt = Arc::new(u64::MAX.into());
        Ok(Client(Arc::new(Shared {
            nodes,
            operation_timeout,
            memory_limit,
            memory,
            quickest_receipt,
            departures: Departures::default(),
            reconnections: Semaphore::new(RECONNECTING_AT_ONCE).into(),
            turns: Turns::new(turns).into(),
            sharing: Sharing::new(own_streams),
        })))
    }
}

impl Client {
    /// Connects with the default settings. See [`Self::builder`].
    pub async fn connect(urls: &str) -> Result<Self> {
        Self::builder(urls).connect().await
    }

    /// Prepares a client. `urls` is one or more gRPC addresses, `HOST:PORT`, separated by commas.
    /// The client learns the other nodes from those.
    pub fn builder(urls: &str) -> ClientBuilder {
        ClientBuilder {
            urls: urls.to_owned(),
            credentials: Credentials::Ready(Ok(Bearer::default())),
            tls: None,
            operation_timeout: Duration::from_secs(30),
            memory_limit: 32 << 20,
            turns: Turns::USUAL_COUNT,
            own_streams: Sharing::USUAL_OWN_STREAMS,
        }
    }

    /// Returns a client that acts under another token, and shares this one's connections and memory
    /// limit.
    pub fn with_token(&self, token: impl Into<String>) -> Self {
        let token = token.into();
        let shared = &*self.0;
        let nodes = shared.nodes.with_bearer(Bearer::new(move || token.clone()));
        Self(Arc::new(Shared {
            nodes,
            memory: shared.memory.clone(),
            quickest_receipt: shared.quickest_receipt.clone(),
            // Its own, since the other's token may not allow a look-up.
            departures: Departures::default(),
            reconnections: shared.reconnections.clone(),
            turns: shared.turns.clone(),
            // Its own too, since a stream that this token cannot open must not fail the other's calls.
            sharing: Sharing::new(shared.sharing.own_streams),
            ..*shared
        }))
    }

    /// Prepares a producer. The topic is created if it does not exist and its namespace allows
    /// that.
    ///
    /// A topic's name is `persistent://TENANT/NAMESPACE/NAME`, `TENANT/NAMESPACE/NAME`, or just
    /// `NAME` in `public/default`.
    pub fn producer(&self, topic: &str) -> ProducerBuilder {
        ProducerBuilder::new(self.clone(), topic)
    }

    /// Prepares a consumer. The topic and the subscription are created if they do not exist and the
    /// policies allow that.
    pub fn consumer(&self, topic: &str, subscription: &str) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), topic, subscription)
    }

    /// Prepares a reader: a consumer on a temporary subscription of its own, which needs no acks.
    pub fn reader(&self, topic: &str) -> ConsumerBuilder {
        self.consumer(topic, &format!("reader-{:016x}", rand::random::<u64>())).temporary(true)
    }

    /// Reads a topic into a map of each key's latest value, and keeps following it.
    pub async fn table_view(&self, topic: &str) -> Result<TableView> {
        TableView::open(self, topic).await
    }

    /// Returns the client for admin calls, which shares this one's connections and credentials.
    pub fn admin(&self) -> Admin {
        Admin::new(self.clone())
    }

    /// Repeats `attempt` while it fails in a way that may pass, up to the operation timeout.
    pub(crate) async fn persist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut last_error = None;
        let attempts = async {
            for pause in backoff() {
                match attempt().await {
                    Err(error) if error.is_retryable() => last_error = Some(error),
                    outcome => return outcome,
                }
                tokio::time::sleep(pause).await;
            }
            unreachable!("the backoff never ends")
        };
        let timeout = self.0.operation_timeout;
        let outcome = tokio::time::timeout(timeout, attempts).await;
        outcome.unwrap_or_else(|_| Err(timed_out("no answer", timeout, last_error.as_ref())))
    }

    pub(crate) async fn locate(&self, segment: &v1::SegmentName) -> Result<Location> {
        let (located, asked) = self.look_up(segment).await?;
        self.location(located, asked)
    }

    /// Asks who owns the segment. The answer comes with the channel of the node that gave it.
    pub(crate) async fn look_up(
        &self,
        segment: &v1::SegmentName,
    ) -> Result<(v1::LocateResponse, Channel)> {
        let locate = |channel| async move {
            let request = v1::LocateRequest { segment: Some(segment.clone()) };
            SegmentsClient::new(channel).locate(request).await
        };
        self.0.nodes.ask(LOOKUP_PATIENCE, locate).await
    }

    /// `asked` leads to the node that gave the answer.
    pub(crate) fn location(&self, located: v1::LocateResponse, asked: Channel) -> Result<Location> {
        if located.relayed {
            return Ok((located.owner, asked));
        }
        for node in &located.nodes {
            self.0.nodes.learn(node)?;
        }
        self.0.nodes.learn(&located.owner).map(|channel| (located.owner, channel))
    }
}

/// The pauses between attempts. They stay short, since failover is quick.
pub(crate) fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(5))
        .with_max_delay(Duration::from_millis(100))
        .with_jitter()
        .without_max_times()
        .build()
}

pub(crate) fn timed_out(what: &str, after: Duration, last_error: Option<&Error>) -> Error {
    let cause = last_error.map(|error| format!(" (last error: {error})")).unwrap_or_default();
    Error::new(ErrorKind::Timeout, format!("{what} within {after:?}{cause}"))
}

/// Returns at the deadline, or never if there is none.
pub(crate) async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
