//! Shares a topic's segments among a group's members, moving as few as it can. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use geminga_proto::buckets::Buckets;
use geminga_proto::v1::SegmentInfo;

use crate::model::records::{Group, Owner};

/// `classes` are balanced apart: the active segments, and the sealed ones still to be drained.
/// A member that has been absent since `forget_before` loses its place.
pub fn rebalance(
    group: &mut Group,
    classes: [&[u64]; 2],
    is_live: impl Fn(Owner) -> bool,
    now: u64,
    forget_before: u64,
) {
    for member in group.members.values_mut().filter(|it| it.host.is_none_or(|host| !is_live(host)))
    {
        member.absent_since.get_or_insert(now);
    }
    group.members.retain(|_, member| member.absent_since.is_none_or(|since| since > forget_before));
    let old = std::mem::take(&mut group.assignments);
    for segments in classes {
        let mut shares: BTreeMap<&String, Vec<u64>> =
            group.members.keys().map(|name| (name, Vec::new())).collect();
        let mut free = Vec::new();
        for id in segments {
            old.get(id).and_then(|name| shares.get_mut(name)).unwrap_or(&mut free).push(*id);
        }
        // An absent member keeps what it has, and is given nothing more.
        let (mut present, absent): (Vec<_>, Vec<_>) =
            shares.into_iter().partition(|(name, _)| group.members[*name].absent_since.is_none());
        loop {
            present.sort_by_key(|(_, share)| share.len());
            let next = match &mut present[..] {
                [] => None,
                [(_, least), .., (_, most)] if free.is_empty() && most.len() > least.len() + 1 => {
                    most.pop()
                }
                _ => free.pop(),
            };
            let Some(id) = next else { break };
            present[0].1.push(id);
        }
        for (name, share) in present.into_iter().chain(absent) {
            group.assignments.extend(share.into_iter().map(|id| (id, name.clone())));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assigned {
    pub segment: SegmentInfo,
    /// Other members have it too, and its owner divides the buckets between them.
    pub is_shared: bool,
}

/// Members that have no active segment help with those that have buckets to spare. That follows
/// from the record, so every node finds the same.
pub fn share_of(group: &Group, name: &str, segments: &[SegmentInfo]) -> Vec<Assigned> {
    let holder = |segment: &SegmentInfo| group.assignments.get(&segment.id);
    let active = || segments.iter().filter(|it| it.is_active());
    let busy = BTreeSet::from_iter(active().filter_map(holder));
    let helpers = group.members.iter().filter(|(name, it)| {
        it.shares_buckets && it.absent_since.is_none() && !busy.contains(name)
    });
    let can_share = |segment: &&SegmentInfo| {
        holder(segment).and_then(|it| group.members.get(it)).is_some_and(|it| it.shares_buckets)
    };
    let spare = |it: &SegmentInfo| {
        let id = it.id;
        (1..Buckets::of(it).count()).map(move |place| (place, id))
    };
    let places = BTreeSet::from_iter(active().filter(can_share).flat_map(spare));
    let (mut shared, mut helps_with) = (BTreeSet::new(), None);
    for ((helper, _), (_, id)) in helpers.zip(places) {
        shared.insert(id);
        helps_with = helps_with.or((helper == name).then_some(id));
    }
    let own = segments
        .iter()
        .filter(|it| holder(it).is_some_and(|it| it == name) || helps_with == Some(it.id));
    own.map(|&segment| Assigned { segment, is_shared: shared.contains(&segment.id) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::records::group::Member;

    fn join(group: &mut Group, name: &str, node: u64) {
        group.members.insert(
            name.into(),
            Member {
                instance: 0,
                host: Some(Owner { node, session: 0 }),
                absent_since: None,
                shares_buckets: node == 5,
            },
        );
    }

    /// Node 9 is down, and the grace period is 10.
    fn shares(group: &mut Group, segments: &[u64], now: u64) -> String {
        rebalance(group, [segments, &[]], |host| host.node != 9, now, now - 10);
        segments.iter().map(|id| group.assignments.get(id).map_or("-", |name| name)).collect()
    }

    #[test]
    fn members_without_a_segment_share_the_buckets_of_one_whose_holder_can() {
        let segments = [0, 1].map(|id| geminga_proto::build!(SegmentInfo { id, buckets: 3 }));
        let mut group = Group::default();
        // Node 5 has Pulsar's consumers, and node 1 the SDK's.
        [("sdk", 1), ("a", 5)].into_iter().for_each(|(name, node)| join(&mut group, name, node));
        shares(&mut group, &[0, 1], 100);
        let of = |group: &Group, name| {
            let share = share_of(group, name, &segments);
            Vec::from_iter(share.into_iter().map(|it| (it.segment.id, it.is_shared)))
        };
        let ([(own, false)], [(other, false)]) = (&of(&group, "a")[..], &of(&group, "sdk")[..])
        else {
            panic!("{group:?}");
        };
        for (name, node) in [("b", 5), ("also sdk", 1), ("c", 5), ("d", 5)] {
            join(&mut group, name, node);
        }
        shares(&mut group, &[0, 1], 100);
        assert_eq!(["a", "b", "c"].map(|name| of(&group, name)), [[(*own, true)]; 3]);
        assert_eq!(of(&group, "sdk"), [(*other, false)]);
        assert_eq!(["also sdk", "d"].map(|name| of(&group, name)), [[]; 2]);
    }

    #[test]
    fn a_newcomer_takes_only_its_share_and_an_absentee_keeps_its_own_for_the_grace_period() {
        let mut group = Group::default();
        join(&mut group, "a", 1);
        assert_eq!(shares(&mut group, &[0, 1, 2, 3], 100), "aaaa");
        join(&mut group, "b", 1);
        assert_eq!(shares(&mut group, &[0, 1, 2, 3], 100), "aabb");
        join(&mut group, "b", 9);
        assert_eq!(shares(&mut group, &[0, 1, 2, 3, 4], 100), "aabba");
        assert_eq!(shares(&mut group, &[0, 1, 2, 3, 4], 109), "aabba");
        assert_eq!(shares(&mut group, &[0, 1, 2, 3, 4], 110), "aaaaa");
    }
}
