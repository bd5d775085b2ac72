//! Keeps a task on each segment that a consumer should be attached to, as the layout changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use geminga_proto::v1::{self, SegmentInfo};
use geminga_proto::{Error, Result};
use tokio::task::JoinSet;

use super::feed::Feed;
use super::task::{Config, Task};
use super::{Arrival, Checkpoint, Feeds, closed};
use crate::Place;
use crate::layout::LayoutSession;

pub struct Follower {
    config: Arc<Config>,
    layout: LayoutSession,
    pub feeds: Feeds,
    /// Where to start each segment that has no task yet.
    pub start: Checkpoint,
    running: BTreeMap<u64, Arc<Feed>>,
    tasks: JoinSet<(u64, Result<()>)>,
    /// The segments that a reader has read or has no need of, and those whose tasks have failed.
    finished: BTreeSet<u64>,
    outcome: Result<()>,
}

impl Follower {
    /// Makes the first attachments, so that a refusal reaches whoever is subscribing.
    pub async fn attach(
        config: Arc<Config>,
        layout: LayoutSession,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Self> {
        let (segments, topic_id) = (layout.layout.segments.clone(), layout.layout.topic_id);
        let place = config.options.start.map(Place::from).unwrap_or_default();
        let finished = match &checkpoint {
            Some(Checkpoint(saved)) if saved.topic_id != topic_id => {
                return Err(Error::invalid("the checkpoint is of another topic"));
            }
            Some(Checkpoint(saved)) => {
                let begun: Vec<_> =
                    segments.iter().filter(|it| saved.segments.contains_key(&it.id)).collect();
                segments
                    .iter()
                    .filter(|it| begun.iter().any(|later| it.precedes(later)))
                    .map(|it| it.id)
                    .collect()
            }
            None if config.options.temporary && place == Place::Latest => {
                segments.iter().filter(|it| !it.is_active()).map(|it| it.id).collect()
            }
            None => BTreeSet::new(),
        };
        // Everything in a segment that comes later is newer than this consumer.
        let others = Some(
            if matches!(place, Place::PublishTime(_)) { place } else { Place::Earliest }.into(),
        );
        let first_place = if checkpoint.is_some() { None } else { Some(place.into()) };
        let start = checkpoint.unwrap_or(Checkpoint(v1::Checkpoint {
            topic_id,
            segments: BTreeMap::new(),
            others,
        }));
        let mut follower = Self {
            config,
            layout,
            feeds: Feeds::default(),
            start,
            running: BTreeMap::new(),
            tasks: JoinSet::new(),
            finished,
            outcome: Ok(()),
        };
        // A stream consumer's attachments are not awaited, as another may have yet to let go.
        let first: Vec<_> = follower
            .wanted()
            .filter(|_| !follower.config.is_stream())
            .map(|it| follower.task(it.id, first_place).attached())
            .collect();
        for task in futures::future::try_join_all(first).await? {
            if matches!(place, Place::Latest | Place::Id(_)) && first_place.is_some() {
                follower.start.0.segments.insert(
                    task.feed.segment,
                    v1::checkpoint::Next { offset: task.offset(), batch_index: 0 },
                );
            }
            follower.spawn(task);
        }
        follower.reconcile();
        Ok(follower)
    }

    /// The segments that should have a task. A reader takes one only after those that it follows.
    /// For a durable subscription the owners keep that order.
    fn wanted(&self) -> impl Iterator<Item = &SegmentInfo> {
        let unfinished =
            || self.layout.layout.segments.iter().filter(|it| !self.finished.contains(&it.id));
        unfinished().filter(move |it| {
            !self.config.options.temporary || !unfinished().any(|earlier| earlier.precedes(it))
        })
    }

    fn task(&self, id: u64, place: Option<v1::Place>) -> Task {
        let offset = self
            .start
            .0
            .segments
            .get(&id)
            .filter(|_| self.config.options.temporary)
            .map(|next| next.offset);
        Task::new(
            self.config.clone(),
            self.layout.segment(id),
            place.or(self.start.0.others),
            offset,
        )
    }

    fn spawn(&mut self, task: Task) {
        let id = task.feed.segment;
        self.feeds.write().insert(id, task.feed.clone());
        self.running.insert(id, task.feed.clone());
        self.tasks.spawn(async move { (id, task.run().await) });
    }

    fn reconcile(&mut self) {
        self.config.is_scalable.store(self.layout.is_scalable(), Ordering::Relaxed);
        let wanted: BTreeMap<_, _> = self.wanted().map(|it| (it.id, it.is_active())).collect();
        self.running
            .iter()
            .filter(|(id, _)| !wanted.contains_key(id))
            .for_each(|(_, feed)| feed.stop());
        for (id, is_active) in wanted {
            if !self.running.contains_key(&id) {
                self.spawn(self.task(id, None));
            }
            self.running[&id].state.lock().is_sealed |= !is_active;
        }
    }

    /// Until the consumer closes, and then until every task has finished.
    pub async fn run(mut self) -> Result<()> {
        let config = self.config.clone();
        loop {
            tokio::select! {
                changed = self.layout.changed() => {
                    if let Err(error) = changed {
                        _ = config.arrivals.send(Arrival::Failed(error));
                    }
                }
                Some(ended) = self.tasks.join_next() => self.on_ended(ended.map_err(|_| closed())?),
                () = config.arrivals.closed() => break,
            }
            self.reconcile();
        }
        while let Some(ended) = self.tasks.join_next().await {
            self.on_ended(ended.map_err(|_| closed())?);
        }
        self.layout.leave().await;
        self.outcome
    }

    fn on_ended(&mut self, (id, outcome): (u64, Result<()>)) {
        let was_stopped =
            self.running.remove(&id).is_some_and(|feed| feed.state.lock().is_stopping);
        if was_stopped || outcome.is_ok() {
            self.feeds.write().remove(&id);
        }
        if !was_stopped {
            self.finished.insert(id);
            self.outcome = self.outcome.clone().and(outcome);
        }
    }
}
