//! Pulsar's Java, Go and Rust clients, and a Spring Boot application, against three nodes.

mod fields;
mod frames;
mod holders;
mod pipelines;
pub mod suite;

use geminga_client::admin::{Policies, Scope};
use geminga_cluster_tests::{Cluster, ClusterBuilder, programs};
use suite::Language::{self, Go, Java, Java5, Python, Rust};
use suite::{MESSAGE_LIMIT, pass};

use crate::{closing_after, nodes};

/// With Pulsar's default of keeping nothing that is acked.
async fn start(nodes: ClusterBuilder) -> Cluster {
    nodes.set(MESSAGE_LIMIT).set("retention.seconds=0").start().await
}

macro_rules! groups {
    ($module:ident, $language:ident: $($group:ident),*) => {
        mod $module {
            use super::*;
            $(
                #[tokio::test(flavor = "multi_thread")]
                async fn $group() {
                    pass(&mut start(nodes(3)).await, $language.scenarios(&[stringify!($group)])).await;
                }
            )*
        }
    };
}

groups!(java, Java: messaging, schemas, admin, failover, classic, transactions);
groups!(java5, Java5: admin, failover, transactions);
groups!(go, Go: messaging, schemas, admin, failover);
groups!(rust, Rust: messaging, schemas, failover);

#[tokio::test(flavor = "multi_thread")]
async fn the_java_admin_client_sees_timestamps_idle_close_chunks_and_migration() {
    pass(&mut start(closing_after(3, 2)).await, Java.scenarios(&["defining"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn pulsar_5s_java_client_produces_and_consumes_through_every_change_of_layout() {
    // So that sealed segments are pruned.
    let nodes = nodes(3).set("broker.producer_expiry_seconds=5");
    pass(&mut nodes.set(MESSAGE_LIMIT).start().await, Java5.scenarios(&["messaging"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spring_boot_application_listens_retries_and_gets_dead_letters() {
    let application = programs::java("spring", "geminga.spring.Application");
    pass(&mut start(nodes(3)).await, application).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_language_reads_what_each_has_written() {
    const ALL: [Language; 4] = [Java, Go, Python, Rust];
    let mut cluster = start(nodes(3)).await;
    let admin = cluster.client().await.admin();
    let keep = Policies::default().with_retention(None, None);
    admin.set_policies(Scope::Namespace("public/default"), keep).await.unwrap();
    for writer in ALL {
        let prefix = format!("{writer:?}");
        pass(&mut cluster, writer.scenarios(&["send", &prefix])).await;
        for reader in ALL.into_iter().filter(|&reader| reader != writer) {
            let mut program = reader.scenarios(&["receive", &prefix]);
            // The Rust client has no chunking.
            program.envs((writer == Rust).then_some(("ONLY", "plain|avro")));
            pass(&mut cluster, program).await;
        }
    }
}
