//! A chaos run over two clusters. `geminga_regions` has the work and the checks.

use std::cell::Cell;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use geminga_regions::{Plan, Shape, Tally, Verdict};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use super::MAX_MESSAGE_SIZE;
use crate::{ClusterBuilder, Knob, Site};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Terminate,
    Pause,
    /// Of every node of the cluster, with all that was not synced.
    PowerLoss,
    SlowDisk,
    Cut,
    LostAnswers,
    Delay,
}

impl Fault {
    const ALL: [Self; 8] = [
        Self::Kill,
        Self::Terminate,
        Self::Pause,
        Self::PowerLoss,
        Self::SlowDisk,
        Self::Cut,
        Self::LostAnswers,
        Self::Delay,
    ];

    /// Returns once it has healed.
    async fn strike(self, site: &mut Site, random: &mut StdRng) {
        let (node, lasts) = (random.random_range(1..=3), random.random_range(500..8000));
        match self {
            Self::Kill => site.cluster.kill(node),
            Self::Terminate => assert!(site.cluster.terminate(node).await.success()),
            Self::Pause => site.cluster.pause(node),
            Self::PowerLoss => _ = site.cluster.lose_power(),
            Self::SlowDisk => site.cluster.knobs(node).set(Knob::SyncDelayMillis, 400),
            Self::Cut => site.cut_off(),
            Self::LostAnswers => site.withhold_answers(),
            Self::Delay => site.add_round_trip(Duration::from_millis(600)),
        }
        sleep(Duration::from_millis(lasts)).await;
        match self {
            Self::Kill | Self::Terminate => site.cluster.start(node).await,
            Self::Pause => site.cluster.resume(node),
            Self::PowerLoss => site.cluster.start_all().await,
            Self::SlowDisk => site.cluster.knobs(node).reset(),
            Self::Cut | Self::LostAnswers | Self::Delay => site.heal(),
        }
    }
}

/// Each cluster has one fault after another, whatever the other has. Returns how many there were, and
/// a tally for each kind of topic.
pub async fn run(
    nodes: impl Fn() -> ClusterBuilder,
    seed: u64,
    duration: Duration,
) -> Verdict<(usize, Vec<Tally>)> {
    let nodes =
        || nodes().watch_syncs().set(&format!("broker.max_message_size={MAX_MESSAGE_SIZE}"));
    let mut sites = join_all(["east", "west"].map(|name| Site::start(nodes(), name))).await;
    let regions = Vec::from_iter(sites.iter().map(Site::region));
    geminga_regions::introduce(&regions).await?;

    let (ends_at, striking) = (Instant::now() + duration, Cell::new(sites.len()));
    let faults = sites.iter_mut().zip(2 * seed..).map(async |(site, seed)| {
        let mut random = StdRng::seed_from_u64(seed);
        let mut faults = Fault::ALL;
        let mut count = 0;
        faults.shuffle(&mut random);
        for fault in faults.iter().cycle().take_while(|_| Instant::now() < ends_at) {
            sleep(Duration::from_millis(random.random_range(500..5000))).await;
            fault.strike(site, &mut random).await;
            count += 1;
        }
        striking.set(striking.get() - 1);
        count
    });
    let is_storming = || striking.get() > 0;
    let workloads = [Shape::Plain, Shape::Partitioned, Shape::Scalable].map(async |shape| {
        let namespace = format!("public/{shape:?}");
        let plan = Plan {
            topic: format!("{namespace}/t"),
            namespace,
            shape,
            max_message_size: MAX_MESSAGE_SIZE,
            pace: Duration::from_millis(40),
            patience: Duration::from_secs(60),
        };
        geminga_regions::run(&regions, &plan, &is_storming).await
    });
    let (counts, tallies) = tokio::join!(join_all(faults), try_join_all(workloads));
    for site in sites.iter_mut().filter(|_| tallies.is_err()) {
        println!("{}'s logs and data are kept in {}", site.name, site.cluster.dir().display());
        site.cluster.keep();
    }
    Ok((counts.into_iter().sum(), tallies?))
}
