//! Backups beside the other workloads, and what must be left in the object store at the end.

use geminga_client::Admin;
use geminga_client::admin::{BackupJob, BackupList};
use geminga_proto::Result;
use geminga_raft::FeatureLevel;
use rand::random_range;

use super::World;
use crate::sim::plan::pick;

pub const SUBJECT: &str = "the backups";

/// Of whatever the others are doing. A backup may fail, but one that is complete must be whole.
pub async fn back_up_now_and_then(world: &World, admin: &Admin) {
    while world.is_storming() {
        world.pause(2000).await;
        let Ok(list) = world.call(SUBJECT, "list", admin.backups()).await else { continue };
        assert_none_is_damaged(&list);
        let id = (!list.backups.is_empty()).then(|| pick(&list.backups).id);
        match (random_range(0..4), id) {
            (0, Some(id)) => _ = world.call(SUBJECT, "verify", admin.verify_backup(&id)).await,
            (1, Some(id)) => {
                _ = world.call(SUBJECT, "delete", admin.delete_backup(&id, false)).await
            }
            _ => _ = world.call(SUBJECT, "create", admin.create_backup()).await,
        }
    }
}

fn assert_none_is_damaged(list: &BackupList) {
    // One that is being deleted may lose its objects under its verification.
    let damaged = list.backups.iter().find(|it| it.state == "COMPLETE" && !it.damage.is_empty());
    assert!(damaged.is_none(), "{SUBJECT}: {damaged:?}");
}

/// Backups are whole even once their topics are gone. Once they have gone too, nothing is left,
/// whatever uploads and deletions were cut short.
pub async fn empty_the_store(world: &World, admin: &Admin) {
    if world.plan.level >= FeatureLevel::V2 {
        run(world, admin, async || admin.create_backup().await).await;
    }
    let delete_all = async || {
        for namespace in admin.list_namespaces("public").await? {
            for topic in admin.list_topics(&namespace).await? {
                admin.delete_topic(&topic.name, true).await?;
            }
        }
        Ok(())
    };
    world.insist(SUBJECT, "delete every topic", delete_all).await;
    world.pause(4000).await;
    let objection = async || {
        let list = world.insist(SUBJECT, "list", async || admin.backups().await).await;
        for backup in list.backups.iter().filter(|it| it.state == "COMPLETE") {
            run(world, admin, async || admin.verify_backup(&backup.id).await).await;
            world
                .insist(SUBJECT, "delete", async || admin.delete_backup(&backup.id, false).await)
                .await;
        }
        let left = world.object_store.objects().await;
        // The audit log cannot be deleted.
        let has_audit = world.plan.settings.security.audit.enabled == Some(true);
        (!left.is_empty() && !has_audit).then(|| format!("these objects are left: {left:?}"))
    };
    world.eventually(SUBJECT, objection).await;
}

async fn run(world: &World, admin: &Admin, start: impl AsyncFnMut() -> Result<BackupJob>) {
    world.insist(SUBJECT, "start a job", start).await;
    let objection = async || {
        let list = world.insist(SUBJECT, "list", async || admin.backups().await).await;
        let job = list.job.expect("one has been started");
        assert!(job.status != "ERROR", "{SUBJECT}: with nothing wrong, {job:?}");
        (job.status == "RUNNING").then(|| format!("{job:?}"))
    };
    world.eventually(SUBJECT, objection).await;
}
