//! The gRPC front end: `Messaging`, `Segments`, `Replication` and `Admin`, with health and reflection.

mod admin;
mod audited;
mod gate;
mod layouts;
mod messaging;
mod origin;
mod parts;
mod permit;
mod produce;
mod produce_many;
mod producer_pool;
mod relay;
mod replication;
mod segments;
mod subscribe;
mod transactions;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::v1::admin_server::AdminServer;
use geminga_proto::v1::messaging_server::MessagingServer;
use geminga_proto::v1::replication_server::ReplicationServer;
use geminga_proto::v1::segments_server::SegmentsServer;
use geminga_proto::{Error, ErrorKind, Result, v1};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

pub use gate::{serve_clients, serve_peers};

use crate::auth::Caller;
use crate::broker::Broker;
use crate::cluster::FORWARDED_HEADER;
use crate::quota::{Account, Charge};
use permit::Permit;

type Answer<T> = Result<Response<T>, Status>;
type Responses<T> = BoxStream<'static, Result<T, Status>>;

pub fn routes(broker: Arc<Broker>) -> Result<(Routes, Health)> {
    let request_limit = request_limit(&broker);
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let bad_descriptors =
        |error: tonic_reflection::server::Error| Error::internal(error.to_string());
    let segments = SegmentsServer::new(segments::Service(broker.clone()));

    let messaging = MessagingServer::new(messaging::Service::new(broker.clone()));
    let replication = ReplicationServer::new(replication::Service::new(broker.clone()));
    let routes = Routes::new(health)
        .add_service(reflection().build_v1().map_err(bad_descriptors)?)
        .add_service(reflection().build_v1alpha().map_err(bad_descriptors)?)
        .add_service(segments.max_decoding_message_size(request_limit))
        .add_service(messaging.max_decoding_message_size(request_limit))
        .add_service(replication.max_decoding_message_size(request_limit))
        .add_service(AdminServer::new(admin::Service(broker)));
    Ok((routes, Health(reporter)))
}

/// Roomy, so that a message somewhat over the limit gets an error that names the setting.
fn request_limit(broker: &Broker) -> usize {
    broker.settings.max_message_size + 4 * FRAME_TARGET_BYTES
}

pub struct Health(HealthReporter);

impl Health {
    pub async fn set(&self, is_ready: bool) {
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        let services = [
            "",
            v1::admin_server::SERVICE_NAME,
            v1::messaging_server::SERVICE_NAME,
            v1::segments_server::SERVICE_NAME,
        ];
        for service in services {
            self.0.set_service_status(service, status).await;
        }
    }
}

type Bunch<T> = (Vec<Result<T, Status>>, Option<Charge>);

/// The sending side of a response stream. It holds what one call gave it, so a client that does not
/// read holds up only its own stream.
struct Outbox<T> {
    queue: mpsc::Sender<Bunch<T>>,
    account: Account,
}

impl<T: prost::Message> Outbox<T> {
    async fn send(&self, response: T) -> Result<()> {
        self.send_all([response]).await
    }

    /// They are all ready at once, and so share frames and writes.
    async fn send_all(&self, responses: impl IntoIterator<Item = T>) -> Result<()> {
        let responses = Vec::from_iter(responses.into_iter().map(Ok::<_, Status>));
        if responses.is_empty() {
            return Ok(());
        }
        let bytes: usize = responses.iter().flatten().map(T::encoded_len).sum();
        let charge = self.account.charge(bytes + size_of_val(&responses[..]));
        self.queue
            .send((responses, Some(charge)))
            .await
            .map_err(|_| Error::unavailable("the client has gone"))
    }
}

/// Whether another node has sent the request here as the owner, so that it goes no further.
fn is_forwarded<T>(request: &tonic::Request<T>, caller: &Caller) -> bool {
    caller.is_trusted && request.metadata().contains_key(FORWARDED_HEADER)
}

/// Runs `serve` until it ends, the permit lapses or the client goes. Its error ends the stream.
fn respond<T: Send + 'static, F>(
    permit: Permit,
    account: Account,
    serve: impl FnOnce(Outbox<T>) -> F,
) -> Answer<Responses<T>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, responses) = mpsc::channel(1);
    let serving = serve(Outbox { queue: sender.clone(), account });
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = permit.during(serving) => outcome,
            () = sender.closed() => return,
        };
        if let Err(error) = outcome {
            _ = sender.send((vec![Err(error.into())], None)).await;
        }
    });
    let each = |(responses, _charge)| futures::stream::iter(responses);
    Ok(Response::new(ReceiverStream::new(responses).flat_map(each).boxed()))
}

fn out_of_turn(first: &str) -> Error {
    Error::invalid(format!("a stream's first request, and only its first, must be `{first}`"))
}

/// Refuses enum values from a newer client, which would otherwise be read as the default.
fn known<E: TryFrom<i32>>(what: &str, value: i32) -> Result<E> {
    E::try_from(value)
        .map_err(|_| Error::new(ErrorKind::Unsupported, format!("{what} {value} is not supported")))
}
