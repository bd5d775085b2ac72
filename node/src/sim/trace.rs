//! What happened, in order: each segment's inputs and effects, the nodes' logs, the clients' calls
//! and the faults. A failure prints the end of it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::network::{CLIENTS, HostId};
use super::rare_paths;

const LINES_SHOWN: usize = 80;
const COLUMNS_SHOWN: usize = 240;

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

#[derive(Default)]
struct Trace {
    now: Duration,
    host: HostId,
    lines: Vec<String>,
}

struct Appender;

impl Write for Appender {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line).replace("persistent://", "");
        TRACE.with_borrow_mut(|Trace { now, host, lines }| {
            let host = if *host == CLIENTS { "client".to_owned() } else { format!("node {host}") };
            lines.push(format!("{:8.3} {host} {}", now.as_secs_f64(), text.trim()));
        });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From here on, any panic is reported as the seed's failure, even one in a node's task.
pub fn start(seed: u64) {
    let format = tracing_subscriber::fmt::layer().with_writer(|| Appender).with_ansi(false);
    let format = format.without_time().with_level(false).with_target(false);
    let filter = Targets::new().with_target("geminga", LevelFilter::TRACE);
    tracing_subscriber::registry().with(filter).with(format).init();
    std::panic::set_hook(Box::new(move |panic| {
        let cause = panic.payload_as_str().unwrap_or_default();
        // A check that fails names its topic or namespace first.
        let subject = cause.split_once(": ").map_or("", |(first, _)| first);
        let subject = subject.rsplit(['/', ' ']).next().unwrap_or_default();
        TRACE.with_borrow(|trace| trace.print_end(subject));
        eprintln!("\n{panic}\nThe whole trace is in {}", save(seed));
        std::process::exit(1);
    }));
}

/// Whose lines come next.
pub fn enter(now: Duration, host: HostId) {
    TRACE.with_borrow_mut(|trace| (trace.now, trace.host) = (now, host));
}

pub fn save(seed: u64) -> String {
    let path = std::env::temp_dir().join(format!("geminga-seed-{seed}.trace"));
    _ = std::fs::write(&path, TRACE.with_borrow(|trace| trace.lines.join("\n")));
    path.display().to_string()
}

/// The position at which the next line will be.
pub fn length() -> usize {
    TRACE.with_borrow(|trace| trace.lines.len())
}

/// The lines from a position on that have `text`.
pub fn lines_with(text: &str, from: usize) -> Vec<String> {
    TRACE
        .with_borrow(|it| it.lines[from..].iter().filter(|it| it.contains(text)).cloned().collect())
}

/// The trace's digest, how many inputs segments took, and the rare paths reached.
pub fn summarise() -> (u64, u64, BTreeMap<String, u64>) {
    TRACE.with_borrow(|Trace { lines, .. }| {
        let mut digest = DefaultHasher::new();
        lines.hash(&mut digest);
        let steps = lines.iter().filter(|line| line.contains(": <- ")).count();
        let reached = BTreeSet::from_iter(lines.iter().flat_map(|line| rare_paths::shown_by(line)));
        (digest.finish(), steps as u64, reached.into_iter().map(|it| (it.to_owned(), 1)).collect())
    })
}

impl Trace {
    fn print_end(&self, subject: &str) {
        let is_known = self.lines.iter().any(|line| line.contains(subject));
        let is_shown =
            |line: &&String| !is_known || line.contains(subject) || line.contains("fault: ");
        let shown = Vec::from_iter(self.lines.iter().filter(is_shown));
        for line in &shown[shown.len().saturating_sub(LINES_SHOWN)..] {
            eprintln!("{}", String::from_iter(line.chars().take(COLUMNS_SHOWN)));
        }
    }
}
