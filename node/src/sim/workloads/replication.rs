//! One topic in this cluster and its peers. `geminga_regions` has the work and the checks.

use std::time::Duration;

use geminga_client::admin::ClusterData;
use geminga_proto::{Result, build};
use geminga_regions::{Plan, Region, Shape};

use super::User;
use crate::sim::plan::pick;
use crate::sim::world::World;

fn region(world: &World) -> Region {
    Region {
        name: world.plan.settings.cluster_name.clone(),
        client: world.client(),
        address: build!(ClusterData { grpc_url: world.grpc_addresses().join(",") }),
    }
}

pub async fn run(user: &User) -> Result<()> {
    let User { world, namespace, topic, .. } = user;
    let regions = Vec::from_iter(world.with_peers().map(region));
    let plan = Plan {
        namespace: namespace.clone(),
        topic: topic.clone(),
        shape: pick(&[Shape::Plain, Shape::Plain, Shape::Partitioned, Shape::Scalable]),
        max_message_size: world.plan.settings.max_message_size,
        pace: Duration::from_millis(pick(&[300, 1500])),
        patience: Duration::from_secs(120),
    };
    let is_storming = || world.is_storming();
    let verdict = async {
        geminga_regions::introduce(&regions).await?;
        geminga_regions::run(&regions, &plan, &is_storming).await
    };
    let tally = verdict.await.unwrap_or_else(|violation| panic!("{topic}: {violation}"));
    tracing::info!("{topic}: {:?} in {} clusters: {tally:?}", plan.shape, regions.len());
    Ok(())
}
