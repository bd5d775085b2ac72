//! What the admins do.

use std::time::Duration;

use futures::future::try_join_all;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Admin, Client, Error, ErrorKind, Place as Start, Result};
use rand::random_range;

use crate::model::{Place, Verdict};
use crate::{AUDIT, POLL_INTERVAL, REPLICATED, Region, Shape, Workload, excuse, pause};

/// An earlier attempt at a creation may have been the one to succeed.
async fn insist<T>(what: &str, mut call: impl AsyncFnMut() -> Result<T>) -> Verdict {
    loop {
        match call().await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => excuse(what, &error)?,
            _ => return Ok(()),
        }
        pause(POLL_INTERVAL).await;
    }
}

fn names(regions: &[Region]) -> Vec<&str> {
    regions.iter().map(|it| it.name.as_str()).collect()
}

/// Makes each a peer of the others, for the tenant `public`.
pub async fn introduce(regions: &[Region]) -> Verdict {
    let each = regions.iter().map(async |region| {
        let admin = region.client.admin();
        for Region { name, address, .. } in regions.iter().filter(|it| it.name != region.name) {
            insist("add a peer", async || admin.create_cluster(name, address.clone()).await)
                .await?;
        }
        insist("allow", async || admin.set_allowed_clusters("public", &names(regions)).await).await
    });
    try_join_all(each).await.map(drop)
}

impl Workload<'_> {
    async fn everywhere<T>(&self, what: &str, call: impl AsyncFn(&Admin) -> Result<T>) -> Verdict {
        self.by_each_client(what, async |it| call(&it.admin()).await).await
    }

    async fn by_each_client<T>(
        &self,
        what: &str,
        call: impl AsyncFn(&Client) -> Result<T>,
    ) -> Verdict {
        let what = format!("{}: {what}", self.plan.topic);
        let each = (self.regions.iter())
            .map(async |it| insist(&what, async || call(&it.client).await).await);
        try_join_all(each).await.map(drop)
    }

    pub(crate) async fn set_up(&self) -> Verdict {
        let namespace = &self.plan.namespace;
        let topic = &self.plan.topic;
        let shape = self.plan.shape;
        self.everywhere("namespace", async |it| it.create_namespace(namespace).await).await?;
        let create = async |it: &Admin| match shape {
            Shape::Plain => it.create_topic(topic).await,
            Shape::Partitioned => it.create_partitioned_topic(topic, 2).await,
            Shape::Scalable => it.create_scalable_topic(topic, random_range(1..4)).await.map(drop),
        };
        self.everywhere("create", create).await?;
        for name in if shape == Shape::Scalable { &[AUDIT][..] } else { &[AUDIT, REPLICATED] } {
            let create =
                async |it: &Admin| it.create_subscription(topic, name, Start::Earliest).await;
            self.everywhere("create a subscription", create).await?;
        }
        let (scope, clusters) = (Scope::Namespace(namespace), names(self.regions));
        let keep_nothing = Policies::default().with_retention(Some(0), Some(0));
        self.everywhere("retention", async |it| it.set_policies(scope, keep_nothing).await).await?;
        self.everywhere("replicate", async |it| {
            it.set_replication_clusters(scope, &clusters).await
        })
        .await?;
        // A link holds on to messages only from when it exists.
        let has_links = async |client: &Client| {
            // A closed topic that is empty gets its links when it is loaded.
            let _producer = client.producer(topic).create().await?;
            let links = client.admin().stats(topic).await?.replicators.len();
            (links + 1 == clusters.len()).then_some(()).ok_or(Error::unavailable("it lacks a link"))
        };
        self.by_each_client("look for links", has_links).await?;
        if shape != Shape::Scalable {
            let mark =
                async |it: &Admin| it.set_subscription_replicated(topic, REPLICATED, true).await;
            self.everywhere("replicate a subscription", mark).await?;
        }
        Ok(())
    }

    pub(crate) async fn stop_replicating(&self) -> Verdict {
        let (scope, none) = (Scope::Namespace(&self.plan.namespace), <[&str; 0]>::default());
        self.everywhere("stop", async |it| it.set_replication_clusters(scope, &none).await).await
    }

    pub(crate) async fn administer(&self, place: Place) -> Verdict {
        let (admin, topic) = (self.regions[place].client.admin(), &self.plan.topic);
        let change = async || {
            if self.plan.shape != Shape::Scalable || rand::random_bool(0.3) {
                return admin.unload_topic(topic).await;
            }
            let layout = admin.scalable_layout(topic).await?;
            let (active, index) = (layout.active(), random_range(0..layout.active().len()));
            match active.get(index + 1) {
                Some(next) if active.len() > 3 || rand::random() => {
                    admin.merge_segments(topic, active[index].id, next.id).await.map(drop)
                }
                _ => admin.split_segment(topic, active[index].id).await.map(drop),
            }
        };
        while (self.is_storming)() {
            pause(Duration::from_secs(6)).await;
            change().await.or_else(|error| excuse(&format!("{topic}: a change"), &error))?;
        }
        Ok(())
    }
}
