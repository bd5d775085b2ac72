//! A tap on the `Segments` service, for a cluster with `listen.relay` on. It can also interleave
//! chunks, which no node does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use futures::stream::BoxStream;
use geminga_client::Client;
use geminga_proto::entry::Entry;
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::v1::segments_server::{Segments, SegmentsServer};
use geminga_proto::v1::{self, consume_response, produce_request, produce_response};
use geminga_proto::{Error, transport};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use super::Trap;
use crate::Cluster;

type Answer<T> = Result<Response<BoxStream<'static, Result<T, Status>>>, Status>;

pub struct GrpcTap {
    pub trap: Arc<Trap>,
    /// It talks only to the tap, so it makes no admin calls.
    pub client: Client,
    interleaved: Arc<AtomicUsize>,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl GrpcTap {
    pub async fn start(cluster: &Cluster) -> Self {
        let service = Service {
            nodes: cluster.nodes().map(|node| cluster.channel(node)).collect(),
            turn: 0.into(),
            trap: Arc::default(),
            interleaved: Arc::default(),
        };
        let trap = service.trap.clone();
        let interleaved = service.interleaved.clone();
        let address = (cluster.ip(50), 6660).into();
        let incoming = TcpIncoming::bind(address).unwrap().with_nodelay(Some(true));
        let server = transport::server()
            .add_service(SegmentsServer::new(service))
            .serve_with_incoming(incoming);
        let _server = AbortOnDropHandle::new(tokio::spawn(server));
        Self {
            trap,
            interleaved,
            _server,
            client: Client::connect(&address.to_string()).await.unwrap(),
        }
    }

    /// The next consumer's first `chunks` entries are held, and sent in the order of their chunk numbers.
    pub fn interleave(&self, chunks: usize) {
        self.interleaved.store(chunks, Ordering::Relaxed);
    }
}

struct Service {
    nodes: Vec<Channel>,
    turn: AtomicUsize,
    trap: Arc<Trap>,
    interleaved: Arc<AtomicUsize>,
}

impl Service {
    fn next_node(&self) -> SegmentsClient<Channel> {
        SegmentsClient::new(
            self.nodes[self.turn.fetch_add(1, Ordering::Relaxed) % self.nodes.len()].clone(),
        )
    }
}

/// Gives a broken connection to a node the status that a node would.
fn as_ours(status: Status) -> Status {
    Error::from(status).into()
}

fn cut() -> Status {
    Error::unavailable("the tap cut the link").into()
}

fn respond<T: Send + 'static, F>(
    relay: impl FnOnce(mpsc::UnboundedSender<Result<T, Status>>) -> F,
) -> Answer<T>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, responses) = mpsc::unbounded_channel();
    let relaying = relay(sender.clone());
    tokio::spawn(async move {
        relaying.await.map_err(|status| sender.send(Err(as_ours(status))).is_ok())
    });
    Ok(Response::new(UnboundedReceiverStream::new(responses).boxed()))
}

fn until_broken<T>(requests: Request<Streaming<T>>) -> impl futures::Stream<Item = T> {
    tokio_stream::StreamExt::map_while(requests.into_inner(), Result::ok)
}

#[tonic::async_trait]
impl Segments for Service {
    type WatchLayoutStream = BoxStream<'static, Result<v1::Layout, Status>>;
    type ProduceStream = BoxStream<'static, Result<v1::ProduceResponse, Status>>;
    type ProduceManyStream = BoxStream<'static, Result<v1::ProduceManyResponse, Status>>;
    type ConsumeStream = BoxStream<'static, Result<v1::ConsumeResponse, Status>>;

    async fn watch_layout(&self, request: Request<v1::WatchLayoutRequest>) -> Answer<v1::Layout> {
        Ok(self
            .next_node()
            .watch_layout(request.into_inner())
            .await
            .map_err(as_ours)?
            .map(StreamExt::boxed))
    }

    async fn leave_group(
        &self,
        request: Request<v1::LeaveGroupRequest>,
    ) -> Result<Response<v1::Empty>, Status> {
        self.next_node().leave_group(request.into_inner()).await.map_err(as_ours)
    }

    async fn locate(
        &self,
        request: Request<v1::LocateRequest>,
    ) -> Result<Response<v1::LocateResponse>, Status> {
        self.next_node().locate(request.into_inner()).await.map_err(as_ours)
    }

    async fn produce(
        &self,
        requests: Request<Streaming<v1::ProduceRequest>>,
    ) -> Answer<v1::ProduceResponse> {
        let (trap, sends) = (self.trap.clone(), self.trap.clone());
        // The SDK may leave a stalled stream by itself, and its next one is not the stalled link.
        let is_spared = trap.is_holding();
        let requests = until_broken(requests).map(move |mut request| {
            if let Some(produce_request::Request::Entries(sent)) = &mut request.request {
                sent.entries.retain(|_| is_spared || sends.passes_send());
            }
            request
        });
        let mut responses = self.next_node().produce(requests).await.map_err(as_ours)?.into_inner();
        respond(|client| async move {
            use produce_response::Response::Receipts;
            while let Some(response) = responses.message().await? {
                let Some(Receipts(all)) = response.response else {
                    _ = client.send(Ok(response));
                    continue;
                };
                for receipt in all.receipts {
                    trap.passes_receipt().await.then_some(()).ok_or_else(cut)?;
                    let one = Receipts(produce_response::Receipts {
                        receipts: vec![receipt],
                        ..Default::default()
                    });
                    _ = client.send(Ok(v1::ProduceResponse { response: Some(one) }));
                }
            }
            Ok(())
        })
    }

    async fn produce_many(
        &self,
        _: Request<Streaming<v1::ProduceManyRequest>>,
    ) -> Answer<v1::ProduceManyResponse> {
        Err(Status::unimplemented("the tap follows only calls with streams of their own"))
    }

    async fn consume(
        &self,
        requests: Request<Streaming<v1::ConsumeRequest>>,
    ) -> Answer<v1::ConsumeResponse> {
        let (trap, mut wanted) = (self.trap.clone(), self.interleaved.swap(0, Ordering::Relaxed));
        let mut responses =
            self.next_node().consume(until_broken(requests)).await.map_err(as_ours)?.into_inner();
        respond(|client| async move {
            use consume_response::Response::Entries;
            let mut held = Vec::new();
            while let Some(response) = responses.message().await? {
                let Some(Entries(all)) = response.response else {
                    _ = client.send(Ok(response));
                    continue;
                };
                held.extend(all.entries);
                if held.len() < wanted {
                    continue;
                }
                held[..std::mem::take(&mut wanted)].sort_by_key(|it| {
                    Entry::parse(it.data.clone()).unwrap().chunk().unwrap().index
                });
                for entry in held.drain(..) {
                    let one = Entries(consume_response::Entries { entries: vec![entry] });
                    _ = client.send(Ok(v1::ConsumeResponse { response: Some(one) }));
                    trap.survives_delivery().await.then_some(()).ok_or_else(cut)?;
                }
            }
            Ok(())
        })
    }
}
