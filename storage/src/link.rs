//! The way to one bookie: in process for this node's own, and one stream for any other's.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use geminga_proto::transport::{Channel, FRAME_TARGET_BYTES, MAX_FRAME_BYTES};
use geminga_proto::{Error, Result};
use geminga_raft::{MemberId, Metadata, Recipient};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::bookie::{Caching, ReplyTo, Request};
use crate::lapses::Lapses;
use crate::pb::bookie_client::BookieClient;
use crate::{Bookie, LedgerId, pb};

/// How far a bookie may fall behind, over all ledgers, before it is left behind. Well above what
/// the broker lets be unconfirmed, so that the members which form the quorum never reach it.
const BUFFER_BYTES: usize = 96 << 20;
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Link {
    buffer: Arc<Semaphore>,
    route: Route,
    pub lapses: Lapses,
}

enum Route {
    Local(Bookie),
    Remote { remote: Arc<Remote>, _task: AbortOnDropHandle<()> },
}

struct Remote {
    recipient: Recipient,
    metadata: Metadata,
    /// With the address that it dials.
    client: Mutex<Option<(String, BookieClient<Channel>)>>,
    is_up: AtomicBool,
    is_full: AtomicBool,
    /// Absent between connection attempts.
    stream: Mutex<Option<Stream>>,
}

/// Both queues are bounded by the permits in `waiting`.
struct Stream {
    outgoing: mpsc::UnboundedSender<Request>,
    waiting: VecDeque<(ReplyTo, OwnedSemaphorePermit)>,
}

impl Link {
    pub fn local(bookie: Bookie) -> Self {
        Self {
            buffer: Arc::new(Semaphore::new(BUFFER_BYTES)),
            route: Route::Local(bookie),
            lapses: Lapses::default(),
        }
    }

    pub fn remote(metadata: Metadata, member: MemberId) -> Self {
        let recipient = Recipient { member, ..metadata.me().clone() };
        let remote = Arc::new(Remote {
            recipient,
            metadata,
            client: Mutex::default(),
            is_up: AtomicBool::new(false),
            is_full: AtomicBool::new(false),
            stream: Mutex::default(),
        });
        let _task = AbortOnDropHandle::new(tokio::spawn(remote.clone().stay_connected()));
        Self {
            buffer: Arc::new(Semaphore::new(BUFFER_BYTES)),
            route: Route::Remote { remote, _task },
            lapses: Lapses::default(),
        }
    }

    /// Whether its disk was down to the reserve when last heard from.
    pub fn is_full(&self) -> bool {
        match &self.route {
            Route::Local(bookie) => bookie.disk_usage().is_full,
            Route::Remote { remote, .. } => remote.is_full.load(Ordering::Relaxed),
        }
    }

    pub fn is_up(&self) -> bool {
        match &self.route {
            Route::Local(_) => true,
            Route::Remote { remote, .. } => remote.is_up.load(Ordering::Relaxed),
        }
    }

    /// Whether the bookie is up and not far behind.
    pub fn is_keeping_up(&self) -> bool {
        self.is_up() && self.buffer.available_permits() > BUFFER_BYTES / 2
    }

    /// Whether it is halfway to not keeping up.
    pub fn has_long_queue(&self) -> bool {
        self.buffer.available_permits() < BUFFER_BYTES / 4 * 3
    }

    /// Whether it keeps up, and has room.
    pub fn is_fit(&self) -> bool {
        self.is_keeping_up() && !self.is_full()
    }

    /// Requests reach the bookie in the order of the calls. One that cannot be sent is dropped.
    /// Only this node's own bookie heeds `caching`.
    pub fn send(&self, request: Request, caching: Caching, reply_to: ReplyTo) {
        let Ok(permit) = self.buffer.clone().try_acquire_many_owned(request.weight() as u32) else {
            return;
        };
        match &self.route {
            Route::Local(bookie) => bookie.queue(caching, request, reply_to, Some(permit)),
            Route::Remote { remote, .. } => {
                if let Some(stream) = remote.stream.lock().as_mut().filter(|_| self.is_up())
                    && stream.outgoing.send(request).is_ok()
                {
                    stream.waiting.push_back((reply_to, permit));
                }
            }
        }
    }

    /// At least one entry from the start of `range`.
    pub async fn read(&self, ledger: LedgerId, range: Range<u64>) -> Result<Vec<Bytes>> {
        let remote = match &self.route {
            Route::Local(bookie) => return bookie.read(ledger, range).await,
            Route::Remote { remote, .. } => remote,
        };
        let request = pb::ReadRequest { ledger, first: range.start, end: range.end };
        let mut client = remote.client()?;
        Ok(in_time(client.read(remote.recipient.request(request))).await?.entries)
    }

    pub async fn length(&self, ledger: LedgerId) -> Result<u64> {
        let remote = match &self.route {
            Route::Local(bookie) => return bookie.length(ledger).await,
            Route::Remote { remote, .. } => remote,
        };
        let request = remote.recipient.request(pb::LengthRequest { ledger });
        Ok(in_time(remote.client()?.length(request)).await?.length)
    }

    pub async fn lengths(
        &self,
        ledgers: Vec<LedgerId>,
    ) -> Result<std::collections::BTreeMap<LedgerId, u64>> {
        let remote = match &self.route {
            Route::Local(bookie) => return bookie.lengths(ledgers).await,
            Route::Remote { remote, .. } => remote,
        };
        let request = remote.recipient.request(pb::LengthsRequest { ledgers });
        Ok(in_time(remote.client()?.lengths(request)).await?.lengths)
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T> {
    let reply = tokio::time::timeout(READ_TIMEOUT, call).await;
    Ok(reply.map_err(|_| Error::unavailable("it did not answer"))??.into_inner())
}

impl Remote {
    fn client(&self) -> Result<BookieClient<Channel>> {
        let address = self.metadata.peer_address(self.recipient.member);
        let address = address.ok_or_else(|| Error::unavailable("it has no known address"))?;
        let mut known = self.client.lock();
        if let Some((_, client)) = known.as_ref().filter(|(dialled, _)| *dialled == address) {
            return Ok(client.clone());
        }
        let client = BookieClient::new(self.metadata.dialer().dial(&address)?);
        Ok(known.insert((address, client.max_decoding_message_size(MAX_FRAME_BYTES))).1.clone())
    }

    async fn stay_connected(self: Arc<Self>) {
        loop {
            let Err(error) = self.run_stream().await;
            // Dropping the stream fails every request that is waiting on it.
            *self.stream.lock() = None;
            if self.is_up.swap(false, Ordering::Relaxed) {
                tracing::warn!(node = self.recipient.member.node, %error, "lost a bookie");
            }
            self.metadata.look_for(self.recipient.member);
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn run_stream(&self) -> Result<std::convert::Infallible> {
        let (outgoing, queue) = mpsc::unbounded_channel();
        *self.stream.lock() = Some(Stream { outgoing, waiting: VecDeque::new() });
        let request = self.recipient.request(gather(queue));
        let mut replies = self.client()?.write(request).boxed().await?.into_inner();
        self.is_up.store(true, Ordering::Relaxed);
        tracing::info!(node = self.recipient.member.node, "connected to a bookie");

        while let Some(pb::Replies { replies, is_full }) = replies.message().await? {
            self.is_full.store(is_full, Ordering::Relaxed);
            let mut stream = self.stream.lock();
            let waiting = &mut stream.as_mut().expect("only this task removes the stream").waiting;
            for reply in replies {
                let (reply_to, _permit) =
                    waiting.pop_front().ok_or_else(|| Error::internal("an unexpected reply"))?;
                reply_to.send(reply.into());
            }
        }
        Err(Error::unavailable("it closed the stream"))
    }
}

/// Packs whatever is queued into frames.
fn gather(queue: mpsc::UnboundedReceiver<Request>) -> impl futures::Stream<Item = pb::Writes> {
    futures::stream::unfold(UnboundedReceiverStream::new(queue), |mut queue| async move {
        let first = queue.next().await?;
        let mut bytes = first.weight();
        let mut writes = vec![first.into()];
        while bytes < FRAME_TARGET_BYTES
            && let Ok(request) = queue.as_mut().try_recv()
        {
            bytes += request.weight();
            writes.push(request.into());
        }
        Some((pb::Writes { writes }, queue))
    })
}
