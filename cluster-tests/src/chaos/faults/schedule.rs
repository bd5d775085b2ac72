//! Which faults a seed gives, in what order and for how long.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    Pause,
    /// Nothing passes between the node and the others.
    Isolate,
    /// Nothing passes between the node and one other.
    Sever,
    /// Nothing passes from the node, or else to it.
    OneWay,
    /// The node can call the others, but their calls are refused, as if it were dead.
    Refuse,
    Delay,
    SlowSyncs,
    ClockSkew,
    FullDisk,
    AllDisksFull,
    ObjectStoreDown,
    ObjectStoreHung,
    /// Its answers are late, lost or cut.
    ObjectStoreLossy,
    PowerLoss,
    FlipBit,
    Truncate,
    Wipe,
    Join,
    /// Of a live node, or of a dead one.
    Remove,
}

impl Fault {
    pub const ALL: [Self; 21] = [
        Self::Kill,
        Self::Terminate,
        Self::Pause,
        Self::Isolate,
        Self::Sever,
        Self::OneWay,
        Self::Refuse,
        Self::Delay,
        Self::SlowSyncs,
        Self::ClockSkew,
        Self::FullDisk,
        Self::AllDisksFull,
        Self::ObjectStoreDown,
        Self::ObjectStoreHung,
        Self::ObjectStoreLossy,
        Self::PowerLoss,
        Self::FlipBit,
        Self::Truncate,
        Self::Wipe,
        Self::Join,
        Self::Remove,
    ];

    /// The promises cover one such fault at a time, so repair must finish before and after it.
    pub fn destroys_data(self) -> bool {
        matches!(self, Self::FlipBit | Self::Truncate | Self::Wipe | Self::Remove)
    }

    fn may_overlap(self) -> bool {
        !self.destroys_data() && self != Self::Join
    }

    /// Up to well past a session and a keep-alive, for the faults that are silent.
    fn hold_millis(self) -> std::ops::Range<u64> {
        match self {
            Self::Pause | Self::Isolate | Self::Sever | Self::OneWay => 1500..7000,
            Self::Refuse | Self::Delay | Self::SlowSyncs | Self::ClockSkew => 2000..4000,
            Self::FullDisk | Self::AllDisksFull => 2000..4000,
            Self::ObjectStoreDown | Self::ObjectStoreHung | Self::ObjectStoreLossy => 2000..4000,
            _ => 100..2500,
        }
    }
}

/// A node by its role when the fault strikes. Numbers are taken modulo the nodes or the owners.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Leader,
    Owner(usize),
    Member(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strike {
    pub fault: Fault,
    pub target: Target,
    /// Seeds the fault's own choices, such as a direction or a file.
    pub seed: u64,
    /// Until the next strike, or the healing.
    pub hold: Duration,
}

/// Deals the faults like cards, so that each is used before any is dealt again.
pub struct Schedule {
    rng: StdRng,
    faults: Vec<Fault>,
    deck: Vec<Fault>,
    dealt: usize,
}

impl Schedule {
    pub fn new(seed: u64, faults: &[Fault]) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            faults: faults.to_vec(),
            deck: Vec::new(),
            dealt: 0,
        }
    }

    pub fn has_dealt_every_fault(&self) -> bool {
        self.dealt >= self.faults.len()
    }

    /// Strikes that pile up, and are then healed together.
    pub fn next_round(&mut self) -> Vec<Strike> {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.faults);
            self.deck.shuffle(&mut self.rng);
        }
        self.dealt += 1;
        let first = self.deck.pop().expect("there is a fault to deal");
        let mut round = vec![self.strike(first)];
        if first.may_overlap() && self.rng.random_ratio(1, 3) {
            let others: Vec<_> =
                self.faults.iter().copied().filter(|it| it.may_overlap()).collect();
            let second = *others.choose(&mut self.rng).unwrap();
            // Soon enough to land in the recovery from the first.
            round[0].hold = round[0].hold.mul_f64(self.rng.random_range(0.0..0.7));
            round.push(self.strike(second));
        }
        round
    }

    fn strike(&mut self, fault: Fault) -> Strike {
        let number = self.rng.random_range(0..60);
        let targets = [Target::Leader, Target::Owner(number), Target::Member(number)];
        Strike {
            fault,
            target: *targets.choose(&mut self.rng).unwrap(),
            seed: self.rng.random(),
            hold: Duration::from_millis(self.rng.random_range(fault.hold_millis())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_deck(seed: u64) -> Vec<Vec<Strike>> {
        let mut schedule = Schedule::new(seed, &Fault::ALL);
        std::iter::from_fn(|| (!schedule.has_dealt_every_fault()).then(|| schedule.next_round()))
            .collect()
    }

    #[test]
    fn a_seed_gives_one_schedule_with_every_fault_and_no_overlap_with_damage() {
        for seed in 0..50 {
            let rounds = one_deck(seed);
            assert_eq!(rounds, one_deck(seed));
            assert_ne!(rounds, one_deck(seed + 1));
            assert!(
                Fault::ALL.iter().all(|&fault| rounds.iter().any(|round| round[0].fault == fault))
            );
            assert!(
                rounds
                    .iter()
                    .filter(|it| it.len() > 1)
                    .flatten()
                    .all(|it| !it.fault.destroys_data())
            );
        }
    }
}
