//! What a set of seeds must reach at least once, or it has stopped testing that.

/// Each with the pieces of a line of the trace that shows it.
pub const ALL: &[(&str, &[&str])] = &[
    ("an open ledger is recovered", &["recovered a ledger"]),
    ("a deposed owner's write is refused", &["not serving", "another owner has taken over"]),
    ("an owner's session expires", &["not serving", "session has expired"]),
    ("a write times out", &["-> Fail(", "no quorum of nodes confirmed"]),
    ("a session is ended for a refused connection", &["ended the session of a node that is down"]),
    ("a node hands over", &["handed over"]),
    ("lost receipts are searched for", &["ProducerAttached", "Some(ReceiptSearch"]),
    ("a producer's outcome is unknown", &["ProducerAttached", "outcome_unknown: true"]),
    ("a sealed segment is asked what it stored", &["ProducerAttached", "is_sealed: true"]),
    ("a new producer may inherit a sequence id", &["-> CatchUp(Producer"]),
    ("a producer waits for its turn at a node", &["it waits for its turn"]),
    ("a duplicate is dropped", &["Published", "position: None"]),
    ("a producer is fenced", &["-> Evict(", "Fenced"]),
    ("a producer waits for exclusive access", &["-> Queued("]),
    ("a full disk refuses a send", &["Published", "DiskFull"]),
    ("a quota stops producers", &["-> Evict(", "over its quota"]),
    ("a standby becomes active", &["-> SetActive(", "true)"]),
    ("entries are handed back", &["<- Request(", "Redeliver("]),
    ("waiting entries are read again", &["-> Read(", "is_replay: true"]),
    ("a compacted copy is read", &["-> Read(", "entries kept below"]),
    ("a chunked message is delivered", &["Ok(Entries(", "], Some("]),
    ("a subscription is held back", &["-> AwaitPredecessors("]),
    ("a segment is drained", &["UpdateSubscription(", "is_drained: true"]),
    ("a migration evicts a client", &["-> Evict(", "TopicMigrated"]),
    ("a node forwards for a classic producer", &["<- Request(", "Publish(", "\\0"]),
    ("stream consumers share buckets", &["AttachConsumer(", "buckets: Some("]),
    ("the data log is trimmed", &["-> TrimData"]),
    ("a segment is closed as idle", &["-> Release", "is_idle: true"]),
    ("an inactive topic is deleted", &["deleted as inactive"]),
    ("a topic ends", &["Ok(End { has_successors: false"]),
    ("a segment is moved for its traffic", &["moving to an idler node"]),
    ("a node is removed", &["has been removed"]),
    ("an expired sequence id is not inherited", &["inherits nothing"]),
    ("damage is reported", &["damage is reported: "]),
    ("a transaction times out", &["<- Transaction(", "TimedOut"]),
    ("an ack meets another transaction's", &["-> CatchUp(Consumer"]),
    ("a send in an aborted transaction is passed over", &["passed_over: {0: "]),
    ("a segment stops needing outcomes", &["Participant(None)"]),
    ("a begin takes a spare", &["took a spare transaction"]),
    ("a commit's outcome has been forgotten", &["OutcomeUnknown", "ended too long ago"]),
    ("a teller of Pulsar's commits", &["a teller of Pulsar's has committed"]),
    ("the clock jumps by days", &["the wall clock jumps"]),
];

/// Those that the line shows.
pub fn shown_by(line: &str) -> impl Iterator<Item = &'static str> {
    let shown = ALL.iter().filter(|(_, pieces)| pieces.iter().all(|piece| line.contains(piece)));
    shown.map(|(path, _)| *path)
}
