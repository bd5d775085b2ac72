//! Tenants and namespaces used as registers, through any node. A tenant holds its number as its
//! admin role, and a namespace as its TTL.

use std::sync::Arc;

use geminga_client::{Error, ErrorKind};
use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::scope::Target;
use geminga_proto::{build, v1};
use parking_lot::Mutex;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use tonic::Status;

use super::Role;
use crate::chaos::history::{Answer, Call, Op};

/// A register is retired at either of these, as each failed write doubles the checker's search.
const MAX_USES: u64 = 100;
const MAX_FAILURES: u64 = 8;

#[derive(Clone, Default)]
pub struct Registers {
    current: Arc<Mutex<Current>>,
}

#[derive(Default)]
struct Current {
    number: u64,
    uses: u64,
    failures: u64,
}

impl Registers {
    /// The register to use, and a value that it has never had.
    fn take_turn(&self) -> (u64, u64) {
        let mut current = self.current.lock();
        if current.uses == MAX_USES || current.failures >= MAX_FAILURES {
            *current = Current { number: current.number + 1, ..Current::default() };
        }
        current.uses += 1;
        (current.number, current.uses)
    }

    pub async fn run(self, mut role: Role) {
        let history = role.clients.history.clone();
        loop {
            let (number, value) = self.take_turn();
            let ops = [
                Op::Create(value),
                Op::Update(value),
                Op::Update(value),
                Op::Delete,
                Op::Read,
                Op::Read,
            ];
            let op = *ops.choose(&mut role.rng).unwrap();
            let (node, admin) =
                role.clients.members.admins().into_iter().choose(&mut role.rng).unwrap();
            let is_tenant = number.is_multiple_of(2);
            let name = if is_tenant {
                format!("register-{number}")
            } else {
                format!("public/register-{number}")
            };

            let call = history.begin(Call::Register { name: name.clone(), node, op });
            let outcome = if is_tenant {
                on_tenant(admin, name, op).await
            } else {
                on_namespace(admin, name, op).await
            };
            let outcome = outcome.map_err(Error::from).or_else(|error| match error.kind() {
                ErrorKind::NotFound => Ok(Answer::Missing),
                ErrorKind::AlreadyExists => Ok(Answer::Exists),
                _ => Err(error.into()),
            });
            self.current.lock().failures += u64::from(outcome.is_err() && op != Op::Read);
            history.end(call, outcome);

            // A stale answer is likeliest right after a write.
            let pause = if role.rng.random() { role.millis(0..1) } else { role.millis(0..1000) };
            if !role.pause(pause).await {
                return;
            }
        }
    }
}

async fn on_tenant(
    mut admin: AdminClient<Channel>,
    tenant: String,
    op: Op,
) -> Result<Answer, Status> {
    let put = |value: u64| v1::PutTenantRequest {
        tenant: tenant.clone(),
        settings: Some(build!(v1::Tenant { admin_roles: vec![value.to_string()] })),
    };
    match op {
        Op::Create(value) => admin.create_tenant(put(value)).await?,
        Op::Update(value) => admin.update_tenant(put(value)).await?,
        Op::Delete => admin.delete_tenant(v1::TenantRequest { tenant }).await?,
        Op::Read => {
            let roles =
                admin.get_tenant(v1::TenantRequest { tenant }).await?.into_inner().admin_roles;
            return Ok(Answer::Value(roles.concat().parse().unwrap_or_default()));
        }
    };
    Ok(Answer::Done)
}

async fn on_namespace(
    mut admin: AdminClient<Channel>,
    namespace: String,
    op: Op,
) -> Result<Answer, Status> {
    let target = v1::Scope { target: Some(Target::Namespace(namespace.clone())) };
    let holding = |value| Some(v1::Policies::default().with_ttl(value));
    match op {
        Op::Create(value) => {
            admin
                .create_namespace(v1::CreateNamespaceRequest {
                    namespace,
                    policies: holding(value),
                })
                .await?
        }
        Op::Update(value) => {
            admin
                .update_policies(v1::UpdatePoliciesRequest {
                    target: Some(target),
                    set: holding(value),
                    clear: vec![],
                })
                .await?
        }
        Op::Delete => admin.delete_namespace(v1::NamespaceRequest { namespace }).await?,
        Op::Read => {
            return Ok(Answer::Value(admin.get_policies(target).await?.into_inner().ttl_seconds()));
        }
    };
    Ok(Answer::Done)
}
