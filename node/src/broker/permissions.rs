//! What a caller may do. Every front end asks here, so all give the same answer.

use std::fmt;

use geminga_proto::v1::Grant;
use geminga_proto::{Error, ErrorKind, Namespace, Result, TopicName};

use super::Broker;
use crate::audit::{self, Act, Kind};
use crate::auth::{Caller, allow_renewal};
use crate::model::keys::Key;

/// A super-user meets any need, and a tenant's admin any within the tenant.
#[derive(Clone, Debug)]
pub enum Need {
    SuperUser,
    /// A role in `auth.replication_roles`.
    Replicate,
    Admin(String),
    /// Any grant on the namespace.
    List(Namespace),
    /// Any grant on the topic or its namespace.
    Look(TopicName),
    Produce(TopicName),
    Consume(TopicName),
    /// That, and a subscription name that its namespace does not keep for other roles.
    Subscribe(TopicName, String),
}

impl Need {
    pub fn admin_of(topic: TopicName) -> Self {
        Self::Admin(topic.namespace().tenant().to_owned())
    }

    /// For the audit log.
    fn act(&self) -> Act {
        match self {
            Self::SuperUser => Act::new(Kind::Read, "administer", ""),
            Self::Replicate => Act::new(Kind::Attach, "replicate", ""),
            Self::Admin(tenant) => Act::new(Kind::Read, "administer", tenant),
            Self::List(namespace) => Act::new(Kind::Read, "list_topics", namespace),
            Self::Look(topic) => Act::new(Kind::Read, "look_up", topic),
            Self::Produce(topic) => Act::new(Kind::Attach, "produce", topic),
            Self::Consume(topic) => Act::new(Kind::Attach, "consume", topic),
            Self::Subscribe(topic, name) => {
                Act::new(Kind::Attach, "consume", topic).on_subscription(name)
            }
        }
    }

    fn could_alter_the_audit_log(&self) -> bool {
        match self {
            Self::Admin(tenant) => tenant == audit::TENANT,
            Self::Produce(topic) => topic.namespace().tenant() == audit::TENANT,
            _ => false,
        }
    }

    fn only_reads_the_audit_log(&self) -> bool {
        matches!(self, Self::Look(topic) | Self::Consume(topic) | Self::Subscribe(topic, _) if *topic == audit::topic())
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SuperUser => write!(f, "do this: it is not a super-user"),
            Self::Replicate => write!(f, "replicate: it is not in auth.replication_roles"),
            Self::Admin(tenant) => write!(f, "administer tenant {tenant}"),
            Self::List(namespace) => write!(f, "list the topics of {namespace}"),
            Self::Look(topic) => write!(f, "use {topic}"),
            Self::Produce(topic) => write!(f, "produce to {topic}"),
            Self::Consume(topic) => write!(f, "consume from {topic}"),
            Self::Subscribe(topic, name) => {
                write!(f, "consume from {topic} as subscription {name:.255?}")
            }
        }
    }
}

/// Not even a super-user may alter it, but only a node that acts for itself.
fn guard_audit_log(caller: &Caller, need: &Need) -> Result<()> {
    if (caller.role.is_some() || caller.source.is_some()) && need.could_alter_the_audit_log() {
        let cause = format!("tenant {} holds the audit log, which can only be read", audit::TENANT);
        return Err(Error::new(ErrorKind::PermissionDenied, cause));
    }
    Ok(())
}

impl Broker {
    /// A refusal says nothing of what exists. It goes to the audit log.
    pub async fn authorize(&self, caller: &Caller, need: &Need) -> Result<()> {
        let note = |error: &Error| {
            self.auth.attempt(caller, || need.act()).note(Some(&allow_renewal(error.clone())));
        };
        self.require(caller, need).await.inspect_err(note)
    }

    /// Has the audit log say how an attachment went, which `need` has allowed.
    pub async fn audited<T>(
        &self,
        caller: &Caller,
        need: &Need,
        attach: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let attached = attach.await;
        self.note_attachment(caller, need, attached.as_ref().err());
        attached
    }

    pub fn note_attachment(&self, caller: &Caller, need: &Need, error: Option<&Error>) {
        self.auth.attempt(caller, || need.act()).note(error);
    }

    /// The node's own client moves dead letters, so the owner of their topic audits nothing. And without
    /// authentication, it takes that client for the node.
    pub fn check_dead_letters(
        &self,
        caller: &Caller,
        from: &TopicName,
        subscription: &str,
        to: Option<&str>,
    ) -> Result<()> {
        let usual = || format!("{}-{subscription}-DLQ", from.with_partition(None));
        let need = Need::Produce(to.map_or_else(usual, str::to_owned).parse()?);
        let guarded = guard_audit_log(caller, &need);
        // The grant may yet come, before there is a dead letter.
        let allowed = guarded.clone().and_then(|()| self.check(caller, &need));
        self.auth
            .attempt(caller, || need.act().with_detail("dead letters"))
            .note(allowed.as_ref().err());
        guarded
    }

    /// [`Self::authorize`], for a call that is audited as a whole.
    pub async fn require(&self, caller: &Caller, need: &Need) -> Result<()> {
        // A request may come long after the headers that carried its token.
        caller.check_expiry()?;
        guard_audit_log(caller, need)?;
        if self.check(caller, need).is_ok() {
            return Ok(());
        }
        // The grant may have been made a moment ago, through another node.
        self.catalog.catch_up().await?;
        self.check(caller, need)
    }

    /// Returns once the caller's token has expired, or its need is no longer met.
    pub async fn lapse(&self, caller: &Caller, need: &Need) -> Error {
        let revocation = async {
            if caller.role.is_none() {
                return std::future::pending().await;
            }
            let mut changes = self.watchers.watch(Key::Permissions.into());
            loop {
                match self.check(caller, need) {
                    Ok(()) => changes.changed().await,
                    Err(error) => return error,
                }
            }
        };
        tokio::select! {
            error = caller.expiry() => error,
            error = revocation => error,
        }
    }

    /// Has attached clients judged again, since the super-users may have changed.
    pub fn recheck_permissions(&self) {
        self.watchers.wake(&String::from(Key::Permissions));
    }

    /// For a need that only widens what the caller gets, so that lacking it is no refusal.
    pub fn meets(&self, caller: &Caller, need: &Need) -> bool {
        self.check(caller, need).is_ok()
    }

    /// By the local replica.
    fn check(&self, caller: &Caller, need: &Need) -> Result<()> {
        match caller.role.as_deref() {
            Some(role) if !self.allows(role, need) => Err(Error::new(
                ErrorKind::PermissionDenied,
                format!("role {role:?} may not {need}"),
            )),
            _ => Ok(()),
        }
    }

    fn allows(&self, role: &str, need: &Need) -> bool {
        let is_admin = |tenant: &str| {
            self.catalog
                .tenant(tenant)
                .is_ok_and(|(record, _)| record.admin_roles.iter().any(|it| it == role))
        };
        let in_namespace = |namespace: &Namespace, is_enough: fn(&Grant) -> bool| {
            is_admin(namespace.tenant())
                || self
                    .catalog
                    .namespace(namespace)
                    .is_ok_and(|(it, _)| it.grants.get(role).is_some_and(is_enough))
        };
        // The whole topic's record covers its partitions and segments, and outlasts a migration.
        let on_topic = |name: &TopicName, is_enough: fn(&Grant) -> bool| {
            in_namespace(name.namespace(), is_enough)
                || (self.catalog.cached(&name.with_partition(None)).ok().flatten())
                    .is_some_and(|topic| topic.record.grants.get(role).is_some_and(is_enough))
        };
        let may_use_name = |namespace: &Namespace, subscription: &str| {
            self.catalog.namespace(namespace).is_ok_and(|(record, _)| {
                record
                    .subscription_roles
                    .get(subscription)
                    .is_none_or(|it| it.names.iter().any(|it| it == role))
            })
        };
        let settings = self.auth.settings();
        settings.super_user_roles.iter().any(|it| it == role)
            || (settings.audit_roles.iter().any(|it| it == role) && need.only_reads_the_audit_log())
            || match need {
                Need::SuperUser => false,
                Need::Replicate => settings.replication_roles.iter().any(|it| it == role),
                Need::Admin(tenant) => is_admin(tenant),
                Need::List(namespace) => in_namespace(namespace, |it| it.produce || it.consume),
                Need::Look(topic) => on_topic(topic, |it| it.produce || it.consume),
                Need::Produce(topic) => on_topic(topic, |it| it.produce),
                Need::Consume(topic) => on_topic(topic, |it| it.consume),
                Need::Subscribe(topic, name) => {
                    is_admin(topic.namespace().tenant())
                        || (on_topic(topic, |it| it.consume)
                            && may_use_name(topic.namespace(), name))
                }
            }
    }
}
