//! The leader keeps Raft's membership in step with the roster, one change at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};

use crate::consensus::Consensus;
use crate::store::convert::Membership;
use crate::{MemberId, Metadata, Roster};

const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Change(ChangeMembers<MemberId, BasicNode>),
    HandOver(MemberId),
}

pub async fn follow_roster(consensus: Arc<Consensus>, metadata: Metadata) {
    let (raft, me) = (&consensus.raft, metadata.me().member);
    let plan = || {
        let config = raft.server_metrics().borrow_watched().membership_config.clone();
        next_step(&metadata.roster(), config.membership(), me, |member| metadata.is_live(member))
    };
    loop {
        tokio::time::sleep(INTERVAL).await;
        while consensus.leads_a_quorum() && plan().is_some() {
            // A new leader may not have applied the latest roster yet.
            metadata.catch_up().await;
            match plan() {
                Some(Step::Change(change)) => {
                    tracing::info!(%change, "changing Raft's membership");
                    if raft.change_membership(change, true).await.is_err() {
                        break;
                    }
                }
                Some(Step::HandOver(successor)) => {
                    _ = raft.trigger().transfer_leader(successor).await;
                    break;
                }
                None => break,
            }
        }
    }
}

fn next_step(
    roster: &Roster,
    membership: &Membership,
    me: MemberId,
    is_live: impl Fn(MemberId) -> bool,
) -> Option<Step> {
    // An earlier leader stopped half way.
    if membership.get_joint_config().len() > 1 {
        return Some(Step::Change(ChangeMembers::AddVoterIds(BTreeSet::new())));
    }
    let missing: BTreeMap<_, _> = (roster.current())
        .filter(|seat| membership.get_node(&seat.member).is_none())
        .map(|seat| (seat.member, BasicNode::new(&seat.address)))
        .collect();
    if !missing.is_empty() {
        return Some(Step::Change(ChangeMembers::AddNodes(missing)));
    }
    let gone: BTreeSet<_> = membership.learner_ids().filter(|&it| !roster.is_current(it)).collect();
    if !gone.is_empty() {
        return Some(Step::Change(ChangeMembers::RemoveNodes(gone)));
    }
    let voters: BTreeSet<_> = membership.voter_ids().collect();
    let mut wanted = choose(roster, &voters, me, &is_live);
    let has_majority = wanted.iter().filter(|&&it| is_live(it)).count() > wanted.len() / 2;
    if wanted == voters || !has_majority {
        return None;
    }
    if wanted.insert(me)
        && let Some(&successor) = wanted.intersection(&voters).find(|&&it| it != me && is_live(it))
    {
        return Some(Step::HandOver(successor));
    }
    Some(Step::Change(ChangeMembers::ReplaceAllVoters(wanted)))
}

/// Five or three of the active members, spread over their zones. A learner is promoted once it holds a
/// session, since it has caught up by then.
fn choose(
    roster: &Roster,
    voters: &BTreeSet<MemberId>,
    me: MemberId,
    is_live: impl Fn(MemberId) -> bool,
) -> BTreeSet<MemberId> {
    let mut eligible: Vec<_> =
        roster.active().filter(|&it| voters.contains(&it) || is_live(it)).collect();
    eligible.sort_by_key(|&it| (!voters.contains(&it), it != me, !is_live(it)));
    // Each zone's best member comes before any zone's second.
    let mut zones = BTreeMap::<_, usize>::new();
    let mut ranked = Vec::from_iter(eligible.iter().map(|&member| {
        (*zones.entry(roster.zone(member)).and_modify(|it| *it += 1).or_default(), member)
    }));
    ranked.sort_by_key(|&(place_in_zone, _)| place_in_zone);
    let has_three_zones = zones.len() >= 3 && !zones.contains_key(&None);
    let count = match ranked[..] {
        // One zone would have three of five, and its loss would end the quorum.
        [_, _, _, _, (2.., _), ..] if has_three_zones => 3,
        [_, _, _, _, _, ..] => 5,
        [_, _, _, ..] => 3,
        // A second voter would only add a way to lose the quorum.
        _ => eligible.iter().filter(|it| voters.contains(it)).count().max(1),
    };
    ranked.into_iter().take(count).map(|(_, member)| member).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Seat;
    use crate::Standing::{self, *};

    fn member(node: u64) -> MemberId {
        MemberId { node, incarnation: 7 }
    }

    fn set(nodes: &[u64]) -> BTreeSet<MemberId> {
        nodes.iter().copied().map(member).collect()
    }

    /// What node 1 does as leader. Nodes are numbered from 1, and Raft knows them all.
    fn step(standings: &[Standing], voters: &[u64], down: &[u64]) -> Option<Step> {
        let seats =
            (1..).zip(standings).map(|(node, &it)| Seat::new(member(node), String::new(), it));
        let roster = Roster { seats: seats.collect(), ..Roster::default() };
        let nodes: BTreeMap<_, _> =
            roster.seats.iter().map(|it| (it.member, BasicNode::default())).collect();
        let membership = Membership::new(vec![set(voters)], nodes).unwrap();
        next_step(&roster, &membership, member(1), |it| !down.contains(&it.node))
    }

    fn voters(nodes: &[u64]) -> Option<Step> {
        Some(Step::Change(ChangeMembers::ReplaceAllVoters(set(nodes))))
    }

    #[test]
    fn a_new_voter_is_settled_only_once_the_change_is_complete() {
        let settled = |configs: Vec<BTreeSet<MemberId>>| {
            let nodes = BTreeMap::from_iter((1..=3).map(|it| (member(it), BasicNode::default())));
            let stored = crate::pb::Membership::from(&Membership::new(configs, nodes).unwrap());
            Vec::from_iter((1..=3).filter(|&it| stored.has_settled_voter(member(it))))
        };
        assert_eq!(settled(vec![set(&[1]), set(&[1, 2, 3])]), [1]);
        assert_eq!(settled(vec![set(&[1, 2, 3])]), [1, 2, 3]);
    }

    #[test]
    fn a_growing_cluster_has_one_then_three_then_five_voters() {
        assert_eq!(step(&[Active; 2], &[1], &[]), None);
        assert_eq!(step(&[Active; 3], &[1], &[3]), None);
        assert_eq!(step(&[Active; 3], &[1], &[]), voters(&[1, 2, 3]));
        assert_eq!(step(&[Active; 4], &[1, 2, 3], &[]), None);
        assert_eq!(step(&[Active; 6], &[1, 2, 3], &[]), voters(&[1, 2, 3, 4, 5]));
    }

    #[test]
    fn a_voter_is_replaced_only_if_it_departs_and_a_majority_stays() {
        assert_eq!(step(&[Active; 4], &[1, 2, 3], &[2]), None);
        assert_eq!(step(&[Active, Lost, Active, Active], &[1, 2, 3], &[2]), voters(&[1, 3, 4]));
        assert_eq!(step(&[Active, Leaving, Active], &[1, 2, 3], &[3]), None);
    }

    #[test]
    fn voters_are_spread_over_zones_and_then_stay() {
        let choose = |zones: &str, voters: &[u64]| {
            let seat = |(node, zone): (u64, char)| Seat {
                zone: zone.into(),
                ..Seat::new(member(node), String::new(), Active)
            };
            let seats = (1..).zip(zones.chars()).map(seat).collect();
            choose(&Roster { seats, ..Roster::default() }, &set(voters), member(1), |_| true)
        };
        assert_eq!(choose("aabc", &[1, 2, 3]), set(&[1, 3, 4]));
        assert_eq!(choose("aaabc", &[1, 2, 3, 4, 5]), set(&[1, 4, 5]));
        assert_eq!(choose("aaabb", &[1, 2, 3, 4, 5]), set(&[1, 2, 3, 4, 5]));
        assert_eq!(choose("aaabbbccc", &[1, 2, 3, 4, 5]), set(&[1, 2, 4, 5, 7]));
        assert_eq!(choose("aaabbbccc", &[1, 5, 6, 8, 9]), set(&[1, 5, 6, 8, 9]));
    }

    #[test]
    fn a_leader_that_leaves_hands_over_first() {
        assert_eq!(step(&[Leaving, Active], &[1], &[]), voters(&[1, 2]));
        assert_eq!(step(&[Leaving, Active], &[1, 2], &[]), Some(Step::HandOver(member(2))));
    }
}
