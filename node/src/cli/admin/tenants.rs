//! `geminga tenants`.

use anyhow::Result;
use clap::Subcommand;
use geminga_client::Admin;

use super::AdminCommand;
use crate::cli::output::Format;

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
    #[command(aliases = ["show", "describe"])]
    Get { tenant: String },
    /// Replace a tenant's admin roles
    Update {
        tenant: String,
        /// With no value, the tenant has no admin roles
        #[arg(long, required = true, num_args = 0..=1, value_name = "ROLE[,...]", value_delimiter = ',')]
        admin_roles: Vec<String>,
    },
    /// Show the clusters that a tenant's topics may be replicated to and from
    Clusters { tenant: String },
    /// Replace a tenant's allowed clusters. This cluster must be among them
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
                format.print_names("ADMIN ROLE", admin.tenant(&tenant).await?.admin_roles).await
            }
            Self::Update { tenant, admin_roles } => {
                Ok(admin.update_tenant(&tenant, &admin_roles).await?)
            }
            Self::Clusters { tenant } => {
                format.print_names("CLUSTER", admin.tenant(&tenant).await?.allowed_clusters).await
            }
            Self::SetClusters { tenant, clusters } => {
                Ok(admin.set_allowed_clusters(&tenant, &clusters).await?)
            }
            Self::List => format.print_names("TENANT", admin.list_tenants().await?).await,
            Self::Delete { tenant } => Ok(admin.delete_tenant(&tenant).await?),
        }
    }
}
