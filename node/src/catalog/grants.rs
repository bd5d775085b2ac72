//! Grants, which are kept in the records of their namespaces and topics.

use std::collections::BTreeMap;

use geminga_proto::v1::Grant;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Namespace, Result, TopicName, check_label};
use geminga_raft::Txn;

use super::Catalog;
use super::tenancy::namespace_key;
use crate::model::keys::Key;

const MAX_ROLES: usize = 1000;

impl Catalog {
    fn set(&self, grants: &mut BTreeMap<String, Grant>, role: &str, grant: Grant) -> Result<()> {
        check_label("role", role)?;
        if grant == Grant::default() {
            grants.remove(role);
        } else if grants.insert(role.to_owned(), grant).is_none() {
            self.check_room()?;
        }
        check_roles(grants.keys())
    }

    pub fn namespace_grants(&self, namespace: &Namespace) -> Result<BTreeMap<String, Grant>> {
        Ok(self.namespace(namespace)?.0.grants)
    }

    pub async fn set_namespace_grant(
        &self,
        namespace: &Namespace,
        role: &str,
        grant: Grant,
    ) -> Result<()> {
        self.change(|| {
            let (mut record, stat) = self.namespace(namespace)?;
            self.set(&mut record.grants, role, grant)?;
            Ok(replacing(namespace_key(namespace), stat.version, &record))
        })
        .await
    }

    pub async fn set_topic_grant(&self, name: &TopicName, role: &str, grant: Grant) -> Result<()> {
        self.change(|| {
            let mut topic = self.existing(name)?;
            topic.require_whole()?;
            self.set(&mut topic.record.grants, role, grant)?;
            Ok(replacing(topic.key(), topic.stat.version, &topic.record))
        })
        .await
    }
}

fn replacing(key: String, version: u64, record: &impl Versioned) -> Txn {
    Txn::new().if_version(&key, version).put(key, record.to_stored()).put(Key::Permissions, [])
}

pub fn check_roles<'a>(mut roles: impl ExactSizeIterator<Item = &'a String>) -> Result<()> {
    if roles.len() > MAX_ROLES {
        return Err(Error::invalid(format!(
            "a tenant, namespace or topic may name at most {MAX_ROLES} roles"
        )));
    }
    roles.try_for_each(|role| check_label("role", role))
}
