//! Grants, which are kept in the records of their namespaces and topics.

use std::collections::BTreeMap;

use geminga_proto::v1::{Grant, Names};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Namespace, Result, TopicName, check_label};
use geminga_raft::{FeatureLevel, Txn};

use super::tenancy::namespace_key;
use super::{Catalog, replacing};
use crate::model::keys::Key;

const MAX_ROLES: usize = 1000;

impl Catalog {
    /// A grant that allows nothing removes the role.
    fn put_grant(
        &self,
        grants: &mut BTreeMap<String, Grant>,
        role: &str,
        grant: Grant,
    ) -> Result<()> {
        check_label("role", role)?;
        if grant == Grant::default() {
            grants.remove(role);
        } else if grants.insert(role.to_owned(), grant).is_none() {
            self.check_room()?;
        }
        self.check_grants(grants)
    }

    pub(super) fn check_grants(&self, grants: &BTreeMap<String, Grant>) -> Result<()> {
        let is_newer = |it: &Grant| it.functions || it.sources || it.sinks || it.packages;
        if grants.values().any(is_newer) {
            self.metadata
                .require_level(FeatureLevel::V2, "an action other than produce and consume")?;
        }
        check_roles(grants.keys())
    }

    pub(super) fn check_subscription_roles(&self, kept: &BTreeMap<String, Names>) -> Result<()> {
        if !kept.is_empty() {
            self.metadata
                .require_level(FeatureLevel::V2, "keeping a subscription for some roles")?;
        }
        kept.keys().try_for_each(|name| check_label("subscription name", name))?;
        check_roles(Vec::from_iter(kept.values().flat_map(|it| &it.names)).into_iter())
    }

    pub async fn update_subscription_roles(
        &self,
        namespace: &Namespace,
        subscription: &str,
        change: impl Fn(&mut Vec<String>),
    ) -> Result<()> {
        self.change(|| {
            let (mut record, stat) = self.namespace(namespace)?;
            let mut names =
                record.subscription_roles.remove(subscription).unwrap_or_default().names;
            let before = names.len();
            change(&mut names);
            names.sort_unstable();
            names.dedup();
            if names.len() > before {
                self.check_room()?;
            }
            if !names.is_empty() {
                record.subscription_roles.insert(subscription.to_owned(), Names { names });
            }
            self.check_subscription_roles(&record.subscription_roles)?;
            Ok(replacing_grants(namespace_key(namespace), stat.version, &record))
        })
        .await
    }

    pub async fn set_namespace_grant(
        &self,
        namespace: &Namespace,
        role: &str,
        grant: Grant,
    ) -> Result<()> {
        self.change(|| {
            let (mut record, stat) = self.namespace(namespace)?;
            self.put_grant(&mut record.grants, role, grant)?;
            Ok(replacing_grants(namespace_key(namespace), stat.version, &record))
        })
        .await
    }

    pub async fn set_topic_grant(&self, name: &TopicName, role: &str, grant: Grant) -> Result<()> {
        self.change(|| {
            let mut topic = self.existing(name)?;
            topic.require_whole()?;
            self.put_grant(&mut topic.record.grants, role, grant)?;
            Ok(replacing_grants(topic.key(), topic.stat.version, &topic.record))
        })
        .await
    }
}

/// It also writes the key that attached clients watch, so that they are judged again.
fn replacing_grants(key: String, version: u64, record: &impl Versioned) -> Txn {
    replacing(key, version, record).put(Key::Permissions, [])
}

pub fn check_roles<'a>(mut roles: impl ExactSizeIterator<Item = &'a String>) -> Result<()> {
    if roles.len() > MAX_ROLES {
        return Err(Error::invalid(format!(
            "a tenant, namespace or topic may name at most {MAX_ROLES} roles"
        )));
    }
    roles.try_for_each(|role| check_label("role", role))
}
