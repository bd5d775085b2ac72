//! Starts a segment's task, and carries requests to it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use geminga_proto::entry::METADATA_ALLOWANCE;
use geminga_proto::{Error, Result};
use tokio::sync::{SetOnce, mpsc, oneshot};
use tracing::Instrument;

use super::Segment;
use super::task::{self, Request};
use crate::broker::{Broker, SegmentKey};

/// How long a producer or consumer waits for a load and for its own attachment.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(15);

const MAX_VERSION_CHARS: usize = 100;
const MAX_PROPERTIES: usize = 1000;

pub type Reply<T> = oneshot::Sender<Result<T>>;

/// Tells a client that reconnects from a rival.
#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    pub instance: u64,
    pub attempt: u64,
}

/// Who is attached, for stats.
#[derive(Clone, Debug)]
pub struct ClientInfo {
    pub id: u64,
    pub address: String,
    pub version: String,
    pub connected_since: String,
    pub metadata: BTreeMap<String, String>,
    /// It uses Pulsar's protocol.
    pub is_legacy: bool,
}

impl ClientInfo {
    pub fn new(
        id: u64,
        address: Option<SocketAddr>,
        version: &str,
        metadata: BTreeMap<String, String>,
    ) -> Self {
        Self {
            id,
            address: address.map(|address| address.to_string()).unwrap_or_default(),
            version: version.chars().take(MAX_VERSION_CHARS).collect(),
            connected_since: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            metadata,
            is_legacy: false,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let size: usize = self.metadata.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.metadata.len() > MAX_PROPERTIES || size > METADATA_ALLOWANCE {
            return Err(Error::invalid(format!(
                "a producer or consumer may have at most {MAX_PROPERTIES} properties, of {METADATA_ALLOWANCE} bytes in all"
            )));
        }
        Ok(())
    }

    pub fn legacy(self) -> Self {
        Self { is_legacy: true, ..self }
    }
}

impl Attachment {
    pub(super) fn replaces(self, holder: Self) -> bool {
        self.instance == holder.instance && self.attempt > holder.attempt
    }
}

#[derive(Clone)]
pub struct SegmentHandle {
    requests: mpsc::UnboundedSender<Request>,
    /// Why the task ended.
    pub(super) fate: Arc<SetOnce<Error>>,
    pub(super) broker: Arc<Broker>,
    pub key: Arc<SegmentKey>,
}

/// Does not keep the task of a closed segment from ending.
#[derive(Clone)]
pub struct WeakHandle {
    requests: mpsc::WeakUnboundedSender<Request>,
    pub(super) fate: Arc<SetOnce<Error>>,
    key: Arc<SegmentKey>,
}

impl WeakHandle {
    pub fn upgrade(&self, broker: &Arc<Broker>) -> Option<SegmentHandle> {
        Some(SegmentHandle {
            requests: self.requests.upgrade()?,
            fate: self.fate.clone(),
            broker: broker.clone(),
            key: self.key.clone(),
        })
    }
}

impl SegmentHandle {
    pub fn start(broker: Arc<Broker>, key: SegmentKey) -> Self {
        let span = tracing::info_span!("segment", topic = %key.name());
        let (requests, queue) = mpsc::unbounded_channel();
        let handle = Self { requests, fate: Arc::default(), broker, key: key.into() };
        tokio::spawn(task::run(handle.clone(), queue).instrument(span));
        handle
    }

    pub fn downgrade(&self) -> WeakHandle {
        WeakHandle {
            requests: self.requests.downgrade(),
            fate: self.fate.clone(),
            key: self.key.clone(),
        }
    }

    /// Returns when the task has ended, with the reason.
    pub(super) async fn ended(&self) -> Error {
        self.fate.wait().await.clone()
    }

    /// Queues `job`, which does not count as a use.
    pub(super) fn tell(&self, job: impl FnOnce(&mut Segment) + Send + 'static) {
        _ = self.requests.send(Request { job: Box::new(job), is_use: false });
    }

    /// Queues `job` now, not when polled, and resolves to what it replies.
    pub(super) fn ask<T: Send + 'static, F: FnOnce(&mut Segment, Reply<T>) + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        _ = self
            .requests
            .send(Request { job: Box::new(|segment| job(segment, reply)), is_use: true });
        let fate = self.fate.clone();
        async move {
            tokio::select! {
                biased;
                Ok(answer) = answer => answer,
                cause = fate.wait() => Err(cause.clone()),
            }
        }
    }

    /// Asks a question that the task can answer at once.
    pub(super) async fn query<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Segment) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|segment, reply| _ = reply.send(look(segment))).await
    }

    /// Like [`Self::ask`], but no use of the segment. It fails if that is closed meanwhile.
    pub(super) async fn ask_passively<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Segment, Reply<T>) + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(|segment| job(segment, reply));
        let closed = || Error::unavailable(format!("{} is no longer loaded here", self.key.name()));
        answer.await.unwrap_or_else(|_| Err(self.fate.get().cloned().unwrap_or_else(closed)))
    }

    /// Like [`Self::query`], but no use of the segment.
    pub(super) async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Segment) -> T + Send + 'static,
    ) -> Result<T> {
        self.ask_passively(|segment, reply| _ = reply.send(Ok(look(segment)))).await
    }
}

pub(super) async fn attached_in_time<T>(attach: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(ATTACH_TIMEOUT, attach).await.unwrap_or_else(|_| {
        Err(Error::unavailable("the topic did not load in time; a majority of nodes must be up"))
    })
}
