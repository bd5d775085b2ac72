//! Which consumer of a Key_Shared subscription owns which key slots.
//!
//! Without sticky ranges the slots form a ring. A consumer has points on it that follow from its
//! name, and owns the slots that lead up to each. So the same consumers get the same shares on any
//! topic, whatever order they came in, and one that comes or goes moves only its own share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use geminga_proto::routing::{key_slot, range_slot};

use super::buckets::Sharers;
use super::{ClientId, Member, count_step};

/// With this many, shares are typically within a tenth of each other.
const POINTS_PER_MEMBER: u8 = 128;
/// No text has this byte, so no name can pass for another name with an instance.
const END_OF_NAME: u8 = 0xff;

/// A slot, what decides between points on that slot, and the member.
type Point = (u16, [u16; 2], ClientId);
/// The slots whose owner may have changed.
pub type Moved = Vec<RangeInclusive<u16>>;

#[derive(Default)]
pub struct Shares {
    /// By first slot, each range's last slot and its member.
    sticky: BTreeMap<u16, (u16, ClientId)>,
    ring: BTreeSet<Point>,
    /// In place of both, for stream consumers.
    pub sharers: Option<Sharers>,
    /// What each member's points were made from.
    seeds: HashMap<ClientId, Vec<u8>>,
    /// By name, then by instance. The first has the name's points, and the others their own.
    namesakes: HashMap<String, BTreeMap<u64, ClientId>>,
}

impl Shares {
    pub fn owner(&self, slot: u16) -> Option<ClientId> {
        count_step();
        if let Some(sharers) = &self.sharers {
            return sharers.owner(slot);
        }
        let next = self.ring.range((slot, [0; 2], 0)..).next().or(self.ring.first());
        next.map(|&(.., id)| id).or_else(|| self.sticky_owner(&(slot..=slot)))
    }

    /// A member that has any of these slots in a sticky range.
    pub fn sticky_owner(&self, slots: &RangeInclusive<u16>) -> Option<ClientId> {
        let (_, &(last, id)) = self.sticky.range(..=*slots.end()).next_back()?;
        (last >= *slots.start()).then_some(id)
    }

    pub fn add(&mut self, member: &Member) -> Moved {
        let Member { id, ref name, instance, ref sticky_ranges, .. } = *member;
        if let Some(buckets) = member.buckets {
            return self.sharers.get_or_insert_with(|| Sharers::new(buckets)).add(id);
        }
        let mut moved = merged(sticky_ranges);
        if !moved.is_empty() {
            self.sticky.extend(moved.iter().map(|it| (*it.start(), (*it.end(), id))));
            return moved;
        }
        let mut has_name = false;
        if !name.is_empty() {
            let namesakes = self.namesakes.entry(name.clone()).or_default();
            let first = namesakes.first_key_value().map(|(&instance, &id)| (instance, id));
            namesakes.insert(instance, id);
            has_name = first.is_none_or(|(first, _)| instance < first);
            if let Some((instance, id)) = first.filter(|_| has_name) {
                self.place(id, seed(name, Some(instance)), &mut moved);
            }
        }
        self.place(id, seed(name, (!has_name).then_some(instance)), &mut moved);
        moved
    }

    pub fn remove(&mut self, member: &Member) -> Moved {
        if let Some(sharers) = &mut self.sharers {
            return sharers.remove(member.id);
        }
        let mut moved = merged(&member.sticky_ranges);
        moved.iter().for_each(|range| _ = self.sticky.remove(range.start()));
        self.lift(member.id, &mut moved);
        if let Some(namesakes) = self.namesakes.get_mut(&member.name) {
            namesakes.remove(&member.instance);
            match namesakes.first_key_value().map(|(&instance, &id)| (instance, id)) {
                None => _ = self.namesakes.remove(&member.name),
                Some((instance, heir)) if instance > member.instance => {
                    self.place(heir, seed(&member.name, None), &mut moved);
                }
                Some(_) => {}
            }
        }
        moved
    }

    /// In place of any points that the member had.
    fn place(&mut self, id: ClientId, seed: Vec<u8>, moved: &mut Moved) {
        self.lift(id, moved);
        let points = points(id, &seed);
        self.ring.extend(&points);
        points.iter().for_each(|point| self.note_slots_of(point, moved));
        self.seeds.insert(id, seed);
    }

    fn lift(&mut self, id: ClientId, moved: &mut Moved) {
        let Some(seed) = self.seeds.remove(&id) else { return };
        let points = points(id, &seed);
        points.iter().for_each(|point| self.note_slots_of(point, moved));
        points.iter().for_each(|point| _ = self.ring.remove(point));
    }

    fn note_slots_of(&self, point: &Point, moved: &mut Moved) {
        count_step();
        match self.ring.range(..point).next_back() {
            Some(before) => moved.extend((before.0 < point.0).then(|| before.0 + 1..=point.0)),
            None => {
                let after_last = self.ring.last().and_then(|last| last.0.checked_add(1));
                moved.push(0..=point.0);
                moved.extend(after_last.map(|first| first..=u16::MAX));
            }
        }
    }
}

fn seed(name: &str, instance: Option<u64>) -> Vec<u8> {
    let instance = instance.into_iter().flat_map(u64::to_le_bytes);
    name.bytes().chain([END_OF_NAME]).chain(instance).collect()
}

fn points(id: ClientId, seed: &[u8]) -> Vec<Point> {
    let (mut input, last_resort) = ([&[0][..], seed].concat(), key_slot(seed));
    let point = |number| {
        input[0] = number;
        (key_slot(&input), [range_slot(&input) as u16, last_resort], id)
    };
    (0..POINTS_PER_MEMBER).map(point).collect()
}

/// A member's own ranges may overlap.
fn merged(ranges: &[RangeInclusive<u16>]) -> Moved {
    let mut sorted = ranges.to_vec();
    sorted.sort_by_key(|range| *range.start());
    let mut merged = Moved::new();
    for range in sorted {
        match merged.last_mut().filter(|last| last.end() >= range.start()) {
            Some(last) => *last = *last.start()..=*last.end().max(range.end()),
            None => merged.push(range),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn member(id: ClientId, name: &str, instance: u64) -> Member {
        geminga_proto::build!(Member { id, name: name.to_owned(), instance })
    }

    fn shares_of<'a>(members: impl IntoIterator<Item = &'a Member>) -> Shares {
        let mut shares = Shares::default();
        members.into_iter().for_each(|member| _ = shares.add(member));
        shares
    }

    fn owners(shares: &Shares) -> Vec<Option<ClientId>> {
        (0..=u16::MAX).step_by(STRIDE).map(|slot| shares.owner(slot)).collect()
    }

    /// It divides 65,535, so both ends of the ring are looked at.
    const STRIDE: usize = 51;

    #[test]
    fn names_alone_decide_the_shares_and_they_never_change() {
        let one = shares_of(&[member(1, "a", 10), member(2, "b", 20), member(3, "c", 30)]);
        let other = shares_of(&[member(3, "c", 4), member(1, "a", 9), member(2, "b", 5)]);
        assert_eq!(owners(&one), owners(&other));
        let sample = Vec::from_iter((0..12).filter_map(|step| one.owner(step * 5000)));
        assert_eq!(sample, [1, 3, 3, 2, 1, 1, 3, 3, 2, 3, 1, 1]);
    }

    #[test]
    fn members_with_one_name_or_none_get_fair_shares() {
        for names in [["a", "b", "c", "d"], ["a"; 4], [""; 4], ["a", "a", "", ""]] {
            let members = Vec::from_iter((0..4).map(|it| member(it, names[it as usize], it)));
            let owners = owners(&shares_of(&members));
            for id in 0..4 {
                let owned = owners.iter().filter(|&&owner| owner == Some(id)).count();
                assert!((18..33).contains(&(100 * owned / owners.len())), "{names:?}: {owned}");
            }
        }
    }

    #[test]
    fn shares_do_not_depend_on_history_and_every_move_is_reported() {
        let rng = &mut StdRng::seed_from_u64(1);
        let names = ["a", "a", "a", "b", "", ""];
        let members = Vec::from_iter((0..6).map(|it| member(it, names[it as usize], rng.random())));
        let (mut shares, mut present) = (Shares::default(), BTreeSet::new());
        for _ in 0..100 {
            let (index, before) = (rng.random_range(0..members.len()), owners(&shares));
            let moved = match present.remove(&index) {
                true => shares.remove(&members[index]),
                false => {
                    present.insert(index);
                    shares.add(&members[index])
                }
            };
            let after = owners(&shares);
            assert_eq!(after, owners(&shares_of(present.iter().map(|&index| &members[index]))));
            for changed in (0..after.len()).filter(|&it| before[it] != after[it]) {
                assert!(moved.iter().any(|range| range.contains(&((changed * STRIDE) as u16))));
            }
        }
    }

    #[test]
    fn sticky_ranges_of_one_member_may_overlap() {
        let mut member = member(1, "a", 1);
        member.sticky_ranges = vec![20..=22, 10..=30, 10..=11, 40..=40];
        let mut shares = shares_of([&member]);
        let owned = Vec::from_iter((0..99).filter(|&slot| shares.owner(slot).is_some()));
        assert!(owned.into_iter().eq((10..=30).chain([40])));
        assert_eq!(
            (shares.sticky_owner(&(31..=39)), shares.sticky_owner(&(0..=99))),
            (None, Some(1))
        );
        shares.remove(&member);
        assert_eq!(shares.sticky_owner(&(0..=u16::MAX)), None);
    }
}
