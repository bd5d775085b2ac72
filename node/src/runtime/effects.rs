//! Carries out a segment's effects.

use futures::FutureExt;
use futures::future::{OptionFuture, try_join_all};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::Txn;
use geminga_storage::backup::first_own_revision;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::compaction::Run;
use super::driver::{Closed, Driver, taken_over};
use super::handle::Waiter;
use super::reading::{Counter, Readings, search};
use super::{Answered, Client, Hold};
use crate::model::links::peer_of;
use crate::model::records::Participant;
use crate::model::transaction::{Status, block_of};
use crate::segment::compaction::Plan;
use crate::segment::{Answer, CatchUp, Effect, Input, MetadataWrite, Read, Stored, Ticket};

impl Driver {
    pub(super) fn carry_out(&mut self, effect: Effect) -> Result<()> {
        let clients = &mut self.in_flight.clients;
        match effect {
            Effect::Reply(ticket, answer) => self.reply(ticket, answer),
            Effect::Queued(id) => {
                if let Some(Client::Producer { queued, .. }) = clients.get_mut(&id) {
                    queued.take().map(|queued| queued.send(()));
                }
            }
            Effect::Evict(id, cause) => match clients.get(&id) {
                Some(Client::Producer { evicted, .. }) => _ = evicted.set(cause),
                Some(Client::Consumer { status, .. }) => {
                    status.send_modify(|it| it.evicted = Some(cause))
                }
                None => {}
            },
            Effect::SetActive(id, is_active) => {
                if let Some(Client::Consumer { status, .. }) = clients.get(&id) {
                    status.send_modify(|status| status.is_active = Some(is_active));
                }
            }
            Effect::Count(write) => self.runtime.totals.count_in(write),
            Effect::Dropped(peer, messages) => {
                tracing::warn!(
                    cluster = &*peer,
                    messages,
                    "messages were removed before they could be copied"
                );
                metrics::counter!("geminga_replication_dropped_total").increment(messages);
            }
            Effect::AppendData(entries) => self.append_data(entries.0),
            Effect::AppendState(entries) => {
                entries.0.into_iter().for_each(|it| self.state.append(it))
            }
            Effect::TrimData { point, start } => {
                let summary =
                    Txn::new().put(self.key.summary_key(), self.summary(0)(None).to_stored());
                self.data.trim_with(point, start, summary);
            }
            Effect::TrimState(offset) => self.state.trim(offset),
            Effect::EndLedger => self.data.end_ledger(),
            Effect::CloseData => self.data.close(),
            Effect::WriteMetadata(write) => self.write_metadata(write),
            Effect::CatchUp(purpose) => self.catch_up(purpose),
            Effect::Read(read) => self.read(read),
            Effect::Search(search) => {
                let reader = self.reader(self.segment.view());
                self.start(async move { Ok(Input::Found(search::run(&reader, search).await)) });
            }
            Effect::AwaitPredecessors(name) => self.following.await_predecessors(name),
            Effect::Compact(plan) => self.compact(plan),
            Effect::ReadTransaction(id) => self.read_transaction(id),
            Effect::AwaitOutcome(id) => self.await_outcome(id),
            // It was open when the backup was made.
            Effect::OutcomeLost(id)
                if block_of(id) < first_own_revision(&self.runtime.metadata) => {}
            Effect::OutcomeLost(id) => {
                tracing::error!(transaction = %id, "an outcome is lost; what it sent and acked here counts as aborted");
                metrics::counter!("geminga_lost_outcomes_total").increment(1);
            }
            Effect::Release { ticket, is_idle } => {
                self.state.close();
                let waiter = self.in_flight.waiters.remove(&ticket);
                self.in_flight.closed = waiter.map(|waiter| Closed { is_idle, waiter });
            }
            Effect::Fail(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) fn start(&mut self, job: impl Future<Output = Result<Input>> + Send + 'static) {
        self.in_flight.jobs.push(job.boxed());
    }

    fn reply(&mut self, ticket: Ticket, answer: Result<Answer>) {
        let Some(Waiter { reply, hold }) = self.in_flight.waiters.remove(&ticket) else { return };
        let _charge = match (&answer, hold) {
            (Ok(Answer::Entries(deliveries, _)), Hold::Account(account)) => {
                self.runtime.totals.count_out(deliveries);
                let bytes: usize =
                    deliveries.iter().map(|it| size_of_val(it) + it.data.len()).sum();
                Some(account.charge(bytes))
            }
            _ => None,
        };
        _ = reply.send(answer.map(|answer| Answered { answer, _charge }));
    }

    fn write_metadata(&mut self, write: MetadataWrite) {
        let (txn, key) = (self.guard.clone(), &self.key);
        let mut to_abort = Vec::new();
        let txn = match write {
            MetadataWrite::Segment(record) => txn.put(key.record_key(), record.to_stored()),
            // The topic's new version makes a concurrent addition of segments see the change.
            MetadataWrite::PutSubscription(name, record) => {
                txn.put(key.subscription_key(&name), record.to_stored()).touch(key.topic_key())
            }
            MetadataWrite::DeleteSubscription(name) => {
                txn.delete(key.subscription_key(&name)).touch(key.topic_key())
            }
            MetadataWrite::UpdateSubscription(name, record) => {
                txn.put(key.subscription_key(&name), record.to_stored())
            }
            MetadataWrite::Participant(Some(needs_outcomes_after)) => {
                let record = Participant { topic: key.name().to_string(), needs_outcomes_after };
                txn.put(key.participant_key(), record.to_stored())
            }
            MetadataWrite::Participant(None) => txn.delete(key.participant_key()),
            MetadataWrite::AbortTransactions(ids) => {
                to_abort = ids;
                txn
            }
            MetadataWrite::Barrier => txn,
        };
        let catalog = self.runtime.catalog.clone();
        // Each write waits until the one before it has been submitted, so they commit in order.
        let (submitted, next) = oneshot::channel();
        let previous = self.in_flight.last_write_submitted.replace(next);
        let commit = async move {
            OptionFuture::from(previous).await;
            try_join_all(
                to_abort.into_iter().map(|id| catalog.end_transaction(id, Status::Aborted)),
            )
            .await?;
            let outcome = catalog.metadata.submit(txn).await?;
            drop(submitted);
            outcome.await?.map_err(|_| taken_over())
        };
        self.in_flight.writes.push_back(commit.boxed());
    }

    fn catch_up(&mut self, mut purpose: CatchUp) {
        let (catalog, last_publish) = (self.runtime.catalog.clone(), self.last_publish());
        let reader = self.reader(self.segment.view());
        self.start(async move {
            let outcome = match &mut purpose {
                CatchUp::Producer(_) | CatchUp::Consumer(_) => catalog.catch_up().await,
                CatchUp::Retention(expiring) => {
                    // First, as the segment acts at once on what the replica says.
                    let readings = &mut Readings::default();
                    let mut counter = Counter::of(&reader, readings);
                    for (name, cursor, count) in &mut expiring.subscriptions {
                        // An entry that cannot be read expires uncounted, but a link's gap must show.
                        let unknown = peer_of(name).is_some().into();
                        *count =
                            counter.count_unacked(cursor, expiring.below).await.unwrap_or(unknown);
                    }
                    catalog.metadata.catch_up().await;
                    last_publish.time(&reader).await.map(drop)
                }
            };
            Ok(Input::CaughtUp(purpose, outcome))
        });
    }

    fn read(&mut self, Read { id, view, only, known }: Read) {
        let (reader, room) = (self.reader(view), self.runtime.read_ahead_bytes.clone());
        let bell = self.wakeups.bell.clone();
        self.start(async move {
            let entries = reader.read_for_dispatch(id.first, only, known).await;
            let weigh = |entry: &Stored| size_of_val(entry) + entry.bytes.len();
            let bytes: usize = entries.iter().flatten().map(weigh).sum();
            let lease = room.try_acquire_many_owned(bytes as u32).ok();
            Ok(Input::EntriesRead(id, entries, lease.map(|room| bell.lease(room))))
        });
    }

    fn compact(&mut self, Plan { source, deletions }: Plan) {
        let run = Run {
            runtime: self.runtime.clone(),
            key: self.key.clone(),
            guard: self.guard.clone(),
            source: self.reader(source),
            deletions,
        };
        let task = AbortOnDropHandle::new(tokio::spawn(run.finish().in_current_span()));
        self.start(async move {
            let outcome =
                task.await.unwrap_or_else(|error| Ok(Err(Error::internal(error.to_string()))));
            outcome.map(Input::Compacted)
        });
    }
}
