//! One link's task. It calls its peer only when it has something to send, and begins again after any error.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::v1::replicate_request::Open;
use geminga_proto::v1::{Mark, ReplicateResponse};
use geminga_proto::{Error, Result};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::conversation::Conversation;
use super::source::{self, Stretch};
use crate::cluster::{Peer, open_copy_call};
use crate::model::links::cursor_of;
use crate::model::{missing, trimmed_meanwhile};
use crate::quota::{Pace, Taken, TopicShare};
use crate::runtime::SegmentHandle;
use crate::runtime::reading::{Extents, outline};
use crate::segment::{Answer, Lineage, LinkNews, LinkProgress, LinkRequest, Request, View};

/// Each report moves the cursor, which is a write.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const PARENT_POLL: Duration = Duration::from_millis(200);

pub struct Link {
    pub segment: SegmentHandle,
    pub peer: Arc<str>,
    pub news: watch::Receiver<LinkNews>,
    pub pace: Arc<Pace>,
    pub progress: watch::Sender<LinkProgress>,
}

impl Link {
    pub fn new(
        segment: SegmentHandle,
        peer: Arc<str>,
        news: watch::Receiver<LinkNews>,
        pace: Arc<Pace>,
    ) -> Self {
        let LinkNews { from: below, record, .. } = *news.borrow();
        let (stream, incarnation, confirmed, told) =
            (record.stream, record.incarnation, record.confirmed, record.told);
        let progress =
            LinkProgress { below, stream, incarnation, confirmed, told, ..LinkProgress::default() };
        Self { segment, peer, news, pace, progress: watch::Sender::new(progress) }
    }

    pub async fn run(self) {
        tokio::join!(self.keep_reporting(), self.keep_copying());
    }

    pub fn ask(&self, request: LinkRequest) -> impl Future<Output = Result<Answer>> + use<> {
        self.segment.ask(Request::Link(self.peer.clone(), request.into()))
    }

    pub fn note(&self, change: impl FnOnce(&mut LinkProgress)) {
        self.progress.send_if_modified(|progress| {
            let before = progress.clone();
            change(progress);
            *progress != before
        });
    }

    async fn keep_reporting(&self) {
        let mut changes = self.progress.subscribe();
        while changes.changed().await.is_ok() {
            let progress = changes.borrow_and_update().clone();
            _ = self.ask(LinkRequest::Advance(progress)).await;
            sleep(REPORT_INTERVAL).await;
        }
    }

    async fn keep_copying(&self) {
        let mut pause = FIRST_PAUSE;
        for attempt in 0.. {
            let before = self.progress.borrow().below;
            let outcome = Box::pin(self.copy(attempt)).await;
            self.note(|it| it.connection = None);
            if outcome.is_ok() || self.progress.borrow().below > before {
                pause = FIRST_PAUSE;
            }
            let Err(error) = outcome else { continue };
            // A call that breaks once, as when a segment moves, is no news.
            if pause > FIRST_PAUSE || !error.is_retryable() {
                self.note_failure(&error);
            }
            tracing::debug!(cluster = &*self.peer, %error, "a link has broken");
            let health = self.find_peer().ok().and_then(|peer| Some((peer.health()?, peer)));
            match health.filter(|(health, _)| health.is_err()) {
                Some((health, peer)) => {
                    self.note_failure(&error);
                    // A TTL may take its backlog meanwhile.
                    _ = timeout(10 * LONGEST_PAUSE, peer.until_not(&health)).await;
                }
                None => sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await,
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    fn note_failure(&self, error: &Error) {
        if self.progress.borrow().error.is_empty() {
            tracing::warn!(cluster = &*self.peer, %error, "cannot copy the topic");
        }
        metrics::counter!("geminga_replication_failures_total").increment(1);
        self.note(|it| it.error = error.to_string());
    }

    fn find_peer(&self) -> Result<Peer> {
        let runtime = &self.segment.runtime;
        let refreshed = || {
            runtime.peers.refresh(&runtime.catalog);
            runtime.peers.get(&self.peer)
        };
        runtime
            .peers
            .get(&self.peer)
            .or_else(refreshed)
            .ok_or_else(|| missing(format_args!("cluster {:?}", self.peer)))
    }

    /// One call, from the wait for something to send until it has been idle for a while.
    async fn copy(&self, attempt: u64) -> Result<()> {
        let peer = self.find_peer()?;
        let budget = peer.budget.share_of(self.segment.key.topic_id);
        let converse = async {
            self.await_work(&budget).await?;
            let way = peer.connection(self.segment.number + attempt).await?;
            let open = self.describe_when_due(&peer).await?;
            let stream = open.stream;
            let (requests, responses, opened) = open_copy_call(way.channel, open).await?;
            self.resume(stream, &opened).await?;
            self.note(|it| {
                it.connection = Some((way.address, self.segment.runtime.clock.now().wall))
            });
            Conversation::new(self, stream, requests.with_spares(&way.spares), &budget)
                .hold(responses, opened.mark.unwrap_or_default().next)
                .await
        };
        tokio::select! {
            outcome = converse => outcome,
            () = peer.replaced() => Ok(()),
        }
    }

    /// The next messages from `position` on, and the room that they take. `None` at the end of the log.
    pub async fn read(
        &self,
        position: u64,
        view: &View<'static>,
        budget: &TopicShare,
    ) -> Result<Option<(Stretch, Taken)>> {
        let Some(first) = view.next(position) else { return Ok(None) };
        let (entries, taken) = match source::cached(&self.segment, view, first) {
            entries if entries.is_empty() => {
                let taken = budget.take(FRAME_TARGET_BYTES).await;
                (source::stored(&self.segment, view, first).await?, taken)
            }
            entries => {
                let taken = budget.take(entries.iter().map(|it| it.len()).sum()).await;
                (entries, taken)
            }
        };
        tokio::task::consume_budget().await;
        Ok(Some((Stretch::of(entries, first, view, &self.peer)?, taken)))
    }

    /// Meanwhile it passes whatever is not for its peer, which takes no call.
    async fn await_work(&self, budget: &TopicShare) -> Result<()> {
        let mut changes = self.news.clone();
        loop {
            let LinkNews { view, from, has_updates, record, .. } =
                changes.borrow_and_update().clone();
            let LinkProgress { below, told, .. } = *self.progress.borrow();
            match self.read(below.max(from), &view, budget).await? {
                Some((stretch, _)) if stretch.messages.is_empty() => {
                    self.note(|it| it.below = stretch.end)
                }
                Some((stretch, _)) => {
                    self.note(|it| it.below = stretch.messages[0].offset);
                    return Ok(());
                }
                None if has_updates || record.dropped > told => return Ok(()),
                None => {
                    self.note(|it| {
                        (it.below, it.error) = (it.below.max(view.end()), String::new())
                    });
                    drop(view);
                    changes
                        .changed()
                        .await
                        .map_err(|_| Error::unavailable("the segment has closed"))?;
                }
            }
        }
    }

    /// Waits until the segments that this one follows have been copied, so that each key keeps its order.
    async fn describe_when_due(&self, peer: &Peer) -> Result<Open> {
        let SegmentHandle { runtime, key, .. } = &self.segment;
        loop {
            let topic = runtime.catalog.topic_of(key)?;
            runtime.catalog.require_allowed(key.topic.namespace().tenant(), &self.peer)?;
            if runtime
                .awaited(&Lineage::of(&topic, key.id).predecessors, &cursor_of(&self.peer))
                .is_none()
            {
                return Ok(Open {
                    topic: topic.name.to_string(),
                    partitions: topic.partitions(),
                    scalable_segments: topic
                        .record
                        .layout
                        .as_ref()
                        .map_or(0, |it| it.active().len() as u32),
                    segment: topic.segment_info(key.id),
                    stream: self.news.borrow().stream,
                    origin: runtime.settings.cluster_name.clone(),
                    destination: self.peer.to_string(),
                    ..Open::default()
                });
            }
            peer.health().unwrap_or(Ok(()))?;
            sleep(PARENT_POLL).await;
        }
    }

    /// Sets its progress by the peer's mark.
    async fn resume(&self, stream: u64, opened: &ReplicateResponse) -> Result<()> {
        let (mark, view) = (opened.mark.unwrap_or_default(), self.news.borrow().view.clone());
        if self.is_of_another_log(mark, &view).await? {
            self.ask(LinkRequest::Diverged { stream }).await?;
            tracing::error!(
                cluster = &*self.peer,
                "the peer has other messages at this log's offsets, so the log is copied under a new name"
            );
            return Err(Error::corrupt(
                "this log is older than the peer's copy of it, and has begun a new stream",
            ));
        }
        let (before, reader) = (self.progress.borrow().clone(), self.segment.reader(view));
        let confirmed = if before.stream == stream { before.confirmed } else { 0 };
        let is_another_topic = confirmed > 0 && before.incarnation != opened.incarnation;
        let kept = match opened.is_divided {
            // Each of several segments has a mark of its own. The highest can show that something is missing, but not what.
            true => (is_another_topic || mark.next < confirmed).then(Mark::default),
            // The link is new, but the peer has had an earlier one.
            false if before.stream == 0 && (1..reader.log.start()).contains(&mark.next) => {
                Some(mark)
            }
            false => (mark.next < confirmed).then_some(mark),
        };
        let mut progress =
            LinkProgress { stream, incarnation: opened.incarnation, confirmed, ..before };
        if !opened.is_divided {
            (progress.below, progress.confirmed) = (progress.below.max(mark.next), mark.next);
        }
        let Some(kept) = kept else {
            self.note(|it| *it = progress);
            return Ok(());
        };
        let mut lost = 0;
        if kept.next < reader.log.start() {
            let oldest = Extents::new(&reader.log)
                .extent_before(reader.log.start())
                .await
                .map_err(trimmed_meanwhile)?;
            lost = oldest.messages.saturating_sub(kept.messages);
        }
        tracing::warn!(
            cluster = &*self.peer,
            lost,
            "the peer lacks earlier messages, and is sent those that are left"
        );
        (progress.below, progress.confirmed, progress.told) = (kept.next, kept.next, 0);
        self.note(|it| *it = progress.clone());
        self.ask(LinkRequest::Rewind { progress, lost }).await.map(drop)
    }

    /// As after a restore from a copy of the data directories.
    async fn is_of_another_log(&self, mark: Mark, view: &View<'static>) -> Result<bool> {
        match mark.next.checked_sub(1).filter(|&last| last >= view.log.start()) {
            Some(last) if last >= view.log.end() => Ok(true),
            Some(last) => {
                let entry = outline(&self.segment.reader(view.clone()).log, last)
                    .await
                    .map_err(trimmed_meanwhile)?;
                Ok((entry.broker_time, entry.after(last).messages) != (mark.time, mark.messages))
            }
            None => Ok(false),
        }
    }
}
