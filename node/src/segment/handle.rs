//! Starts a segment's task, and carries requests to it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use geminga_proto::{Error, Result};
use tokio::sync::{SetOnce, mpsc, oneshot};
use tracing::Instrument;

use super::{Job, Segment};
use crate::broker::{Broker, SegmentKey};

/// How long a producer or consumer waits for a load and for its own attachment.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(15);

const MAX_VERSION_CHARS: usize = 100;

pub type Reply<T> = oneshot::Sender<Result<T>>;

/// When a closed segment becomes free for other nodes.
#[derive(Clone, Copy, Debug)]
pub enum Release {
    Now,
    WithSession,
}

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
        }
    }
}

impl Attachment {
    pub(super) fn replaces(self, holder: Self) -> bool {
        self.instance == holder.instance && self.attempt > holder.attempt
    }
}

#[derive(Clone)]
pub struct SegmentHandle {
    /// Not bounded itself, so that a dropped client can always say so. Each sender bounds its own
    /// requests in flight.
    jobs: mpsc::UnboundedSender<Job>,
    /// Why the task ended.
    fate: Arc<SetOnce<Error>>,
    pub(super) broker: Arc<Broker>,
    pub key: Arc<SegmentKey>,
}

impl SegmentHandle {
    pub fn start(broker: Arc<Broker>, key: SegmentKey) -> Self {
        let (jobs, mut inbox) = mpsc::unbounded_channel();
        let handle =
            Self { jobs, fate: Arc::default(), broker: broker.clone(), key: key.clone().into() };
        let fate = handle.fate.clone();
        let span = tracing::info_span!("segment", topic = %key.name());
        let task = async move {
            // Declared first, so that a panic also frees the segment for another load.
            let mut end =
                End { broker, key, fate, cause: Error::unavailable("the segment's task failed") };
            match serve(&end.broker, &end.key, &mut inbox).await {
                Ok(closer) => {
                    tracing::info!("closed");
                    end.cause = Error::unavailable("it was unloaded");
                    drop(end);
                    _ = closer.send(Ok(()));
                }
                Err(error) => {
                    tracing::warn!(%error, "not serving");
                    end.cause = error;
                }
            }
        };
        tokio::spawn(task.instrument(span));
        handle
    }

    /// Returns when the task has ended, with the reason.
    pub(super) async fn ended(&self) -> Error {
        self.fate.wait().await.clone()
    }

    pub(super) fn tell(&self, job: impl FnOnce(&mut Segment) + Send + 'static) {
        _ = self.jobs.send(Box::new(job));
    }

    /// Queues `job` now, not when polled, and resolves to what it replies.
    pub(super) fn ask<T: Send + 'static, F: FnOnce(&mut Segment, Reply<T>) + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        self.tell(|segment| job(segment, reply));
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

    pub async fn close(&self, release: Release) -> Result<()> {
        self.ask(move |segment, reply| segment.close(release, reply)).await
    }
}

pub(super) async fn attached_in_time<T>(attach: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(ATTACH_TIMEOUT, attach).await.unwrap_or_else(|_| {
        Err(Error::unavailable("the topic did not load in time; a majority of nodes must be up"))
    })
}

async fn serve(
    broker: &Arc<Broker>,
    key: &SegmentKey,
    inbox: &mut mpsc::UnboundedReceiver<Job>,
) -> Result<Reply<()>> {
    let expired = || Error::unavailable("the owner's session has expired");
    let mut sessions = broker.session.current();
    let session = sessions.borrow_and_update().ok_or_else(expired)?;
    // Boxed, so that a loaded segment does not keep the load's memory.
    let serve = async {
        let segment = Box::pin(Segment::load(broker.clone(), key.clone(), session)).await?;
        // Any other kind would tell producers that entries in flight were refused.
        segment.run(inbox).await.map_err(|error| Error::unavailable(error.to_string()))
    };
    tokio::select! {
        outcome = serve => outcome,
        // Only a courtesy to clients. Fences and conditions are what stop a deposed owner.
        _ = sessions.changed() => Err(expired()),
    }
}

struct End {
    broker: Arc<Broker>,
    key: SegmentKey,
    fate: Arc<SetOnce<Error>>,
    cause: Error,
}

impl Drop for End {
    fn drop(&mut self) {
        self.broker.forget_segment(&self.key);
        _ = self.fate.set(self.cause.clone().context(self.key.name()));
    }
}
