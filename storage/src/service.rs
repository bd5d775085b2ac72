//! Serves this node's bookie to the others.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use geminga_proto::transport::MAX_FRAME_BYTES;
use geminga_proto::{Error, Result};
use geminga_raft::Recipient;
use tokio::sync::{Semaphore, SetOnce, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic::{Response, Status, Streaming};

use crate::bookie::{Caching, Reply, Request};
use crate::pb::bookie_server::BookieServer;
use crate::{Bookie, pb};

/// How much of one peer's stream may wait for the disk before reading from it pauses.
const QUEUED_BYTES: usize = 32 << 20;
const QUEUED_FRAMES: usize = 1024;

#[derive(Clone)]
pub struct BookieService {
    bookie: Bookie,
    me: Arc<SetOnce<Recipient>>,
}

impl BookieService {
    /// The service answers nothing until [`Self::serve_as`].
    pub fn new(bookie: Bookie) -> Self {
        Self { bookie, me: Arc::default() }
    }

    pub fn add_to(&self, routes: Routes) -> Routes {
        routes
            .add_service(BookieServer::new(self.clone()).max_decoding_message_size(MAX_FRAME_BYTES))
    }

    /// Call it once the cluster has accepted this data directory as the member's current one.
    pub fn serve_as(&self, me: Recipient) {
        _ = self.me.set(me);
    }

    fn admit(&self, headers: &MetadataMap) -> Result<()> {
        self.me.get().ok_or_else(|| Error::unavailable("it is starting"))?.check(headers)
    }
}

type Pending = Result<Vec<oneshot::Receiver<Reply>>>;

#[tonic::async_trait]
impl pb::bookie_server::Bookie for BookieService {
    type WriteStream = BoxStream<'static, Result<pb::Replies, Status>>;

    async fn write(
        &self,
        request: tonic::Request<Streaming<pb::Writes>>,
    ) -> Result<Response<Self::WriteStream>, Status> {
        self.admit(request.metadata())?;
        let (sender, pending) = mpsc::channel(QUEUED_FRAMES);
        let (bookie, mut fullness) = (self.bookie.clone(), self.bookie.watch_fullness());
        fullness.mark_changed();
        tokio::spawn(async move {
            let announce = async {
                while fullness.changed().await.is_ok() && sender.send(Ok(Vec::new())).await.is_ok()
                {
                }
            };
            tokio::select! {
                outcome = submit_writes(&bookie, request.into_inner(), &sender) => if let Err(error) = outcome {
                    _ = sender.send(Err(error)).await;
                },
                () = announce => {}
            }
        });
        let usage = self.bookie.watch_fullness();
        let replies = ReceiverStream::new(pending).then(|frame: Pending| async move {
            let mut replies = Vec::new();
            for reply in frame? {
                replies.push(reply.await.map_err(|_| Error::unavailable("it has stopped"))?.into());
            }
            Ok::<_, Status>(replies)
        });
        let replies = replies
            .map(move |it| Ok(pb::Replies { replies: it?, is_full: usage.borrow().is_full }));
        Ok(Response::new(replies.boxed()))
    }

    async fn read(
        &self,
        request: tonic::Request<pb::ReadRequest>,
    ) -> Result<Response<pb::ReadReply>, Status> {
        self.admit(request.metadata())?;
        let pb::ReadRequest { ledger, first, end } = request.into_inner();
        Ok(Response::new(pb::ReadReply { entries: self.bookie.read(ledger, first..end).await? }))
    }

    async fn length(
        &self,
        request: tonic::Request<pb::LengthRequest>,
    ) -> Result<Response<pb::LengthReply>, Status> {
        self.admit(request.metadata())?;
        Ok(Response::new(pb::LengthReply {
            length: self.bookie.length(request.get_ref().ledger).await?,
        }))
    }

    async fn lengths(
        &self,
        request: tonic::Request<pb::LengthsRequest>,
    ) -> Result<Response<pb::LengthsReply>, Status> {
        self.admit(request.metadata())?;
        Ok(Response::new(pb::LengthsReply {
            lengths: self.bookie.lengths(request.into_inner().ledgers).await?,
        }))
    }
}

async fn submit_writes(
    bookie: &Bookie,
    mut frames: Streaming<pb::Writes>,
    pending: &mpsc::Sender<Pending>,
) -> Result<()> {
    let queued = Arc::new(Semaphore::new(QUEUED_BYTES));
    while let Some(pb::Writes { writes }) = frames.message().await? {
        let mut replies = Vec::with_capacity(writes.len());
        for write in writes {
            let request = Request::try_from(write)?;
            let weight = request.weight().min(QUEUED_BYTES) as u32;
            let permit = queued.clone().acquire_many_owned(weight).await.ok();
            // The writer reads its own bookie.
            replies.push(bookie.submit(Caching::Unwanted, request, permit));
        }
        if pending.send(Ok(replies)).await.is_err() {
            break;
        }
    }
    Ok(())
}
