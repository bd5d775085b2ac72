//! The `Replication` service, which other clusters call.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use geminga_proto::v1::replicate_request::{Join, Open, Request as Kind};
use geminga_proto::v1::{self, ReplicateRequest, ReplicateResponse};
use geminga_proto::{Error, Result};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tonic::{Request, Response, Streaming};

use super::gate::{caller_of, remote_of};
use super::{Answer, Outbox, Permit, Responses, is_forwarded, out_of_turn, respond};
use crate::audit::{Act, Kind as AuditKind};
use crate::broker::{Broker, Intake, Need};
use crate::cluster::MAX_LANES;
use crate::quota::{Account, Charge};

const REQUESTS_IN_FLIGHT: usize = 1024;
/// A lane is read this far ahead of its turn, or it could use up the window that the others need.
const LANE_DEPTH: usize = 4;

type Lane = mpsc::Receiver<(ReplicateRequest, Charge)>;
/// Where each open call takes its further lanes.
type Calls = Arc<Mutex<HashMap<u64, mpsc::Sender<(u32, Lane)>>>>;

pub struct Service {
    broker: Arc<Broker>,
    calls: Calls,
}

/// One call's requests, from all of its lanes.
struct Lanes {
    calls: Calls,
    id: u64,
    own: Streaming<ReplicateRequest>,
    joining: mpsc::Receiver<(u32, Lane)>,
    joined: BTreeMap<u32, Lane>,
    next: u32,
}

#[tonic::async_trait]
impl v1::replication_server::Replication for Service {
    type ReplicateStream = Responses<ReplicateResponse>;

    async fn greet(&self, request: Request<v1::Empty>) -> Answer<v1::Greeting> {
        self.broker.authorize(&caller_of(&request)?, &Need::Replicate).await?;
        self.broker.readiness()?;
        Ok(Response::new(self.broker.greeting()))
    }

    async fn replicate(
        &self,
        request: Request<Streaming<ReplicateRequest>>,
    ) -> Answer<Self::ReplicateStream> {
        let caller = caller_of(&request)?;
        let remote = remote_of(&request).clone();
        let is_forwarded = is_forwarded(&request, &caller);
        let mut requests = request.into_inner();
        let permit = Permit::get(&self.broker, caller, Need::Replicate).await?;
        let open = match requests.message().await?.and_then(|it| it.request) {
            Some(Kind::Open(open)) => open,
            Some(Kind::Join(join)) => return self.join(permit, remote.account, join, requests),
            _ => return Err(out_of_turn("open").into()),
        };
        let attempt = self.broker.auth.attempt(&permit.caller, || act_of(&open));
        let opening =
            Intake::open(self.broker.clone(), open, remote.address.to_string(), is_forwarded);
        let (intake, opened) = attempt.of(opening).await?;
        let lanes = Lanes::new(self.calls.clone(), requests);
        respond(permit, remote.account, |outbox| serve(intake, opened, lanes, outbox))
    }
}

fn act_of(open: &Open) -> Act {
    Act::new(AuditKind::Attach, "replicate", &open.topic)
        .with_detail(serde_json::json!({ "origin": open.origin }))
}

impl Service {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, calls: Calls::default() }
    }

    fn join(
        &self,
        permit: Permit,
        account: Account,
        Join { call, lane }: Join,
        mut requests: Streaming<ReplicateRequest>,
    ) -> Answer<Responses<ReplicateResponse>> {
        let (sender, queue) = mpsc::channel(LANE_DEPTH);
        let call = self.calls.lock().get(&call).filter(|_| (1..MAX_LANES).contains(&lane)).cloned();
        call.and_then(|it| it.try_send((lane, queue)).ok())
            .ok_or_else(|| Error::not_found("this node has no such call"))?;
        respond(permit, account, |outbox: Outbox<ReplicateResponse>| async move {
            while let Some(request) = requests.message().await? {
                let charge = outbox.account.charge(request.encoded_len());
                sender
                    .send((request, charge))
                    .await
                    .map_err(|_| Error::unavailable("the call has ended"))?;
            }
            Ok(())
        })
    }
}

impl Lanes {
    fn new(calls: Calls, own: Streaming<ReplicateRequest>) -> Self {
        let id = rand::random();
        let (sender, joining) = mpsc::channel(MAX_LANES as usize);
        calls.lock().insert(id, sender);
        Self { calls, id, own, joining, joined: BTreeMap::new(), next: 0 }
    }

    /// `None` once the sender has no more.
    async fn next(&mut self) -> Result<Option<Kind>> {
        self.joined.extend(std::iter::from_fn(|| self.joining.try_recv().ok()));
        let request = match (self.next, self.joined.get_mut(&self.next)) {
            (0, _) => self.own.message().await?,
            (_, Some(lane)) => lane.recv().await.map(|(request, _)| request),
            (lane, None) => return Err(Error::invalid(format!("the call has no lane {lane}"))),
        };
        let Some(ReplicateRequest { request, next_lane }) = request else { return Ok(None) };
        self.next = next_lane;
        request.map(Some).ok_or_else(|| Error::unsupported("that kind of request is not supported"))
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.id);
    }
}

async fn serve(
    mut intake: Intake,
    opened: ReplicateResponse,
    mut lanes: Lanes,
    outbox: Outbox<ReplicateResponse>,
) -> Result<()> {
    outbox.send(ReplicateResponse { call: lanes.id, ..opened }).await?;
    let room = Semaphore::new(REQUESTS_IN_FLIGHT);
    let (queue, mut queued) = mpsc::unbounded_channel();
    let take = async {
        loop {
            if let Ok(permit) = room.acquire().await {
                permit.forget();
            }
            let taken = match lanes.next().await {
                Ok(None) => return Ok(()),
                Ok(Some(request)) => intake.take(request).await,
                Err(error) => Err(error),
            };
            // A refusal waits its turn too, so that the sender learns what was stored before it.
            let has_failed = taken.is_err();
            _ = queue.send(taken.unwrap_or_else(|error| Box::pin(async { Err(error) })));
            if has_failed {
                return std::future::pending().await;
            }
        }
    };
    let answer = async {
        while let Some(answer) = queued.recv().await {
            outbox.send(answer.await?).await?;
            room.add_permits(1);
        }
        Ok(())
    };
    tokio::select! {
        outcome = take => outcome,
        outcome = answer => outcome,
    }
}
