//! One seed: workloads under faults, and then, once those have healed, the demand for progress.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use geminga_determinism::{seed_this_thread, set_clocks};

use super::faults::Cluster;
use super::host::Host;
use super::network::{CLIENTS, HostId};
use super::plan::Plan;
use super::runner::{Summary, setting};
use super::world::{MAX_SKEW, World};
use super::{trace, workloads};

/// Time passes in steps of this while bytes travel.
const BUSY_TICK: Duration = Duration::from_millis(1);
const QUIET_TICK: Duration = Duration::from_millis(10);
/// After the last fault. It covers the longest chain of timeouts, for clients that vanished.
const TIME_TO_FINISH: Duration = Duration::from_secs(240);

pub fn simulate(seed: u64) -> Summary {
    seed_this_thread(seed);
    trace::start(seed);
    let world = World::new(Plan::draw(seed));
    let enter = |now: Duration, host: HostId, clock_offset: Duration| {
        set_clocks(world.wall_at(now) + clock_offset - MAX_SKEW, now);
        trace::enter(now, host);
    };
    enter(Duration::ZERO, CLIENTS, MAX_SKEW);
    let Plan { nodes, level, workloads, faults, storm, settings, .. } = &*world.plan;
    tracing::info!("{nodes} nodes at level {level}, {workloads:?} under {faults:?} for {storm:?}");
    tracing::info!("{settings:?}");

    let mut clusters = Vec::from_iter(world.with_peers().cloned().map(Cluster::new));
    let expiries = Vec::from_iter(clusters.iter().zip(world.with_peers()).map(|(it, world)| {
        it.store.clone().expire_silent_sessions(world.plan.settings.session_timeout)
    }));
    let is_done = Rc::new(Cell::new(false));
    let (work, done) = (workloads::run_all(world.clone()), is_done.clone());
    let clients = Host::start(Duration::ZERO, async move {
        expiries.into_iter().for_each(|it| drop(tokio::spawn(it)));
        work.await;
        done.set(true);
    });

    let mut now = Duration::ZERO;
    while !is_done.get() {
        if now > *storm + TIME_TO_FINISH {
            world.fail_for_lack_of_progress();
        }
        enter(now, CLIENTS, MAX_SKEW);
        world.set_now(now);
        clusters.iter_mut().for_each(|it| it.advance(now));
        let is_busy = world.network.advance(now);
        let until = now + if is_busy { BUSY_TICK } else { QUIET_TICK };
        clients.run(now, until);
        for (&node, machine) in clusters.iter().flat_map(Cluster::running) {
            enter(now, node, machine.clock_offset);
            machine.process.iter().for_each(|(host, _)| host.run(now, until));
        }
        now = until;
    }

    if setting("SEEDS") == Some(1) {
        trace::save(seed);
    }
    let (digest, steps, reached) = trace::summarise();
    let operations = world.operations();
    // Tearing it all down would only take time.
    std::mem::forget((clusters, clients));
    Summary { seeds: 1, digest, operations, steps, simulated: now, reached, failed: Vec::new() }
}
