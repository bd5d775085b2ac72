//! Keeping the record of a group's members up to date, and removing it after the last of them.

mod assignment;

use futures::future::join_all;
use geminga_proto::versioned::Versioned;
use geminga_proto::{ErrorKind, Result, unix_millis};
use geminga_raft::{FeatureLevel, SessionId, Txn, report_bad_record};

use crate::catalog::{is_bad_record, with_quorum};
use crate::clock::ago;
use crate::model::Topic;
use crate::model::keys::GroupKind;
use crate::model::records::group::Member;
use crate::model::records::{Group, Owner};
use crate::runtime::Runtime;

pub use assignment::{Assigned, share_of};

pub const MAX_MEMBERS: usize = 1024;
/// A checkpoint group keeps every sealed segment, and its record too must fit in a transaction.
pub const MAX_READER_NAME_BYTES: usize = 128;
const JOB: &str = "groups";
/// Later ones wait for these to be drained, so that the record fits in a transaction.
const MAX_SEALED_ASSIGNED: usize = 1024;
/// Enough to share Raft's syncs.
const UPDATES_AT_ONCE: usize = 128;

fn is_live(runtime: &Runtime, host: Owner) -> bool {
    runtime.metadata.session_data(SessionId::from(host)).is_some()
}

pub fn is_present(runtime: &Runtime, member: &Member) -> bool {
    member.absent_since.is_none() && member.host.is_some_and(|host| is_live(runtime, host))
}

/// Applies `change`, rebalances, and stores the outcome if it differs.
pub async fn update(
    runtime: &Runtime,
    topic: &Topic,
    kind: GroupKind,
    name: &str,
    change: impl Fn(&mut Group) -> Result<()>,
) -> Result<(Topic, Group)> {
    let Runtime { metadata, catalog, settings, .. } = runtime;
    let key = topic.group_key(kind, name);
    loop {
        let stored = metadata.get(&key);
        // Read second, so that it is no older than the topic that the record was made for.
        let topic = catalog.find_with_id(&topic.name, topic.stat.created).await?;
        let before = match stored.as_ref().map(|it| Group::from_stored(&it.value)) {
            None => Some(Group::default()),
            // It holds nothing that the members cannot give again, so a damaged one is replaced.
            Some(Err(error)) if error.kind() == ErrorKind::Corrupt => {
                report_bad_record(JOB, &key, &error);
                None
            }
            Some(read) => Some(read?),
        };
        let mut group = before.clone().unwrap_or_default();
        change(&mut group)?;
        let (active, mut sealed): (Vec<_>, Vec<_>) =
            topic.segment_infos().into_iter().partition(|it| it.is_active());
        if kind == GroupKind::Stream {
            sealed.retain(|it| !catalog.is_drained(&topic.segment_key(it.id), name));
            // An older node would assign the rest again, each time.
            if metadata.has_level(FeatureLevel::V2) {
                sealed.truncate(MAX_SEALED_ASSIGNED);
            }
        }
        let [active, sealed] =
            [active, sealed].map(|class| Vec::from_iter(class.iter().map(|it| it.id)));
        assignment::rebalance(
            &mut group,
            [&active, &sealed],
            |host| is_live(runtime, host),
            unix_millis(),
            ago(settings.consumer_grace),
        );
        if before.as_ref() == Some(&group) {
            return Ok((topic, group));
        }
        let txn = Txn::new()
            .if_created(topic.key(), topic.stat.created)
            .if_unchanged(&key, stored.as_ref());
        let txn = if group.members.is_empty() {
            txn.delete(&key)
        } else {
            txn.put(&key, group.to_stored())
        };
        if with_quorum(metadata.commit(txn)).await?.is_ok() {
            return Ok((topic, group));
        }
    }
}

/// Members that are present keep their group's record. This sees to the groups that have none.
pub async fn forget_lapsed_members(
    runtime: &Runtime,
    topic: &Topic,
    kind: GroupKind,
) -> Result<()> {
    let prefix = topic.groups_prefix(kind);
    let mut groups = runtime.catalog.walk(prefix.clone());
    loop {
        let page: Vec<_> = groups.by_ref().take(UPDATES_AT_ONCE).collect();
        if page.is_empty() {
            return Ok(());
        }
        let (mut keys, mut updates) = (Vec::new(), Vec::new());
        for (key, stored) in &page {
            if Group::from_stored(&stored.value).ok().is_none_or(|it| is_overdue(runtime, &it)) {
                keys.push(key);
                updates.push(update(runtime, topic, kind, &key[prefix.len()..], leave_as_it_is));
            }
        }
        let outcomes = join_all(updates).await;
        for (key, outcome) in keys.into_iter().zip(outcomes) {
            match outcome {
                Err(error) if is_bad_record(&error) => report_bad_record(JOB, key, &error),
                outcome => drop(outcome?),
            }
        }
        tokio::task::yield_now().await;
    }
}

fn leave_as_it_is(_: &mut Group) -> Result<()> {
    Ok(())
}

/// Whether nobody is present, and a member has yet to be marked absent or to be forgotten.
fn is_overdue(runtime: &Runtime, group: &Group) -> bool {
    let forget_before = ago(runtime.settings.consumer_grace);
    !group.members.values().any(|member| is_present(runtime, member))
        && group.members.values().any(|it| it.absent_since.is_none_or(|at| at <= forget_before))
}

#[cfg(test)]
mod tests {
    use geminga_proto::layout::{MAX_ACTIVE_SEGMENTS, MAX_SEGMENTS};

    use super::*;

    #[test]
    fn the_largest_group_of_each_kind_fits_in_a_transaction() {
        let of_stream = (255, MAX_ACTIVE_SEGMENTS as usize + MAX_SEALED_ASSIGNED);
        for (width, segments) in [of_stream, (MAX_READER_NAME_BYTES, MAX_SEGMENTS)] {
            let name = |number: usize| format!("{number:0width$}");
            let host = Some(Owner { node: u64::MAX, session: u64::MAX });
            let absent_since = Some(u64::MAX);
            let member = Member { instance: u64::MAX, host, absent_since, shares_buckets: true };
            let group = Group {
                members: (0..MAX_MEMBERS).map(|number| (name(number), member)).collect(),
                assignments: (0..segments as u64).map(|id| (u64::MAX - id, name(0))).collect(),
            };
            let key = "k".repeat(1020);
            let txn =
                Txn::new().if_created(&key, 1).if_version(&key, 1).put(&key, group.to_stored());
            assert!(txn.bytes() <= Txn::MAX_BYTES, "{}", txn.bytes());
        }
    }
}
