//! Tenants and namespaces.

use geminga_proto::v1::Policies;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Namespace, Result, check_tenant};
use geminga_raft::{Stat, Txn};

use super::grants::check_roles;
use super::{Catalog, delete_topic, exists, or_report, replacing, with_quorum};
use crate::model::keys::{Home, Key, Prefix};
use crate::model::{Topic, missing, records};

/// That many deletions fit in a transaction, with the longest names.
const DELETIONS_PER_STEP: usize = 256;

fn tenant_key(tenant: &str) -> String {
    Key::Tenant(tenant).into()
}

pub(super) fn namespace_key(namespace: &Namespace) -> String {
    Key::Namespace(namespace.as_str()).into()
}

fn not_empty(what: String, holds: &str) -> Error {
    Error::new(ErrorKind::NotEmpty, format!("{what} still has {holds}"))
}

/// Is told of the topics that go with a namespace, but for those whose records are bad.
pub trait Witness: Sync {
    /// Perhaps more than once for a topic.
    fn before_deletion(&self, topic: Topic);
    fn after_step(&self);
}

impl Catalog {
    /// Creates `public/default` in a new cluster.
    pub async fn initialise(&self) -> Result<()> {
        if self.metadata.get(&Key::Initialised.to_string()).is_some() {
            return Ok(());
        }
        let namespace = Namespace::default();
        let txn = (Txn::new().if_absent(Key::Initialised).put(Key::Initialised, []))
            .put(tenant_key(namespace.tenant()), records::Tenant::default().to_stored())
            .put(namespace_key(&namespace), records::Namespace::default().to_stored());
        self.metadata.commit(txn).await.map(drop)
    }

    pub fn tenants(&self) -> Vec<String> {
        self.names_under(&tenant_key(""))
    }

    pub fn tenant(&self, tenant: &str) -> Result<(records::Tenant, Stat)> {
        check_tenant(tenant)?;
        self.read(&tenant_key(tenant))?.ok_or_else(|| missing(format_args!("tenant {tenant}")))
    }

    pub async fn create_tenant(&self, tenant: &str, record: records::Tenant) -> Result<()> {
        check_tenant(tenant)?;
        check_roles(record.admin_roles.iter())?;
        if !record.peers.is_empty() {
            self.metadata.catch_up().await;
            self.require_peers(&record.peers)?;
        }
        let key = tenant_key(tenant);
        let outcome =
            self.metadata.commit(Txn::new().if_absent(&key).put(&key, record.to_stored())).await?;
        outcome.map(drop).map_err(|_| exists(format_args!("tenant {tenant}")))
    }

    /// Without `peers`, it keeps those that it has.
    pub async fn update_tenant(
        &self,
        tenant: &str,
        admin_roles: Option<&[String]>,
        peers: Option<&[String]>,
    ) -> Result<()> {
        check_roles(admin_roles.unwrap_or_default().iter())?;
        self.change(|| {
            let (old, stat) = self.tenant(tenant)?;
            self.require_peers(peers.unwrap_or_default())?;
            let record = records::Tenant {
                admin_roles: admin_roles.unwrap_or(&old.admin_roles).to_vec(),
                peers: peers.unwrap_or(&old.peers).to_vec(),
            };
            for peer in old.peers.iter().filter(|it| !record.peers.contains(it)) {
                let namespaces =
                    self.namespaces(tenant)?.into_iter().filter_map(|it| it.parse().ok());
                self.require_none_is_replicated_to(peer, namespaces)?;
            }
            Ok(replacing(tenant_key(tenant), stat.version, &record).put(Key::Permissions, []))
        })
        .await
    }

    pub async fn delete_tenant(&self, tenant: &str) -> Result<()> {
        let key = tenant_key(tenant);
        self.change(|| {
            // Its version is read first: creating a namespace raises it.
            let version = self.tenant(tenant)?.1.version;
            match self.namespaces(tenant)?.is_empty() {
                true => Ok(Txn::new().if_version(&key, version).delete(&key)),
                false => Err(not_empty(format!("tenant {tenant}"), "namespaces")),
            }
        })
        .await
    }

    pub fn namespaces(&self, tenant: &str) -> Result<Vec<String>> {
        self.tenant(tenant)?;
        let names = self.names_under(&Prefix::NamespacesOf(tenant).to_string());
        Ok(names.into_iter().map(|name| format!("{tenant}/{name}")).collect())
    }

    /// Those of all tenants, in order. Any that cannot be read are reported as `job`'s.
    pub fn all_namespaces(&self, job: &'static str) -> impl Iterator<Item = Namespace> + use<> {
        self.walk(Key::Namespace("").into()).filter_map(move |(key, _)| match Key::parse(&key)? {
            Key::Namespace(name) => or_report(job, &key, name.parse()),
            _ => None,
        })
    }

    /// Fails if it does not exist, but not if its record is bad.
    pub fn namespace_stat(&self, namespace: &Namespace) -> Result<Stat> {
        let stored = self.metadata.get(&namespace_key(namespace));
        stored.map(|it| it.stat).ok_or_else(|| missing(format_args!("namespace {namespace}")))
    }

    pub fn namespace(&self, namespace: &Namespace) -> Result<(records::Namespace, Stat)> {
        self.read(&namespace_key(namespace))?
            .ok_or_else(|| missing(format_args!("namespace {namespace}")))
    }

    pub fn namespace_policies(&self, namespace: &Namespace) -> Result<Policies> {
        Ok(self.namespace(namespace)?.0.policies.unwrap_or_default())
    }

    pub async fn create_namespace(
        &self,
        namespace: &Namespace,
        record: records::Namespace,
    ) -> Result<()> {
        self.check_room()?;
        self.check_properties(&record.properties, "namespace")?;
        self.check_grants(&record.grants)?;
        self.check_subscription_roles(&record.subscription_roles)?;
        let key = namespace_key(namespace);
        let tenant = namespace.tenant();
        self.change(|| {
            let txn = Txn::new()
                .if_created(tenant_key(tenant), self.tenant(tenant)?.1.created)
                .touch(tenant_key(tenant));
            match self.metadata.get(&key) {
                Some(_) => Err(exists(format_args!("namespace {namespace}"))),
                None => Ok(txn.if_absent(&key).put(&key, record.to_stored())),
            }
        })
        .await
    }

    /// Begins a transaction that creates a topic. It raises the namespace's version, so that a
    /// concurrent deletion of the namespace looks again.
    pub(super) fn adding_topic_to(&self, namespace: &Namespace) -> Result<Txn> {
        self.check_room()?;
        let key = namespace_key(namespace);
        Ok(Txn::new().if_created(&key, self.namespace(namespace)?.1.created).touch(key))
    }

    /// With `force`, its topics go too, in steps, even those whose records are bad.
    pub async fn delete_namespace(
        &self,
        namespace: &Namespace,
        force: Option<&dyn Witness>,
    ) -> Result<()> {
        let key = namespace_key(namespace);
        let prefix = Prefix::Topics(namespace.as_str());
        let id = with_quorum(async {
            self.metadata.catch_up().await;
            self.namespace_stat(namespace).map(|stat| stat.created)
        });
        let id = id.await?;
        // Checked before any step, or one that met only reserved names would delete their schemas
        // although the call then fails.
        if force.is_none() && self.cached_topics("deletion", namespace, "").next().is_some() {
            return Err(not_empty(format!("namespace {namespace}"), "topics"));
        }
        let step = || {
            let stat = self.namespace_stat(namespace)?;
            // Another call may have deleted it, and one of the same name been made since.
            if stat.created != id {
                return Err(Error::not_found(format!("namespace {namespace} was deleted")));
            }
            let topics = self.metadata.list_page(&prefix.to_string(), "", DELETIONS_PER_STEP);
            for (key, stored) in &topics {
                // A name that only has schemas is no topic.
                let Some(topic) = Topic::decode(key, stored).transpose() else { continue };
                let witness =
                    force.ok_or_else(|| not_empty(format!("namespace {namespace}"), "topics"))?;
                topic.into_iter().for_each(|topic| witness.before_deletion(topic));
            }
            let is_last = topics.len() < DELETIONS_PER_STEP;
            // Such a name may become a topic meanwhile, which raises the namespace's version.
            let unforced = Txn::new().if_version(&key, stat.version);
            let first = if force.is_some() { Txn::new() } else { unforced };
            let txn = topics.iter().fold(first, |txn, (key, topic)| {
                let home = Home { namespace: namespace.as_str(), topic_id: topic.stat.created };
                delete_topic(txn, key, home)
            });
            Ok(if is_last { txn.if_version(&key, stat.version).delete(&key) } else { txn })
        };
        while self.namespace_stat(namespace).is_ok_and(|stat| stat.created == id) {
            with_quorum(self.change(&step)).await?;
            force.inspect(|witness| witness.after_step());
        }
        Ok(())
    }

    pub async fn update_namespace_policies(
        &self,
        namespace: &Namespace,
        change: impl Fn(Policies) -> Policies,
    ) -> Result<()> {
        self.update_namespace(namespace, |it| {
            it.policies = Some(change(it.policies.unwrap_or_default()))
        })
        .await
    }

    pub async fn update_namespace(
        &self,
        namespace: &Namespace,
        change: impl Fn(&mut records::Namespace),
    ) -> Result<()> {
        self.change(|| {
            let (mut record, stat) = self.namespace(namespace)?;
            change(&mut record);
            Ok(replacing(namespace_key(namespace), stat.version, &record))
        })
        .await
    }
}
