//! A rolling upgrade from the last release, under the workload and through faults.

mod commands;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::faults::{Fault, Schedule};
use super::run::{self, NEWER_SETTINGS, Plan};
use super::{GaveUp, Report, Stage};
use crate::{ClusterBuilder, NodeId};

/// Of work between two steps.
const STRETCH: Duration = Duration::from_secs(2);
const FAULTS: [Fault; 3] = [Fault::Kill, Fault::Pause, Fault::Isolate];

#[derive(Clone, Copy, Debug)]
enum Build {
    Released,
    /// The new one, with the feature level held where it was.
    Held,
    New,
}

/// The highest feature level that any node gives for the cluster, and the highest that any supports.
struct Levels {
    current: u32,
    supported: u32,
}

struct Upgrade<'a> {
    stage: &'a mut Stage,
    slowest_recovery: &'a mut Duration,
    schedule: Schedule,
    released: &'a Path,
    new: &'a Path,
    released_level: u32,
    tours: u32,
}

/// Starts three nodes of `released`, and ends with three of `new`.
pub async fn run(released: PathBuf, new: PathBuf, seed: u64, keep: bool) -> Report {
    // The workload's migrations come within this time.
    let plan = Plan {
        seed,
        duration: Duration::from_secs(80),
        faults: FAULTS.into(),
        all_nodes_are_new: false,
        keep,
    };
    let cluster = ClusterBuilder::of(released.clone(), 3);
    run::run_script(cluster, &plan, async |stage, slowest_recovery| {
        let (start, schedule) = (Instant::now(), Schedule::new(seed, &plan.faults));
        let (released, new) = (&*released, &*new);
        let mut upgrade = Upgrade {
            stage,
            slowest_recovery,
            schedule,
            released,
            new,
            released_level: 1,
            tours: 0,
        };
        upgrade.take_steps([0, 1, 2].map(|turn| (seed + turn) % 3 + 1)).await?;
        while start.elapsed() < plan.duration {
            upgrade.suffer_a_round().await?;
        }
        Ok(())
    })
    .await
}

impl Upgrade<'_> {
    async fn take_steps(&mut self, [first, second, third]: [NodeId; 3]) -> Result<(), GaveUp> {
        self.released_level = self.levels().await?.current;
        self.suffer_a_round().await?;
        self.use_both_command_lines().await?;

        // No setting holds the level yet: the released nodes do.
        for (upgraded, released) in [(first, second), (second, third)] {
            self.restart_as(upgraded, Build::New).await?;
            self.kill(upgraded).await?;
            self.kill(released).await?;
            self.suffer_a_round().await?;
            self.use_both_command_lines().await?;
        }
        // Every node has now run the new release, but never all at once.
        self.restart_as(first, Build::Released).await?;
        self.restart_as(third, Build::New).await?;
        self.expect_level(self.released_level).await?;

        // With a setting to hold it, a node can go back even after all were upgraded.
        self.restart_as(first, Build::Held).await?;
        self.suffer_a_round().await?;
        self.expect_level(self.released_level).await?;
        self.restart_as(second, Build::Released).await?;
        self.use_both_command_lines().await?;
        self.restart_as(second, Build::New).await?;
        self.expect_level(self.released_level).await?;

        self.restart_as(first, Build::New).await?;
        let newest = self.levels().await?.supported;
        self.expect_level(newest).await?;
        if newest > self.released_level {
            self.expect_the_release_to_be_refused(third).await?;
        }
        self.suffer_a_round().await?;
        self.use_both_command_lines().await
    }

    fn install(&mut self, node: NodeId, build: Build) {
        self.stage.nodes.note(format!("node {node} is to run the {build:?} build"));
        let hold = format!("cluster.max_feature_level={}", self.released_level);
        let cluster = &mut self.stage.nodes.cluster;
        match build {
            Build::Released => cluster.install(node, self.released, &[]),
            Build::Held => cluster.install(node, self.new, &[NEWER_SETTINGS, &[&hold]].concat()),
            Build::New => cluster.install(node, self.new, NEWER_SETTINGS),
        }
    }

    /// As the manual says to.
    async fn restart_as(&mut self, node: NodeId, build: Build) -> Result<(), GaveUp> {
        self.stage.nodes.inject(Fault::Terminate, node, 0).await?;
        self.install(node, build);
        self.recover().await?;
        self.stage.nodes.until_repaired().await
    }

    async fn kill(&mut self, node: NodeId) -> Result<(), GaveUp> {
        self.stage.nodes.inject(Fault::Kill, node, 0).await?;
        self.stage.nodes.hold(STRETCH).await;
        self.recover().await
    }

    async fn suffer_a_round(&mut self) -> Result<(), GaveUp> {
        run::strike(self.stage, self.schedule.next_round(), self.slowest_recovery).await
    }

    async fn recover(&mut self) -> Result<(), GaveUp> {
        run::strike(self.stage, Vec::new(), self.slowest_recovery).await?;
        self.stage.nodes.hold(STRETCH).await;
        Ok(())
    }

    async fn use_both_command_lines(&mut self) -> Result<(), GaveUp> {
        for (writer, reader) in [(self.released, self.new), (self.new, self.released)] {
            self.tours += 1;
            let topic = format!("tour-{}", self.tours);
            commands::tour(&self.stage.nodes.cluster, &topic, writer, reader).await?;
        }
        Ok(())
    }

    async fn levels(&mut self) -> Result<Levels, GaveUp> {
        let (mut current, mut supported) = (1, 1);
        for node in self.stage.nodes.members.ids() {
            let what = format!("the status of node {node}");
            let status = self.stage.nodes.until(&what, async |it| it.status(node).await).await?;
            current = status.feature_level.max(current);
            supported =
                status.nodes.iter().map(|it| it.supported_feature_level).fold(supported, u32::max);
        }
        Ok(Levels { current, supported })
    }

    async fn expect_level(&mut self, expected: u32) -> Result<(), GaveUp> {
        match self.levels().await?.current {
            level if level == expected => Ok(()),
            level => Err(GaveUp(format!("the feature level is {level}, not {expected}"))),
        }
    }

    /// On its directory, and then on an empty one.
    async fn expect_the_release_to_be_refused(&mut self, node: NodeId) -> Result<(), GaveUp> {
        self.stage.nodes.inject(Fault::Terminate, node, 0).await?;
        self.install(node, Build::Released);
        let data = self.stage.nodes.cluster.data_dir(node);
        let aside = data.with_extension("aside");
        self.stage.nodes.expect_refusal(node, "the directory has format version").await?;
        std::fs::rename(&data, &aside).unwrap();
        self.stage.nodes.expect_refusal(node, "the cluster is at feature level").await?;
        self.stage.nodes.cluster.wipe(node);
        std::fs::rename(&aside, &data).unwrap();
        self.install(node, Build::New);
        self.recover().await
    }
}
