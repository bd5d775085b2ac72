//! Tenants and namespaces.

use geminga_proto::v1::Policies;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Namespace, Result, check_tenant};
use geminga_raft::{Stat, Txn};

use super::grants::{PERMISSIONS_KEY, check_roles};
use super::{Catalog, exists, missing, topics_prefix};
use crate::records;

const TENANTS: &str = "/tenants/";
const NAMESPACES: &str = "/namespaces/";
/// Present once `public/default` has been made, so that deleting that lasts.
const INITIALISED: &str = "/initialised";

fn tenant_key(tenant: &str) -> String {
    format!("{TENANTS}{tenant}")
}

pub(super) fn namespace_key(namespace: &Namespace) -> String {
    format!("{NAMESPACES}{namespace}")
}

fn not_empty(what: String, holds: &str) -> Error {
    Error::new(ErrorKind::NotEmpty, format!("{what} still has {holds}"))
}

impl Catalog {
    /// Creates `public/default` in a new cluster.
    pub async fn initialise(&self) -> Result<()> {
        if self.0.get(INITIALISED).is_some() {
            return Ok(());
        }
        let namespace = Namespace::default();
        let txn = (Txn::new().if_absent(INITIALISED).put(INITIALISED, []))
            .put(tenant_key(namespace.tenant()), records::Tenant::default().to_stored())
            .put(namespace_key(&namespace), records::Namespace::default().to_stored());
        self.0.commit(txn).await.map(drop)
    }

    pub fn tenants(&self) -> Vec<String> {
        self.names_under(TENANTS)
    }

    pub fn tenant(&self, tenant: &str) -> Result<(records::Tenant, Stat)> {
        check_tenant(tenant)?;
        self.read(&tenant_key(tenant))?.ok_or_else(|| missing(format_args!("tenant {tenant}")))
    }

    pub async fn create_tenant(&self, tenant: &str, record: records::Tenant) -> Result<()> {
        check_tenant(tenant)?;
        check_roles(record.admin_roles.iter())?;
        let key = tenant_key(tenant);
        let outcome =
            self.0.commit(Txn::new().if_absent(&key).put(&key, record.to_stored())).await?;
        outcome.map(drop).map_err(|_| exists(format_args!("tenant {tenant}")))
    }

    pub async fn update_tenant(&self, tenant: &str, record: records::Tenant) -> Result<()> {
        check_roles(record.admin_roles.iter())?;
        let key = tenant_key(tenant);
        self.change(|| {
            Ok(Txn::new()
                .if_created(&key, self.tenant(tenant)?.1.created)
                .put(&key, record.to_stored())
                .put(PERMISSIONS_KEY, []))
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
        let names = self.names_under(&format!("{NAMESPACES}{tenant}/"));
        Ok(names.into_iter().map(|name| format!("{tenant}/{name}")).collect())
    }

    /// Of all tenants, the namespace that sorts next after `after` or, with `None`, first.
    pub fn next_namespace(&self, after: Option<&Namespace>) -> Result<Option<Namespace>> {
        let page = self.0.list_page(NAMESPACES, &after.map(namespace_key).unwrap_or_default(), 1);
        page.first().map(|(key, _)| key[NAMESPACES.len()..].parse()).transpose()
    }

    pub(super) fn namespace(&self, namespace: &Namespace) -> Result<(records::Namespace, Stat)> {
        self.read(&namespace_key(namespace))?
            .ok_or_else(|| missing(format_args!("namespace {namespace}")))
    }

    pub fn namespace_policies(&self, namespace: &Namespace) -> Result<Policies> {
        Ok(self.namespace(namespace)?.0.policies.unwrap_or_default())
    }

    pub async fn create_namespace(
        &self,
        namespace: &Namespace,
        policies: Option<Policies>,
    ) -> Result<()> {
        self.check_room()?;
        let (key, tenant) = (namespace_key(namespace), namespace.tenant());
        self.change(|| {
            let txn = Txn::new()
                .if_created(tenant_key(tenant), self.tenant(tenant)?.1.created)
                .touch(tenant_key(tenant));
            match self.0.get(&key) {
                Some(_) => Err(exists(format_args!("namespace {namespace}"))),
                None => Ok(txn
                    .if_absent(&key)
                    .put(&key, records::Namespace { policies, ..Default::default() }.to_stored())),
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

    pub async fn delete_namespace(&self, namespace: &Namespace) -> Result<()> {
        let key = namespace_key(namespace);
        self.change(|| {
            let version = self.namespace(namespace)?.1.version;
            match self.0.list_page(&topics_prefix(namespace), "", 1).is_empty() {
                true => Ok(Txn::new().if_version(&key, version).delete(&key)),
                false => Err(not_empty(format!("namespace {namespace}"), "topics")),
            }
        })
        .await
    }

    pub async fn update_namespace_policies(
        &self,
        namespace: &Namespace,
        change: impl Fn(Policies) -> Policies,
    ) -> Result<()> {
        let key = namespace_key(namespace);
        self.change(|| {
            let (record, stat) = self.namespace(namespace)?;
            let record = records::Namespace {
                policies: Some(change(record.policies.unwrap_or_default())),
                ..record
            };
            Ok(Txn::new().if_version(&key, stat.version).put(&key, record.to_stored()))
        })
        .await
    }
}
