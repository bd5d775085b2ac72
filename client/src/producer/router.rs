//! Spreads a producer's messages over the topic's segments, and follows the layout. When a segment
//! is sealed, its task first settles what it has sent. Only then do the new segments start, with
//! what it had left over, so each key's order holds.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use geminga_proto::v1::{self, SegmentInfo};
use geminga_proto::{Error, ErrorKind, Result};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::queue::{Gap, Queued};
use super::routes::Routes;
use super::task::{Config, Remains, Task};
use super::{Receipt, closed};
use crate::layout::LayoutSession;

/// Bounded by the client's memory limit, of which each message holds its share.
type Inbox = mpsc::UnboundedSender<Queued>;

struct Table {
    routes: Routes,
    /// One for each active segment, in the order of `routes.active`.
    inboxes: Vec<Inbox>,
}

pub struct Router {
    table: RwLock<Table>,
    /// The last sequence id of the producer's name in each sealed segment.
    sealed_marks: RwLock<Vec<(SegmentInfo, u64)>>,
    turn: AtomicUsize,
    next_order: AtomicU64,
    /// Above every sequence id that the application has used under this name.
    used_below: AtomicU64,
}

pub fn no_active_segment() -> Error {
    Error::new(ErrorKind::TopicMigrated, "the partition is sealed; name the whole topic")
}

impl Router {
    /// Receipts a message that repeats one in a sealed segment, and returns any other.
    fn unless_repeat(&self, routes: &Routes, queued: Queued) -> Option<Queued> {
        let Some(sequence_id) = queued.message.sequence_id else { return Some(queued) };
        let is_in = |(sealed, mark): &(SegmentInfo, u64)| {
            sequence_id <= *mark && routes.went_to(sealed, &queued.message)
        };
        if !self.sealed_marks.read().iter().any(is_in) {
            return Some(queued);
        }
        queued.reply.send(Ok(Receipt { id: None, sequence_id }));
        None
    }

    /// Under the lock, so that no id is routed the old way without being counted.
    fn switch_to(&self, layout: &v1::Layout, inboxes: Vec<Inbox>) -> Routes {
        let mut table = self.table.write();
        let routes = table.routes.followed_by(layout, self.used_below.load(Ordering::Relaxed));
        *table = Table { routes: routes.clone(), inboxes };
        routes
    }

    pub fn send(&self, queued: Queued) -> Result<()> {
        let Table { routes, inboxes } = &*self.table.read();
        let Some(mut queued) = self.unless_repeat(routes, queued) else { return Ok(()) };
        if let Some(id) = queued.message.sequence_id {
            self.used_below.fetch_max(id.saturating_add(1), Ordering::Relaxed);
        }
        queued.order = self.next_order.fetch_add(1, Ordering::Relaxed);
        let index = routes
            .index_of(&queued.message)
            .unwrap_or_else(|| self.turn.fetch_add(1, Ordering::Relaxed) % inboxes.len().max(1));
        inboxes.get(index).ok_or_else(no_active_segment)?.send(queued).map_err(|_| closed())
    }
}

struct Running {
    segment: SegmentInfo,
    inbox: Inbox,
    retire: CancellationToken,
    task: JoinHandle<Result<Remains>>,
}

/// What a new segment's task starts with.
#[derive(Default)]
struct Inheritance {
    messages: Vec<Queued>,
    gap: Option<Gap>,
}

type Ended = Vec<(SegmentInfo, Remains)>;

pub struct Follower {
    pub router: Arc<Router>,
    config: Config,
    layout: LayoutSession,
    running: HashMap<u64, Running>,
}

impl Follower {
    /// `attached` has a task for each active segment, in the layout's order.
    pub fn new(
        config: Config,
        routes: Routes,
        layout: LayoutSession,
        attached: Vec<Task>,
        sealed_marks: Vec<(SegmentInfo, u64)>,
        highest_mark: Option<u64>,
    ) -> Self {
        let start = |(task, &segment): (Task, &SegmentInfo)| {
            let (inbox, messages) = mpsc::unbounded_channel();
            let retire = CancellationToken::new();
            let task = tokio::spawn(task.run(messages, retire.clone()));
            (segment.id, Running { segment, inbox, retire, task })
        };
        let active = layout.layout.segments.iter().filter(|it| it.is_active());
        let running: HashMap<_, _> = attached.into_iter().zip(active).map(start).collect();
        let inboxes =
            routes.active.iter().map(|segment| running[&segment.id].inbox.clone()).collect();
        let router = Router {
            table: RwLock::new(Table { routes, inboxes }),
            sealed_marks: sealed_marks.into(),
            turn: usize::from(rand::random::<u16>()).into(),
            next_order: 0.into(),
            used_below: highest_mark.map_or(0, |id| id.saturating_add(1)).into(),
        };
        Self { router: Arc::new(router), config, layout, running }
    }

    /// Follows the layout until `close`, then waits until every message has its outcome.
    pub async fn run(mut self, mut close: oneshot::Receiver<()>) -> Result<()> {
        loop {
            tokio::select! {
                changed = self.layout.changed() => match changed {
                    Ok(()) => self.reroute(Vec::new()).await,
                    // The topic is gone, with all that it had. Its segments' streams fail the sends.
                    Err(_) => self.router.sealed_marks.write().clear(),
                },
                _ = &mut close => break,
            }
        }
        loop {
            self.router.table.write().inboxes.clear();
            let (ended, outcome) =
                settle(self.running.drain().map(|(_, running)| running).collect()).await;
            if ended.iter().all(|(_, remains)| remains.unstored.is_empty()) {
                return outcome;
            }
            // A segment was sealed at the last moment.
            self.layout.changed_in_time().await?;
            self.reroute(ended).await;
        }
    }

    async fn reroute(&mut self, mut ended: Ended) {
        let active = Routes::active_of(&self.layout.layout);
        let retired: Vec<_> = self
            .running
            .extract_if(|id, _| active.iter().all(|it| it.id != *id))
            .map(|(_, it)| it)
            .collect();
        let mut starts = HashMap::new();
        for segment in &active {
            if !self.running.contains_key(&segment.id) {
                let (start, inheritance) = oneshot::channel();
                starts.insert(segment.id, (start, Inheritance::default()));
                self.running.insert(segment.id, self.start_after(*segment, inheritance));
            }
        }
        let inboxes =
            active.iter().map(|segment| self.running[&segment.id].inbox.clone()).collect();
        let routes = self.router.switch_to(&self.layout.layout, inboxes);
        retired.iter().for_each(|running| running.retire.cancel());
        ended.extend(settle(retired).await.0);

        let mut marks = self.router.sealed_marks.write();
        marks.retain(|(sealed, _)| self.layout.layout.segments.iter().any(|it| it.id == sealed.id));
        let mut left_over = Vec::new();
        for (segment, Remains { unstored, last_stored, gap }) in ended {
            marks.extend(
                last_stored
                    .filter(|_| routes.active.iter().all(|it| it.id != segment.id))
                    .map(|mark| (segment, mark)),
            );
            starts.values_mut().for_each(|(_, heir)| heir.gap = Gap::union(heir.gap, gap));
            left_over.extend(unstored);
        }
        drop(marks);
        left_over.sort_by_key(|queued| queued.order);
        for queued in left_over {
            let id = routes.index_of(&queued.message).map_or_else(
                || starts.keys().next().copied(),
                |index| routes.active.get(index).map(|it| it.id),
            );
            match (id.and_then(|id| starts.get_mut(&id)), id.and_then(|id| self.running.get(&id))) {
                (Some((_, heir)), _) => heir.messages.push(queued),
                (None, Some(running)) => _ = running.inbox.send(queued),
                (None, None) => queued.reply.send(Err(no_active_segment())),
            }
        }
        starts.into_values().for_each(|(start, heir)| _ = start.send(heir));
    }

    fn start_after(
        &self,
        segment: SegmentInfo,
        inheritance: oneshot::Receiver<Inheritance>,
    ) -> Running {
        let (inbox, mut messages) = mpsc::unbounded_channel();
        let retire = CancellationToken::new();
        let mut task = Task::new(self.config.clone(), self.layout.segment(segment.id));
        let (router, retired) = (self.router.clone(), retire.clone());
        let task = tokio::spawn(async move {
            let inherited = task.wait_for(&mut messages, inheritance).await.unwrap_or_default();
            task.queue.gap = Gap::union(task.queue.gap, inherited.gap);
            // Those that came meanwhile were routed before the sealed segments' marks were known.
            for queued in inherited.messages.into_iter().chain(task.queue.take_unstored()) {
                router
                    .unless_repeat(&router.table.read().routes, queued)
                    .into_iter()
                    .for_each(|it| task.queue.push(it));
            }
            drop(router);
            task.run(messages, retired).await
        });
        Running { segment, inbox, retire, task }
    }
}

/// Closes the tasks' inboxes, and waits for what they have left over.
async fn settle(running: Vec<Running>) -> (Ended, Result<()>) {
    let tasks: Vec<_> =
        running.into_iter().map(|running| (running.segment, running.task)).collect();
    let (mut ended, mut outcome) = (Vec::new(), Ok(()));
    for (segment, task) in tasks {
        let remains = task.await.unwrap_or_else(|_| Err(closed()));
        outcome = outcome.and(remains.map(|remains| ended.push((segment, remains))));
    }
    (ended, outcome)
}
