//! Closing a segment, on request or because it is idle, and the summary that it leaves.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::Result;
use geminga_proto::versioned::Versioned;
use tokio::time::{Instant, timeout};

use super::handle::Reply;
use super::{Ending, Segment, SegmentHandle};
use crate::records::Summary;
use crate::settings::{Inactivity, Mode};
use crate::time::ago;

/// Clients may be waiting for the next owner. Measures left untaken are taken by the sweeper.
const MEASURING_TIME: Duration = Duration::from_millis(100);
/// Replaying this much costs the next load less than another ledger in the state log would.
const SHORT_TAIL_ENTRIES: u64 = 8;
const SHORT_TAIL_BYTES: u64 = 64 << 10;

pub struct Closing {
    /// Told whether the segment was closed.
    pub reply: Reply<bool>,
    pub is_idle: bool,
    pub since: Instant,
}

impl SegmentHandle {
    /// Closes the segment, and disconnects its clients.
    pub async fn unload(&self) -> Result<()> {
        self.ask_passively(|segment, reply| segment.close(false, reply)).await.map(drop)
    }

    /// About how many messages a second pass through it.
    pub async fn busyness(&self) -> Result<u64> {
        self.look(|it| it.traffic.messages_in.lately() + it.traffic.out.messages.lately()).await
    }

    /// Closes the segment if the `inactive_topics` settings or its policy call it inactive.
    pub async fn close_if_inactive(&self) -> Result<bool> {
        self.close_if(|segment| {
            let (settings, policies) =
                (&segment.broker.settings.inactive_topics, &segment.policies);
            let rules = [settings.closing(policies), settings.deleting(policies)];
            rules.into_iter().flatten().any(|rule| segment.is_inactive(rule))
        })
        .await
    }

    /// Closes the segment unless a client has used it since it was loaded.
    pub async fn close_if_unused(&self) -> Result<bool> {
        self.close_if(|segment| !segment.was_used).await
    }

    async fn close_if(&self, is_idle: fn(&Segment) -> bool) -> Result<bool> {
        // Measured while it still serves, so that a client which arrives need not wait for that.
        let measure = move |segment: &mut Segment| {
            (!segment.is_in_use() && is_idle(segment)).then(|| segment.measure())
        };
        let Some(measured) =
            self.once_settled(move |segment, reply| _ = reply.send(Ok(measure(segment)))).await?
        else {
            return Ok(false);
        };
        // A segment with an unreadable entry is closed all the same.
        _ = measured.await;
        self.once_settled(move |segment, reply| match segment.is_at_rest() && is_idle(segment) {
            true => segment.close(true, reply),
            false => _ = reply.send(Ok(false)),
        })
        .await
    }

    /// Runs `job` after whatever the policies have set in motion.
    async fn once_settled<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Segment, Reply<T>) + Send + 'static,
    ) -> Result<T> {
        self.ask_passively(|segment, reply| {
            segment.state.when_confirmed(|segment| job(segment, reply))
        })
        .await
    }
}

impl Segment {
    /// A reader that a seek has disconnected counts, as it is about to return.
    pub(super) fn is_in_use(&self) -> bool {
        !self.producers.is_empty()
            || self.compaction.is_running()
            || self.subscriptions.values().any(|it| it.session.is_some() || !it.is_durable())
    }

    /// Whether nobody waits for anything.
    fn is_at_rest(&self) -> bool {
        !self.is_in_use()
            && self.ending.is_none()
            && self.metadata_writes == 0
            && self.data.waiting_since().or(self.state.waiting_since()).is_none()
    }

    fn is_inactive(&self, Inactivity { mode, duration }: Inactivity) -> bool {
        self.active_at <= ago(duration)
            && match mode {
                Mode::NoSubscriptions => self.subscriptions.is_empty(),
                Mode::CaughtUp => self.subscriptions.values().all(|it| self.is_caught_up(it)),
                Mode::NoClients => true,
            }
    }

    /// Takes no more requests, finishes those under way, and closes both logs.
    fn close(&mut self, is_idle: bool, reply: Reply<bool>) {
        self.ending = Some(Ending::Closing(Closing { reply, is_idle, since: Instant::now() }));
        self.data.log.close();
        self.data.when_confirmed(|segment| {
            let (covered, saved) = (segment.marks.covered, segment.marks.saved);
            if covered.entries - saved.entries > SHORT_TAIL_ENTRIES
                || covered.bytes - saved.bytes > SHORT_TAIL_BYTES
            {
                segment.save_marks();
            }
            segment.state.log.close();
        });
    }

    /// Once the logs are closed: saves the summary and gives up ownership, in one transaction.
    pub(super) fn release(&mut self) -> BoxFuture<'static, Result<()>> {
        // With work undecided, what is in memory may not be what ends up stored.
        let measured =
            (self.metadata_writes == 0 && !self.compaction.is_running()).then(|| self.measure());
        let (last_publish, end) = (self.last_publish.clone(), self.marks.covered.entries);
        let (active_at, log) = (self.active_at, self.data.log.view().clone());
        let txn = self.guard.clone().delete(self.key.owner_key());
        let (key, metadata) = (self.key.summary_key(), self.broker.metadata.clone());
        async move {
            let measures = async {
                Some(timeout(MEASURING_TIME, measured?).await.ok()?.ok()?.to_record(&log))
            }
            .await;
            let summary =
                Summary { last_publish: Some(last_publish.to_record(end)), active_at, measures };
            metadata.commit(txn.put(key, summary.to_stored())).await.map(drop)
        }
        .boxed()
    }
}
