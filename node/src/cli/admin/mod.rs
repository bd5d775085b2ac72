//! The admin commands. Those for tenants and namespaces are here.

mod auto_scale;
mod backup;
mod cluster;
mod clusters;
mod grants;
mod import;
mod lag;
mod limits;
mod offload;
mod policies;
mod properties;
mod rates;
mod remote;
mod scalable;
mod schemas;
mod stats;
mod subscriptions;
mod topics;
mod transactions;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use geminga_client::Admin;
use geminga_client::admin::Scope;

pub use backup::Backups;
pub use cluster::Cluster;
pub use clusters::Clusters;
pub use import::Import;
pub use scalable::ScalableTopics;
pub use schemas::Schemas;
pub use subscriptions::Subscriptions;
pub use topics::Topics;
pub use transactions::Transactions;

use super::Connection;
use super::output::{Format, table};
use clusters::ReplicationCommand;
use grants::GrantCommand;
use policies::PolicyCommand;
use properties::PropertyCommand;

pub trait AdminCommand: Subcommand {
    /// For each call, if that may take longer than the SDK allows.
    const PATIENCE: Option<Duration> = None;

    async fn run(self, admin: &Admin, format: Format) -> Result<()>;
}

/// A group of admin commands, with the flags that they share.
#[derive(Args)]
pub struct Scoped<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    connection: Connection,
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

impl<C: AdminCommand> Scoped<C> {
    pub async fn run(self) -> Result<()> {
        self.command
            .run(&self.connection.connect_with(C::PATIENCE).await?.admin(), self.format)
            .await
    }
}

async fn print_names(format: Format, header: &str, names: Vec<String>) -> Result<()> {
    format.print(&names, |names| table([header], names.iter().map(|name| [name.clone()]))).await
}

#[derive(Subcommand)]
pub enum Tenants {
    /// Create a tenant
    Create {
        tenant: String,
        /// Roles that may do anything with its namespaces and topics
        #[arg(long, value_name = "ROLE[,...]", value_delimiter = ',')]
        admin_roles: Vec<String>,
    },
    /// Show a tenant's admin roles
    Get { tenant: String },
    /// Replace a tenant's admin roles
    Update {
        tenant: String,
        /// With no value, it has none
        #[arg(long, required = true, num_args = 0..=1, value_name = "ROLE[,...]", value_delimiter = ',')]
        admin_roles: Vec<String>,
    },
    /// Show the clusters that a tenant's topics may be replicated to and from
    Clusters { tenant: String },
    /// Replace those clusters. This one must be among them
    SetClusters {
        tenant: String,
        #[arg(required = true, value_name = "CLUSTER[,...]", value_delimiter = ',')]
        clusters: Vec<String>,
    },
    /// List the tenants
    List,
    /// Delete a tenant that has no namespaces
    Delete { tenant: String },
}

impl AdminCommand for Tenants {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::Create { tenant, admin_roles } => {
                Ok(admin.create_tenant(&tenant, &admin_roles).await?)
            }
            Self::Get { tenant } => {
                print_names(format, "ADMIN ROLE", admin.tenant(&tenant).await?.admin_roles).await
            }
            Self::Update { tenant, admin_roles } => {
                Ok(admin.update_tenant(&tenant, &admin_roles).await?)
            }
            Self::Clusters { tenant } => {
                print_names(format, "CLUSTER", admin.tenant(&tenant).await?.allowed_clusters).await
            }
            Self::SetClusters { tenant, clusters } => {
                Ok(admin.set_allowed_clusters(&tenant, &clusters).await?)
            }
            Self::List => print_names(format, "TENANT", admin.list_tenants().await?).await,
            Self::Delete { tenant } => Ok(admin.delete_tenant(&tenant).await?),
        }
    }
}

#[derive(Subcommand)]
pub enum Namespaces {
    /// Create TENANT/NAMESPACE
    Create { namespace: String },
    /// List a tenant's namespaces
    List {
        #[arg(default_value = "public")]
        tenant: String,
    },
    /// Delete a namespace that has no topics
    Delete { namespace: String },
    /// Show what namespaces store, and how many topics and partitions they have
    Usage {
        #[arg(required = true)]
        namespaces: Vec<String>,
    },
    /// Show the subscription names that are kept for some roles
    SubscriptionRoles { namespace: String },
    /// Keep a subscription name, on all its topics, for some of the roles that may consume
    SetSubscriptionRoles {
        namespace: String,
        subscription: String,
        /// With no value, the name is open to all of them again
        #[arg(long, required = true, num_args = 0..=1, value_name = "ROLE[,...]", value_delimiter = ',')]
        roles: Vec<String>,
    },
    #[command(flatten)]
    Properties(PropertyCommand),
    #[command(flatten)]
    Policies(PolicyCommand),
    #[command(flatten)]
    Grants(GrantCommand),
    #[command(flatten)]
    Replication(ReplicationCommand),
}

impl AdminCommand for Namespaces {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::Create { namespace } => Ok(admin.create_namespace(&namespace).await?),
            Self::List { tenant } => {
                print_names(format, "NAMESPACE", admin.list_namespaces(&tenant).await?).await
            }
            Self::Delete { namespace } => Ok(admin.delete_namespace(&namespace).await?),
            Self::Usage { namespaces } => {
                format.print(&admin.usage(&namespaces).await?, limits::describe_usage).await
            }
            Self::SubscriptionRoles { namespace } => {
                let kept = admin.subscription_roles(&namespace).await?;
                let rows = kept.iter().map(|(name, roles)| [name.clone(), roles.join(", ")]);
                format.print(&kept, |_| table(["SUBSCRIPTION", "ROLES"], rows)).await
            }
            Self::SetSubscriptionRoles { namespace, subscription, roles } => {
                Ok(admin.set_subscription_roles(&namespace, &subscription, &roles).await?)
            }
            Self::Properties(command) => {
                command.run(admin, format, |name| Scope::Namespace(name)).await
            }
            Self::Replication(command) => {
                command.run(admin, format, |name| Scope::Namespace(name)).await
            }
            Self::Grants(command) => {
                command.run(admin, format, |name| Scope::Namespace(name)).await
            }
            Self::Policies(command) => {
                command.run(admin, format, |name| Scope::Namespace(name)).await
            }
        }
    }
}
