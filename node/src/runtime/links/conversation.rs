//! One call of a link: copies and subscriptions' updates go out, and answers come back in their order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use geminga_proto::entry::Entry;
use geminga_proto::transport::CLIENT_STREAM_WINDOW;
use geminga_proto::v1::ReplicateResponse;
use geminga_proto::v1::replicate_request::{Copies, Copy, Request, SchemaVersion};
use geminga_proto::{Error, ErrorKind, Result};
use tokio::sync::{OnceCell, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::source::{self, Message, Stretch};
use super::task::Link;
use crate::cluster::{Requests, Responses};
use crate::quota::{Taken, TopicShare};
use crate::runtime::planted;
use crate::segment::{Answer, LinkNews, LinkRequest, UpdateOutcome, View};

/// A call that has carried nothing for this long is ended, so that it keeps nothing loaded at the peer.
const IDLE_TIME: Duration = Duration::from_secs(30);
const UPDATE_INTERVAL: Duration = Duration::from_millis(20);
/// A request is sent once it has this much, so that several fit in a lane's window.
const REQUEST_BYTES: usize = 256 << 10;
const COPIES_PER_REQUEST: usize = 1024;
const MAX_SCHEMAS_SENT: usize = 2000;
/// Reads that have not been answered for, however small they are.
const READS_IN_FLIGHT: usize = 512;

/// What is due once all that came before it has been answered.
enum Pending {
    Copies {
        bytes: usize,
        messages: u64,
        confirmed: u64,
        told: u64,
    },
    Schema,
    Update(oneshot::Sender<ReplicateResponse>),
    /// No request: the peer has all that it is to get below this offset.
    Passed(u64, #[expect(dead_code, reason = "it is held to be dropped")] Option<Taken>),
}

pub struct Conversation<'a> {
    link: &'a Link,
    stream: u64,
    requests: Requests,
    budget: &'a TopicShare,
    pending: mpsc::UnboundedSender<Pending>,
    answering: Option<mpsc::UnboundedReceiver<Pending>>,
    reads: Semaphore,
    bytes_in_flight: AtomicUsize,
    /// It has sent the whole log. Otherwise a silence is a wait for room, or for the rate limit.
    is_at_end: AtomicBool,
    lanes: OnceCell<()>,
}

/// The request that is being filled.
#[derive(Default)]
struct Draft {
    /// The peer's mark once it has stored all that has been sent.
    after: u64,
    /// Its mark once it has stored these copies too.
    next: u64,
    copies: Vec<Copy>,
    bytes: usize,
    messages: u64,
    /// How many dropped messages the peer has been told of.
    told: u64,
    /// The versions that this call has sent.
    schemas: BTreeSet<u64>,
}

impl<'a> Conversation<'a> {
    pub fn new(link: &'a Link, stream: u64, requests: Requests, budget: &'a TopicShare) -> Self {
        let (pending, answering) = mpsc::unbounded_channel();
        Self {
            link,
            stream,
            requests,
            budget,
            pending,
            answering: Some(answering),
            reads: Semaphore::new(READS_IN_FLIGHT),
            bytes_in_flight: AtomicUsize::new(0),
            is_at_end: AtomicBool::new(false),
            lanes: OnceCell::new(),
        }
    }

    /// Returns once it is idle. `mark` is the peer's.
    pub async fn hold(mut self, responses: Responses, mark: u64) -> Result<()> {
        let answering =
            self.answering.take().ok_or_else(|| Error::internal("a call is held once"))?;

        tokio::select! {
            biased;
            outcome = self.take_answers(answering, responses) => outcome,
            outcome = self.send_updates() => outcome,
            outcome = self.send_copies(mark) => outcome,
        }
    }

    fn send(&self, request: Request, then: Pending) {
        self.requests.send(request);
        _ = self.pending.send(then);
    }

    async fn take_answers(
        &self,
        mut answering: mpsc::UnboundedReceiver<Pending>,
        mut responses: Responses,
    ) -> Result<()> {
        loop {
            let pending = match timeout(IDLE_TIME, answering.recv()).await {
                Ok(Some(pending)) => pending,
                Err(_) if !self.is_at_end.load(Ordering::Relaxed) => continue,
                _ => return Ok(()),
            };
            match pending {
                Pending::Passed(end, _) => {
                    self.reads.add_permits(1);
                    self.link.note(|it| it.below = it.below.max(end));
                }
                Pending::Schema => _ = responses.next().await?,
                Pending::Update(reply) => _ = reply.send(responses.next().await?),
                Pending::Copies { bytes, messages, confirmed, told } => {
                    responses.next().await?;
                    self.bytes_in_flight.fetch_sub(bytes, Ordering::Relaxed);
                    self.link.note(|it| {
                        (it.messages, it.bytes) = (it.messages + messages, it.bytes + bytes as u64);
                        (it.confirmed, it.told, it.error) = (confirmed, told, String::new());
                    });
                }
            }
        }
    }

    async fn send_updates(&self) -> Result<()> {
        let mut changes = self.link.news.clone();
        while changes.wait_for(|it| it.has_updates).await.is_ok() {
            let updates = match self.link.ask(LinkRequest::TakeUpdates).await? {
                Answer::Updates(updates) => updates,
                other => return Err(other.unexpected()),
            };
            self.check_stream(&changes.borrow())?;
            let mut answers = Vec::new();
            for mut update in updates {
                planted::ack_more(&mut update);
                let name = Arc::<str>::from(&*update.name);
                let (reply, answer) = oneshot::channel();
                self.send(Request::Subscription(update), Pending::Update(reply));
                answers.push((name, answer));
            }
            let mut outcomes = Vec::new();
            for (name, answer) in answers {
                let outcome =
                    match answer.await.map_err(|_| Error::unavailable("the call has ended"))? {
                        it if it.wants_start => UpdateOutcome::WantsStart,
                        it if it.refusal.is_empty() => UpdateOutcome::Stored,
                        it => UpdateOutcome::Refused(it.refusal),
                    };
                outcomes.push((name, outcome));
            }
            self.link.ask(LinkRequest::UpdatesAnswered(outcomes)).await?;
            if self.bytes_in_flight.load(Ordering::Relaxed) == 0 {
                self.link.note(|it| it.error.clear());
            }
            sleep(UPDATE_INTERVAL).await;
        }
        Ok(())
    }

    fn check_stream(&self, news: &LinkNews) -> Result<()> {
        (news.stream == self.stream)
            .then_some(())
            .ok_or_else(|| Error::unavailable("the log has a new name"))
    }

    /// Waits until another read may be in flight. Its [`Pending::Passed`] gives the turn back.
    async fn take_turn_to_read(&self) {
        if let Ok(turn) = self.reads.acquire().await {
            turn.forget();
        }
    }

    async fn send_copies(&self, mark: u64) -> Result<()> {
        let mut changes = self.link.news.clone();
        let progress = self.link.progress.borrow().clone();
        let mut position = progress.below;
        let mut draft = Draft {
            after: mark,
            next: progress.confirmed,
            told: progress.told,
            ..Draft::default()
        };
        loop {
            // Before the news, which would be old after a wait.
            self.take_turn_to_read().await;
            let news = changes.borrow_and_update().clone();
            self.check_stream(&news)?;
            position = position.max(news.from);
            let (end, taken) = match self.link.read(position, &news.view, self.budget).await? {
                Some((Stretch { messages, end }, taken)) => {
                    let mut taken = Some(taken);
                    for message in messages {
                        self.add(&mut draft, message, &news.view, &mut taken).await?;
                    }
                    (end, taken)
                }
                None => (position.max(news.view.end()), None),
            };
            self.flush(&mut draft);
            let is_at_end = taken.is_none();
            match std::mem::replace(&mut position, end) < end {
                true => _ = self.pending.send(Pending::Passed(end, taken)),
                false => self.reads.add_permits(1),
            }
            drop(news);
            self.is_at_end.store(is_at_end, Ordering::Relaxed);
            if is_at_end && changes.changed().await.is_err() {
                return Ok(());
            }
            self.is_at_end.store(false, Ordering::Relaxed);
        }
    }

    /// `taken` is the room for what has been read and is yet to be sent.
    async fn add(
        &self,
        draft: &mut Draft,
        message: Message,
        view: &View<'static>,
        taken: &mut Option<Taken>,
    ) -> Result<()> {
        let Message { mark, entry, early_chunks, .. } = message;
        self.send_schema_of(&entry, draft).await?;
        for offset in early_chunks {
            self.flush(draft);
            self.take_turn_to_read().await;
            // Links that each held room while they waited for more could wait for ever.
            _ = self.pending.send(Pending::Passed(0, taken.take()));
            *taken =
                Some(self.budget.take(self.link.segment.runtime.settings.max_message_size).await);
            let chunk = source::chunk(&self.link.segment, view, offset).await?;
            self.push(draft, Copy { mark: Some(mark), entry: chunk }, 0).await;
        }
        for copy in
            planted::miscopy(Copy { mark: Some(mark), entry: entry.bytes().clone() }, draft.next)
        {
            let next = copy.mark.unwrap_or_default().next;
            self.push(draft, copy, entry.message_count().into()).await;
            draft.next = next;
        }
        Ok(())
    }

    async fn push(&self, draft: &mut Draft, copy: Copy, messages: u64) {
        let pace = &self.link.pace;
        if pace.is_limited()
            || draft.bytes + copy.entry.len() > REQUEST_BYTES
            || draft.copies.len() >= COPIES_PER_REQUEST
        {
            self.flush(draft);
        }
        // It waits for the lanes to open, since all that it queued meanwhile would go through the first.
        if self.bytes_in_flight.load(Ordering::Relaxed) > CLIENT_STREAM_WINDOW as usize / 2 {
            self.lanes.get_or_init(|| self.requests.add_lanes()).await;
        }
        if pace.is_limited() {
            pace.admit([[messages, copy.entry.len() as u64]].into_iter()).await;
        }
        (draft.bytes, draft.messages) = (draft.bytes + copy.entry.len(), draft.messages + messages);
        draft.copies.push(copy);
    }

    /// It is sent even without copies if the peer has yet to hear of a gap.
    fn flush(&self, draft: &mut Draft) {
        let dropped = self.link.news.borrow().record.dropped;
        if draft.copies.is_empty() && dropped <= draft.told {
            return;
        }
        let copies = std::mem::take(&mut draft.copies);
        let bytes = std::mem::take(&mut draft.bytes);
        let messages = std::mem::take(&mut draft.messages);
        let after = std::mem::replace(&mut draft.after, draft.next);
        draft.told = dropped;
        self.bytes_in_flight.fetch_add(bytes, Ordering::Relaxed);
        let then = Pending::Copies { bytes, messages, confirmed: draft.next, told: dropped };
        self.send(Request::Copies(Copies { after, copies, dropped }), then);
    }

    async fn send_schema_of(&self, entry: &Entry, draft: &mut Draft) -> Result<()> {
        let Some(version) = entry.schema_version().filter(|it| !draft.schemas.contains(it)) else {
            return Ok(());
        };
        let (catalog, key) = (&self.link.segment.runtime.catalog, &self.link.segment.key);
        let find = || catalog.schema(&catalog.topic_of(key)?, Some(version));
        let found = match find() {
            // It may have been added through another node.
            Err(_) => catalog.catch_up().await.and_then(|()| find()),
            found => found,
        };
        let record = match found {
            Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
            found => found?.bytes().clone(),
        };
        // A producer can claim any number. The peer keeps only those that are real.
        if draft.schemas.len() >= MAX_SCHEMAS_SENT {
            draft.schemas.clear();
        }
        draft.schemas.insert(version);
        self.send(Request::Schema(SchemaVersion { version, record }), Pending::Schema);
        Ok(())
    }
}
