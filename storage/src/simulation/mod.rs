//! Seeded simulation of the ledger protocol under delay, reordering, loss and crashes.

mod world;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::ledger::Quorums;
use world::{Message, Sender, World};

const SEEDS: std::ops::Range<u64> = 0..3000;

/// Returns the world after healing, or how the promise was broken.
fn run(seed: u64, mut world: World) -> Result<World, String> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let bookies = world.machines.len();
    let calm_steps = rng.random_range(0..120);
    let slow_bookie = rng.random_range(0..bookies);
    for step in 0..calm_steps + 150 {
        let bookie = rng.random_range(0..bookies);
        let pending = world.network.len();
        match rng.random_range(0..200) {
            0..20 => world.write(rng.random_range(1..4)),
            20..26 if step >= calm_steps => world.start_recovery(),
            26 if step >= calm_steps && rng.random() => world.close_by_writer(),
            27 => world.lose_power(bookie, rng),
            28 => {
                world.machines[bookie].disk.0.lock().syncs_until_failure =
                    Some(rng.random_range(0..3))
            }
            29..45 => world.restart(bookie)?,
            45..48 if pending > 0 => world.lose(rng.random_range(0..pending)),
            48..52 if pending > 0 => world.deliver(rng.random_range(0..pending)),
            _ if pending > 0 => {
                // The oldest message on a random path, as TCP would have it.
                let chosen = path(&world.network[rng.random_range(0..pending)]);
                let is_delayed =
                    chosen.is_some_and(|(_, to)| to == slow_bookie) && rng.random_bool(0.7);
                if !is_delayed {
                    world.deliver(world.network.iter().position(|m| path(m) == chosen).unwrap());
                }
            }
            _ => {}
        }
    }
    world.check_promise(rng)
}

fn path(message: &Message) -> Option<(Sender, usize)> {
    match message {
        Message::Request(sender, bookie, _) | Message::Reply(sender, bookie, _) => {
            Some((*sender, *bookie))
        }
        _ => None,
    }
}

fn violations(make_world: impl Fn() -> World) -> Vec<String> {
    SEEDS.filter_map(|seed| run(seed, make_world()).err()).collect()
}

#[test]
fn no_receipted_entry_is_ever_lost() {
    for quorums in [Quorums::new(3, 2), Quorums::new(1, 1)] {
        let mut receipted = 0;
        for seed in SEEDS {
            let world = run(seed, World::new(quorums));
            receipted +=
                world.unwrap_or_else(|fault| panic!("seed {seed}, {quorums:?}: {fault}")).receipted;
        }
        assert!(receipted > 5 * SEEDS.end, "the runs did too little: {receipted} receipts");
    }
}

#[test]
fn a_fence_quorum_one_too_small_loses_entries() {
    let sound = Quorums::new(3, 2);
    let found = violations(|| World::new(Quorums { fence: sound.fence - 1, ..sound }));
    assert!(
        found.iter().any(|fault| fault.contains("were receipted, but it closed at")),
        "{found:?}"
    );
}

#[test]
fn a_receipt_before_the_sync_loses_entries() {
    let found = violations(|| {
        let world = World::new(Quorums::new(3, 2));
        world.machines.iter().for_each(|machine| machine.disk.0.lock().lies = true);
        world
    });
    assert!(
        found.iter().any(|fault| fault.contains("were receipted, but it closed at")),
        "{found:?}"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let outcome = |seed| {
        let world = run(seed, World::new(Quorums::new(3, 2))).unwrap();
        let files =
            world.machines[0].disk.0.lock().files.values().map(|f| f.written.clone()).collect();
        (world.receipted, world.closed_at, files)
    };
    let first: (_, _, Vec<_>) = outcome(7);
    assert_eq!(first, outcome(7));
    assert_ne!(first, outcome(8));
}

/// An entry reaches one bookie, and its copy to another is held while a recovery, whose fence to
/// that other is lost, closes the ledger. Then the copy is released.
#[test]
fn a_lost_fence_cannot_let_the_old_writer_reach_its_quorum() {
    const FENCE: Sender = Sender::Fence { recovery: 0 };
    let mut world = World::new(Quorums::new(3, 2));
    let find = |world: &World, sender, bookie| {
        world.network.iter().position(|message| path(message) == Some((sender, bookie))).unwrap()
    };
    let round_trip = |world: &mut World, sender, bookie| {
        world.deliver(find(world, sender, bookie));
        world.deliver(find(world, sender, bookie));
    };

    world.write(1);
    world.lose(find(&world, Sender::Writer, 0));
    round_trip(&mut world, Sender::Writer, 1);
    let held = world.network.remove(find(&world, Sender::Writer, 2));

    world.start_recovery();
    world.lose(find(&world, FENCE, 2));
    round_trip(&mut world, FENCE, 0);
    let delayed = world.network.remove(find(&world, FENCE, 1));
    world.deliver_all();
    assert_eq!(world.closed_at, None, "one fenced bookie and one lost fence decide nothing");

    world.network.push(delayed);
    world.deliver_all();
    world.network.push(held);
    world.deliver_all();
    let world = world.check_promise(&mut StdRng::seed_from_u64(0)).unwrap();
    assert_eq!((world.receipted, world.closed_at), (1, Some(1)));
}
