//! Shares a stream subscription's segments among its consumers, moving as few as it can. No I/O.

use std::collections::BTreeMap;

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::records::group::Member;

    fn join(group: &mut Group, name: &str, node: u64) {
        group.members.insert(
            name.into(),
            Member { instance: 0, host: Some(Owner { node, session: 0 }), absent_since: None },
        );
    }

    /// Node 9 is down, and the grace period is 10.
    fn shares(group: &mut Group, segments: &[u64], now: u64) -> String {
        rebalance(group, [segments, &[]], |host| host.node != 9, now, now - 10);
        segments.iter().map(|id| group.assignments.get(id).map_or("-", |name| name)).collect()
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
