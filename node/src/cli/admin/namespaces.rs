//! `geminga namespaces`.

use anyhow::Result;
use clap::Subcommand;
use geminga_client::Admin;
use geminga_client::admin::{Scope, Usage};

use super::AdminCommand;
use super::shared::SharedCommand;
use crate::cli::output::{Format, table};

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
    Shared(SharedCommand),
}

impl AdminCommand for Namespaces {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::Create { namespace } => Ok(admin.create_namespace(&namespace).await?),
            Self::List { tenant } => {
                format.print_names("NAMESPACE", admin.list_namespaces(&tenant).await?).await
            }
            Self::Delete { namespace } => Ok(admin.delete_namespace(&namespace).await?),
            Self::Usage { namespaces } => {
                format.print(&admin.usage(&namespaces).await?, describe_usage).await
            }
            Self::SubscriptionRoles { namespace } => {
                let kept = admin.subscription_roles(&namespace).await?;
                let rows = kept.iter().map(|(name, roles)| [name.clone(), roles.join(", ")]);
                format.print(&kept, |_| table(["SUBSCRIPTION", "ROLES"], rows)).await
            }
            Self::SetSubscriptionRoles { namespace, subscription, roles } => {
                Ok(admin.set_subscription_roles(&namespace, &subscription, &roles).await?)
            }
            Self::Shared(command) => {
                command.run(admin, format, |name| Scope::Namespace(name)).await
            }
        }
    }
}

fn describe_usage(usage: &Usage) -> String {
    let least = if usage.is_partial { "at least " } else { "" };
    let rows = usage.namespaces.iter().map(|(name, it)| {
        [name.clone(), it.topics.to_string(), format!("{least}{}", it.storage_bytes)]
    });
    table(["NAMESPACE", "TOPICS", "BYTES"], rows)
}
