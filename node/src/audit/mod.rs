//! Takes note of what clients do and are refused. The records wait here until `broker::audit_log`
//! has stored them.

mod queue;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::AuditRecord;
use geminga_proto::{Error, ErrorKind, Result, TopicName, build, unix_millis};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use queue::Queue;

/// Nobody may administer it, or produce to its topics.
pub const TENANT: &str = "__geminga";
const TOPIC: &str = "persistent://__geminga/system/audit";

pub const KINDS: [&str; 6] = ["change", "peek", "attach", "read", "sign_in", "loss"];
pub const OUTCOMES: [&str; 4] = ["ok", "refused", "failed", "unknown"];

pub const MAX_TEXT_BYTES: usize = 1024;
/// Repeats within this time make one record.
const FOLDING_TIME: Duration = Duration::from_secs(10);
/// A call waits this long for its record to be stored. To wait for good, or to refuse it, would
/// block the very commands that mend a cluster.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn topic() -> TopicName {
    TOPIC.parse().expect("it is a valid name")
}

/// Where a client's request came in.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub address: SocketAddr,
    pub protocol: &'static str,
}

/// In the order of [`KINDS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Change,
    Peek,
    Attach,
    /// This and the next are recorded only if they are refused.
    Read,
    SignIn,
    Loss,
}

/// In the order of [`OUTCOMES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    Refused,
    Failed,
    Unknown,
}

impl From<&Error> for Outcome {
    fn from(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Unauthenticated | ErrorKind::PermissionDenied => Self::Refused,
            ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::OutcomeUnknown => {
                Self::Unknown
            }
            _ => Self::Failed,
        }
    }
}

/// What a client asks for.
pub struct Act {
    pub kind: Kind,
    pub action: String,
    pub target: String,
    pub detail: String,
}

impl Act {
    pub fn new(kind: Kind, action: &str, target: impl ToString) -> Self {
        Self { kind, action: action.to_owned(), target: target.to_string(), detail: String::new() }
    }

    pub fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }

    pub fn on_subscription(self, name: &str) -> Self {
        self.with_detail(serde_json::json!({ "subscription": name }))
    }
}

pub struct Audit {
    is_on: bool,
    queue: Mutex<Queue>,
    arrival: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Progress {
    /// How many records have been stored.
    stored: u64,
    /// A wait has run out since the last of them, so others would too.
    is_stalled: bool,
}

/// An act that is under way. If it is dropped, as when its client hangs up, a change is recorded with
/// an unknown outcome.
#[must_use]
pub struct Attempt(Option<Box<Begun>>);

struct Begun {
    audit: Arc<Audit>,
    source: Source,
    role: Option<Arc<str>>,
    act: Act,
}

impl Audit {
    pub fn new(is_on: bool) -> Arc<Self> {
        Arc::new(Self {
            is_on,
            queue: Mutex::default(),
            arrival: Notify::new(),
            progress: Default::default(),
        })
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// With no `source` it is a node that acts, for itself or for a client that it has noted already.
    pub fn begin(
        self: &Arc<Self>,
        source: Option<Source>,
        role: Option<&Arc<str>>,
        act: impl FnOnce() -> Act,
    ) -> Attempt {
        let begun = |source| Begun { audit: self.clone(), source, role: role.cloned(), act: act() };
        Attempt(source.filter(|_| self.is_on).map(|source| Box::new(begun(source))))
    }

    /// Waits for records, and gives the oldest. They stay until [`Self::on_stored`].
    pub async fn waiting(&self, most: usize) -> Vec<AuditRecord> {
        loop {
            let records = self.queue.lock().oldest(most);
            if !records.is_empty() {
                return records;
            }
            self.arrival.notified().await;
        }
    }

    pub fn on_stored(&self) {
        self.queue.lock().remove_oldest();
        metrics::counter!("geminga_audit_records_total").increment(1);
        self.progress.send_modify(|it| *it = Progress { stored: it.stored + 1, is_stalled: false });
    }

    /// Never returns.
    pub async fn sum_up_repeats(&self) {
        loop {
            sleep(FOLDING_TIME).await;
            self.end_window();
        }
    }

    /// Waits a little for all that has been noted to be stored, repeats too.
    pub async fn flush(&self) {
        self.await_stored(self.end_window()).await;
    }

    /// The same, but repeats go on being counted.
    pub async fn catch_up(&self) {
        let count = self.queue.lock().count();
        self.await_stored(count).await;
    }

    pub fn record_metrics(&self) {
        metrics::gauge!("geminga_audit_waiting_records").set(self.queue.lock().len() as f64);
    }

    /// Returns how many records there have been, with the counts of repeats that this queues.
    fn end_window(&self) -> u64 {
        let mut queue = self.queue.lock();
        if let lost @ 1.. = queue.end_window(unix_millis()) {
            tracing::error!(
                lost,
                "audit records were lost: they came faster than they could be stored"
            );
            metrics::counter!("geminga_audit_records_lost_total").increment(lost);
        }
        self.arrival.notify_one();
        queue.count()
    }

    async fn await_stored(&self, count: u64) {
        let mut progress = self.progress.subscribe();
        let stored = progress.wait_for(|it| it.stored >= count || it.is_stalled);
        if timeout(PATIENCE, stored).await.is_err() {
            self.progress.send_modify(|it| it.is_stalled = it.stored < count);
        }
    }
}

impl Attempt {
    pub fn add_detail(&mut self, more: &str) {
        if let Some(begun) = &mut self.0 {
            begun.act.detail += more;
        }
    }

    /// Records it without waiting.
    pub fn note(mut self, error: Option<&Error>) {
        if let Some(begun) = self.0.take() {
            begun.record(error.map_or(Outcome::Ok, Outcome::from), &text_of(error));
        }
    }

    /// Does it, and [ends](Self::end) it.
    pub async fn of<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = work.await;
        let error = done.as_ref().err();
        self.end(error.map_or(Outcome::Ok, Outcome::from), &text_of(error)).await;
        done
    }

    /// Records it, and waits a little for the record of a change or a peek to be stored.
    pub async fn end(mut self, outcome: Outcome, error: &str) {
        let Some(begun) = self.0.take() else { return };
        let is_awaited =
            outcome == Outcome::Ok && matches!(begun.act.kind, Kind::Change | Kind::Peek);
        let count = begun.record(outcome, error);
        if is_awaited {
            begun.audit.await_stored(count).await;
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(begun) = self.0.take() {
            begun.record(Outcome::Unknown, "the call was cancelled");
        }
    }
}

fn text_of(error: Option<&Error>) -> String {
    error.map(Error::to_string).unwrap_or_default()
}

impl Begun {
    /// Returns how many records there have been, with this one.
    fn record(&self, outcome: Outcome, error: &str) -> u64 {
        let Self { audit, source, role, act } = self;
        let is_of_note = match act.kind {
            Kind::Change => true,
            // Its client tries again, and nothing has come of this attempt.
            Kind::Attach | Kind::Peek => outcome != Outcome::Unknown,
            Kind::Read | Kind::SignIn | Kind::Loss => outcome == Outcome::Refused,
        };
        if !is_of_note {
            return 0;
        }
        let record = build!(AuditRecord {
            time: unix_millis(),
            kind: KINDS[act.kind as usize].to_owned(),
            action: cut(&act.action),
            target: cut(&act.target),
            detail: cut(&act.detail),
            role: cut(role.as_deref().unwrap_or_default()),
            address: source.address.to_string(),
            protocol: source.protocol.to_owned(),
            outcome: OUTCOMES[outcome as usize].to_owned(),
            error: cut(error),
            count: 1,
        });
        let mut queue = audit.queue.lock();
        queue.add(act.kind, outcome, source.address.ip(), record);
        audit.arrival.notify_one();
        queue.count()
    }
}

pub fn cut(text: &str) -> String {
    match text.len() {
        0..=MAX_TEXT_BYTES => text.to_owned(),
        _ => format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]),
    }
}
