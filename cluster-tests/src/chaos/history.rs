//! What the clients asked and saw, and what was done to the cluster, in one order.
//!
//! A request is recorded before it is made, and an outcome after it is seen. So whatever the
//! history has as finished before something else began, really was.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga_client::{Error, ErrorKind, MessageId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::clients::Library;

/// An event's place in the history, from 0. It also names what the event began.
pub type Index = usize;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// From here on, the subscription is owed every message of the topic.
    Subscribed {
        topic: String,
        name: String,
        kind: Kind,
    },
    /// A consumer is about to attach. Readers that share a checkpoint are one session.
    Session {
        subscription: Index,
    },
    Began(Call),
    Ended {
        call: Index,
        outcome: Result<Answer, Failure>,
    },
    Delivered {
        session: Index,
        sighting: Sighting,
        /// By the runner's clock, in milliseconds since the Unix epoch.
        at: u64,
    },
    /// The message is about to be sent, with this time for its delivery.
    Delayed {
        tag: Tag,
        until: u64,
    },
    /// Several seconds' worth of a rate has passed.
    Burst {
        limit: Limit,
        took: Duration,
        /// By the word of the topic's owner.
        was_held: bool,
    },
    /// All that the topic holds at the end, in the order that a reader got it.
    Audited {
        topic: String,
        log: Vec<Sighting>,
    },
    /// The same, for a compacted reader.
    Compacted {
        topic: String,
        view: Vec<Sighting>,
    },
    /// The same, for a reader in the peer cluster.
    Copied {
        topic: String,
        log: Vec<Sighting>,
    },
    /// Each version that is stored at the end, with its definition.
    Schemas(Vec<(u64, String)>),
    /// The damage is empty if there was none.
    Verified {
        backup: String,
        damage: String,
    },
    CreationTime {
        of: String,
        millis: u64,
    },
    Bank(geminga_bank::Event),
    Fault(String),
    /// From here until the next healing.
    ClocksSkewed,
    /// No fault is left in place.
    Healed,
    /// A node exited with no reason to.
    Crashed(String),
    /// The runner waited in vain, on a cluster with no fault in place.
    GaveUp(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Exclusive,
    Failover,
    Shared,
    KeyShared,
    Stream,
    Reader,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    Publish,
    Dispatch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    Send {
        topic: String,
        tag: Tag,
    },
    Ack {
        session: Index,
        tags: Vec<Tag>,
    },
    /// By force, and of the first topic of that name. The audit is of the second.
    Delete {
        topic: String,
    },
    /// Adds partitions.
    Grow {
        topic: String,
    },
    Register {
        name: String,
        node: u64,
        op: Op,
    },
    /// Its index is the producer in its messages' tags.
    CreateProducer {
        topic: String,
        library: Library,
        style: String,
    },
    /// Its answer is the version.
    UploadSchema {
        definition: String,
    },
    /// It must fail. Unless a fault gets in the way, `refusal` is the kind of its failure.
    Forbidden {
        what: String,
        refusal: String,
    },
    /// Of these, only that they end is checked.
    Other(String),
}

/// On a piece of metadata that holds one number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Create(u64),
    Update(u64),
    Delete,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// Pulsar's protocol gives no id for a resend that it drops.
    Receipt(Option<Id>),
    /// An ack went to a client that never confirms one.
    Unconfirmed,
    Value(u64),
    Exists,
    Missing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// An `ErrorKind`, or `Stock` for an error of Pulsar's client.
    pub kind: String,
    pub cause: String,
}

impl Failure {
    pub fn new(kind: &str, cause: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), cause: cause.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(&format!("{:?}", error.kind()), error.to_string())
    }
}

/// Names a message. A producer numbers its messages as it sends them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tag {
    pub producer: Index,
    pub key: u8,
    pub number: u64,
}

/// Segment, ledger, entry and batch index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub u64, pub u64, pub u64, pub u32);

impl Id {
    /// In place of a segment that the client was not told. The ledger tells it.
    pub const UNKNOWN: u64 = u64::MAX;

    pub fn in_segment(self, segment: u64) -> Self {
        Self(segment, self.1, self.2, self.3)
    }

    pub fn segment(self) -> u64 {
        self.0
    }

    pub fn ledger(self) -> u64 {
        self.1
    }
}

impl From<MessageId> for Id {
    fn from(id: MessageId) -> Self {
        Self(id.segment, id.position.ledger, id.position.entry, id.batch_index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub tag: Tag,
    pub id: Id,
    pub is_whole: bool,
}

/// Clones record into the same history.
#[derive(Clone)]
pub struct History(Arc<Mutex<Recording>>);

struct Recording {
    events: Vec<Event>,
    file: BufWriter<File>,
    start: Instant,
}

impl History {
    /// The file gets a line for each event: `[index, milliseconds, event]`.
    pub fn create(path: &Path) -> Self {
        let file = BufWriter::new(File::create(path).unwrap());
        Self(Arc::new(Mutex::new(Recording { events: Vec::new(), file, start: Instant::now() })))
    }

    pub fn load(path: &Path) -> io::Result<Vec<Event>> {
        let parse =
            |line: io::Result<String>| Ok(serde_json::from_str::<(Index, u64, _)>(&line?)?.2);
        BufReader::new(File::open(path)?).lines().map(parse).collect()
    }

    pub fn record(&self, event: Event) -> Index {
        let Recording { events, file, start } = &mut *self.0.lock();
        let index = events.len();
        serde_json::to_writer(&mut *file, &(index, start.elapsed().as_millis(), &event)).unwrap();
        writeln!(file).unwrap();
        events.push(event);
        index
    }

    pub fn begin(&self, call: Call) -> Index {
        self.record(Event::Began(call))
    }

    pub fn end(&self, call: Index, outcome: Result<Answer, Failure>) {
        self.record(Event::Ended { call, outcome });
    }

    /// Ends a call whose success says nothing more than that it is done.
    pub fn end_done<T>(&self, call: Index, outcome: &Result<T, Failure>) {
        self.end(call, outcome.as_ref().map(|_| Answer::Done).map_err(Failure::clone));
    }

    /// Records both ends of a [`Call::Other`].
    pub async fn call<T, E: Into<Failure>>(
        &self,
        what: String,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure> {
        let call = self.begin(Call::Other(what));
        let outcome = work.await.map_err(Into::into);
        self.end_done(call, &outcome);
        outcome
    }

    /// Records both ends of a [`Call::Forbidden`].
    pub async fn forbidden<T>(
        &self,
        what: &str,
        refusal: ErrorKind,
        work: impl Future<Output = Result<T, Error>>,
    ) {
        let (what, refusal) = (what.to_owned(), format!("{refusal:?}"));
        let call = self.begin(Call::Forbidden { what, refusal });
        self.end_done(call, &work.await.map_err(Failure::from));
    }

    pub fn events(&self) -> Vec<Event> {
        let mut recording = self.0.lock();
        recording.file.flush().unwrap();
        recording.events.clone()
    }
}
