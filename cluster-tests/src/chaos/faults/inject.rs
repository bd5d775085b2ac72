//! What each fault does, and to which node.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Fault, Nodes, Strike, Target, damage};
use crate::chaos::GaveUp;
use crate::chaos::history::Event;
use crate::{Knob, NodeId, Weather};

/// Within this, no two clocks are as far apart as the hour after which chunks expire.
const MAX_SKEW_MILLIS: i64 = 20 * 60 * 1000;

impl Nodes {
    /// The owners of `topics` are among the targets.
    pub async fn strike(&mut self, strike: Strike, topics: &[String]) -> Result<(), GaveUp> {
        let Strike { fault, target, seed, hold } = strike;
        let node = self.find(target, topics).await;
        self.inject(fault, node, seed).await?;
        self.hold(hold).await;
        // Some damage shows only at a start, and must not lie in wait for the next fault.
        if fault == Fault::FlipBit {
            self.kill(node).await;
        }
        Ok(())
    }

    /// A role that nobody is known to have falls to some member.
    async fn find(&self, target: Target, topics: &[String]) -> NodeId {
        let members = self.members.ids();
        let Some(&witness) = members.iter().find(|&&it| self.is_up(it)) else {
            return members[0];
        };
        let (found, number) = match target {
            Target::Leader => (self.leader(witness).await, 0),
            Target::Owner(number) => {
                (self.owner(witness, &topics[number % topics.len()]).await, number)
            }
            Target::Member(number) => (None, number),
        };
        found.filter(|node| members.contains(node)).unwrap_or(members[number % members.len()])
    }

    async fn leader(&self, witness: NodeId) -> Option<NodeId> {
        self.status(witness).await?.leader
    }

    pub(super) fn set_weather(&self, weather: Weather) {
        self.cluster.s3().iter().for_each(|s3| s3.gate.set(weather));
    }

    pub async fn inject(&mut self, fault: Fault, node: NodeId, seed: u64) -> Result<(), GaveUp> {
        let rng = &mut StdRng::seed_from_u64(seed);
        let members = self.members.ids();
        let others: Vec<_> = members.iter().copied().filter(|&it| it != node).collect();
        let both_ways = |other| [(node, other), (other, node)];
        self.supervise().await;
        self.note(format!("{fault:?}, node {node}"));
        match fault {
            Fault::Kill => self.kill(node).await,
            Fault::Terminate => self.terminate(node).await?,
            Fault::Pause => self.pause(node),
            Fault::Isolate => self.network.isolate(node, others),
            Fault::Sever => {
                let other = *others.choose(rng).unwrap();
                self.note(format!("from node {other}"));
                self.network.isolate(node, [other]);
            }
            Fault::OneWay => {
                let direction = rng.random_range(0..2);
                for (from, to) in others.into_iter().map(|other| both_ways(other)[direction]) {
                    self.note(format!("from node {from} to node {to}"));
                    self.network.cut(from, to);
                }
            }
            Fault::Refuse => self.network.close(node).await,
            Fault::Delay => {
                for (from, to) in others.into_iter().flat_map(both_ways) {
                    self.network.delay(from, to, Duration::from_millis(rng.random_range(10..300)));
                }
            }
            Fault::SlowSyncs => {
                self.cluster.knobs(node).set(Knob::SyncDelayMillis, rng.random_range(20..400))
            }
            Fault::ClockSkew => {
                self.history.record(Event::ClocksSkewed);
                for node in members {
                    let offset = rng.random_range(-MAX_SKEW_MILLIS..MAX_SKEW_MILLIS);
                    self.note(format!("node {node} by {offset} ms"));
                    self.cluster.knobs(node).set(Knob::ClockOffsetMillis, offset);
                }
            }
            Fault::FullDisk => self.cluster.knobs(node).set(Knob::FullDisk, 1),
            Fault::AllDisksFull => {
                members.into_iter().for_each(|it| self.cluster.knobs(it).set(Knob::FullDisk, 1))
            }
            Fault::ObjectStoreDown => self.set_weather(Weather::Down),
            Fault::ObjectStoreHung => self.set_weather(Weather::Hung),
            Fault::ObjectStoreLossy => self.set_weather(Weather::Lossy),
            Fault::PowerLoss => self.lose_power().await,
            Fault::FlipBit => {
                if rng.random() {
                    self.kill(node).await;
                }
                self.allow_an_exit(node);
                self.note(damage::flip_a_bit(&self.cluster.data_dir(node), rng));
            }
            Fault::Truncate => {
                self.kill(node).await;
                self.allow_an_exit(node);
                self.note(damage::truncate(&self.cluster.data_dir(node), rng));
            }
            Fault::Wipe => self.wipe(node).await,
            Fault::Join => self.grow(node).await?,
            Fault::Remove => self.shrink(node, rng.random()).await?,
        }
        Ok(())
    }
}
