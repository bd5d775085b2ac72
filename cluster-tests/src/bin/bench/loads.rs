//! The workloads.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use geminga_cluster_tests::Process;
use hdrhistogram::Histogram;
use rand::RngExt;

use crate::system::{Publisher, Subscriber, System};

pub type Figures = BTreeMap<&'static str, f64>;

pub const TOPIC: &str = "t0";
const POOL_BYTES: usize = 32 << 20;
const GIB: f64 = (1u64 << 30) as f64;
const PACED_PER_SECOND: u32 = 10_000;
const FAILOVER_SENDERS: usize = 16;
const FAILOVER_MARGIN: Duration = Duration::from_secs(2);

/// A slice of random bytes, so that nothing compresses.
pub fn payload(number: u64, size: usize) -> Bytes {
    static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut pool = vec![0; POOL_BYTES];
        rand::rng().fill(&mut pool[..]);
        pool
    });
    Bytes::from_static(&POOL[number as usize * size % (POOL_BYTES - size)..][..size])
}

pub struct Latencies(Histogram<u64>);

impl Latencies {
    pub fn new() -> Self {
        Self(Histogram::new(3).unwrap())
    }

    pub fn add(&mut self, latency: Duration) {
        self.0.record(latency.as_micros() as u64).unwrap();
    }

    pub fn millis(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }
}

pub fn total(system: &impl System, of: impl Fn(Process) -> f64) -> f64 {
    system.process_ids().into_iter().map(Process).map(of).sum()
}

#[derive(Clone, Copy)]
pub struct Publish {
    pub size: usize,
    pub batching: bool,
    pub topics: usize,
    pub window: Option<usize>,
    pub time: Duration,
}

impl Publish {
    pub fn of(size: usize, time: Duration) -> Self {
        Self { size, batching: true, topics: 1, window: None, time }
    }

    pub async fn run(self, system: &impl System) -> Figures {
        let open = async |number| system.publisher(&format!("t{number}"), self.batching).await;
        let publishers: Vec<_> =
            futures::stream::iter(0..self.topics).map(open).buffered(64).collect().await;
        // A topic's first message also opens its ledger.
        if self.topics > 1 {
            let start = |it| Publisher::send_until_stored(it, payload(0, self.size));
            futures::stream::iter(&publishers).for_each_concurrent(512, start).await;
        }
        let costs = || {
            [Process::cpu_seconds, |it: Process| it.written_bytes() as f64]
                .map(|of| total(system, of))
        };
        let (before, started) = (costs(), Instant::now());
        let mut figures = self
            .through(&publishers, system.window(self.size), |now| now - started >= self.time)
            .await;
        let (after, bytes) = (costs(), figures["messages"] * self.size as f64);
        let peak = system.process_ids().into_iter().map(|id| Process(id).peak_kib() >> 10).max();
        figures.extend([
            ("cpu", (after[0] - before[0]) / (bytes / GIB)),
            ("written", (after[1] - before[1]) / bytes / 3.0),
            ("peak", peak.unwrap_or(0) as f64),
        ]);
        figures
    }

    /// Sends to each publisher in turn, with a sliding window. The rate runs to the last receipt.
    pub async fn through(
        self,
        publishers: &[impl Publisher],
        window: usize,
        is_over: impl Fn(Instant) -> bool,
    ) -> Figures {
        let window = self.window.unwrap_or(window);
        // Reading the clock for each of millions of messages would slow the client down.
        let timed_every = (window as u64 / 64).max(1);
        let (mut in_flight, mut latencies) = (VecDeque::new(), Latencies::new());
        let started = Instant::now();
        let mut sent = 0;
        let mut is_sending = true;
        while is_sending || !in_flight.is_empty() {
            if is_sending && in_flight.len() < window {
                let now = (sent % timed_every == 0).then(Instant::now);
                let publisher = &publishers[sent as usize % publishers.len()];
                in_flight.push_back((now, publisher.enqueue(payload(sent, self.size)).await));
                (sent, is_sending) = (sent + 1, !now.is_some_and(&is_over));
            } else if let Some((since, receipt)) = in_flight.pop_front() {
                receipt.await;
                since.into_iter().for_each(|since| latencies.add(since.elapsed()));
            }
        }
        let rate = sent as f64 / started.elapsed().as_secs_f64();
        Figures::from([
            ("messages", sent as f64),
            ("rate", rate),
            ("mib", rate * self.size as f64 / f64::from(1 << 20)),
            ("p50", latencies.millis(0.5)),
            ("p99", latencies.millis(0.99)),
        ])
    }
}

pub async fn drain(system: &impl System, count: u64, size: usize) -> Figures {
    let (cpu, started) = (total(system, Process::cpu_seconds), Instant::now());
    let mut subscriber = system.subscriber(TOPIC).await;
    for number in 0..count {
        let received = subscriber.next().await;
        assert!(received.len() == size && received[..8] == payload(number, size)[..8]);
    }
    subscriber.finish().await;
    Figures::from([
        ("drain", count as f64 / started.elapsed().as_secs_f64()),
        (
            "drain cpu",
            (total(system, Process::cpu_seconds) - cpu) / (count as f64 * size as f64 / GIB),
        ),
    ])
}

/// Each message is timed from when it was due, so a stall counts for all that it holds up.
pub async fn end_to_end(system: &impl System, time: Duration) -> Figures {
    let publisher = system.publisher(TOPIC, true).await;
    let mut subscriber = system.subscriber(TOPIC).await;
    publisher.send_until_stored(payload(0, 1024)).await;
    subscriber.next().await;

    let (count, started) = (time.as_secs() as u32 * PACED_PER_SECOND, Instant::now());
    let due = |number| started + Duration::from_secs(1) / PACED_PER_SECOND * number;
    let send = async {
        let mut in_flight = VecDeque::new();
        for number in 0..count {
            if Instant::now() < due(number) {
                tokio::time::sleep_until(due(number).into()).await;
            }
            in_flight.push_back(Box::pin(publisher.enqueue(payload(number.into(), 1024)).await));
            while in_flight.pop_front_if(|receipt| receipt.now_or_never().is_some()).is_some() {}
        }
        join_all(in_flight).await;
    };
    let receive = async {
        let mut latencies = Latencies::new();
        for number in 0..count {
            assert_eq!(subscriber.next().await, payload(number.into(), 1024));
            latencies.add(due(number).elapsed());
        }
        latencies
    };
    let latencies = tokio::join!(send, receive).1;
    Figures::from([("p50", latencies.millis(0.5)), ("p99", latencies.millis(0.99))])
}

/// The longest time between any two receipts, while the owner gets kill -9.
pub async fn failover(system: &mut impl System) -> Figures {
    let (publisher, owner) = system.doomed_topic().await;
    let last = Cell::new(Instant::now());
    let longest = Cell::new(Duration::ZERO);
    let is_over = Cell::new(false);
    let send = async |_| {
        while !is_over.get() {
            publisher.send_until_stored(payload(0, 1024)).await;
            longest.set(longest.get().max(last.replace(Instant::now()).elapsed()));
        }
    };
    let strike = async {
        tokio::time::sleep(FAILOVER_MARGIN).await;
        system.kill(owner);
        tokio::time::sleep(FAILOVER_MARGIN).await;
        is_over.set(true);
    };
    tokio::join!(join_all((0..FAILOVER_SENDERS).map(send)), strike);
    Figures::from([("gap", longest.get().as_secs_f64() * 1e3)])
}
