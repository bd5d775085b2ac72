//! Spreads a producer's messages over the topic's segments, following the topic as it grows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use geminga_proto::Result;
use geminga_proto::routing::key_partition;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::closed;
use super::queue::Queued;
use super::task::Task;
use crate::layout::{LayoutSession, Segment};

pub struct Partitions {
    /// Bounded by the client's memory limit, of which each message holds its share.
    inboxes: RwLock<Vec<mpsc::UnboundedSender<Queued>>>,
    turn: AtomicUsize,
}

impl Partitions {
    pub fn new() -> Self {
        Self { inboxes: RwLock::default(), turn: usize::from(rand::random::<u16>()).into() }
    }

    pub fn add(&self, task: Task, tasks: &mut JoinSet<Result<()>>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        tasks.spawn(task.run(inbox));
        self.inboxes.write().push(sender);
    }

    pub fn send(&self, queued: Queued) -> Result<()> {
        let inboxes = self.inboxes.read();
        let index = match (inboxes.len(), &queued.message.key, queued.message.sequence_id) {
            (0 | 1, ..) => 0,
            (count, Some(key), _) => key_partition(key, count),
            // A resend must reach the partition that knows the id.
            (count, None, Some(id)) => id as usize % count,
            (count, None, None) => self.turn.fetch_add(1, Ordering::Relaxed) % count,
        };
        inboxes.get(index).and_then(|inbox| inbox.send(queued).ok()).ok_or_else(closed)
    }

    /// Adds a task for each new segment until `close`, then waits for all of them to finish.
    pub async fn follow(
        self: Arc<Self>,
        mut layout: LayoutSession,
        mut tasks: JoinSet<Result<()>>,
        new_task: impl Fn(Segment) -> Task,
        mut close: oneshot::Receiver<()>,
    ) -> Result<()> {
        loop {
            tokio::select! {
                added = layout.added_segments() => {
                    added.into_iter().for_each(|segment| self.add(new_task(segment), &mut tasks));
                }
                _ = &mut close => break,
            }
        }
        self.inboxes.write().clear();
        tasks.join_all().await.into_iter().collect()
    }
}
