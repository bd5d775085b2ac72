//! A job that meets a bad record reports it, and carries on with whatever does not depend on it.

use super::*;
use crate::rest::run_script;
use crate::{backlog, numbers, publish, take};

/// The format's version, and a field that is cut short.
const DAMAGED: [u8; 2] = [1, 0x0a];

async fn until_reported_by(cluster: &Cluster, job: &str) {
    let series = format!("geminga_bad_records_total{{task=\"{job}\"}}");
    eventually(&series, async || {
        cluster.http_get(1, "/metrics").await.filter(|(_, body)| body.contains(&series))
    })
    .await;
}

async fn restart_with(cluster: &mut Cluster, edit: impl FnOnce(&mut Records)) {
    // Changes reach the rows just after their answers, but before the next change is made.
    cluster.client().await.admin().update_tenant("public", &[]).await.unwrap();
    cluster.kill(1);
    cluster.edit_store(1, edit);
    cluster.start(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn listings_the_status_and_the_sweeper_pass_bad_records() {
    let mut cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    for topic in ["bad-owner", "bad-summary", "sound"] {
        admin.create_topic(topic).await.unwrap();
        admin.create_subscription(topic, topic, Place::Earliest).await.unwrap();
    }
    admin.unload_topic("bad-summary").await.unwrap();
    let mut sound_owner = String::new();
    restart_with(&mut cluster, |records| {
        sound_owner = home_with(records, "sound") + "0/owner";
        assert!(records.contains_key(&sound_owner));
        let bad = [
            "/namespaces/no name".to_owned(),
            "/namespaces/public/bad".to_owned(),
            "/sessions/9".to_owned(),
            "public/default/topics/persistent/bad-record".to_owned(),
            "public/default/topics/no-scheme/bad-name".to_owned(),
            home_with(records, "bad-owner") + "0/owner",
            home_with(records, "bad-summary") + "0/summary",
        ];
        records.extend(bad.map(|key| (key, DAMAGED.into())));
    })
    .await;

    assert!(admin.cluster_status().await.unwrap().nodes[0].live);
    let listed = admin.list_topics("public/default").await.unwrap();
    let listed =
        listed.iter().map(|it| (it.name.rsplit('/').next().unwrap(), it.last_publish_time));
    assert_eq!(
        Vec::from_iter(listed),
        [("bad-owner", Some(0)), ("bad-summary", None), ("sound", Some(0))]
    );
    let listings = r#"
        GET persistent/public/default -> 200 /2="persistent://public/default/sound"
        GET topics?order=backlog -> 200 /total=3"#;
    run_script(&cluster, listings).await;
    cluster.until_no_key(1, "the sweeper to close a topic", |key| key == sound_owner).await;
    for job in ["listing", "search", "sweeper"] {
        until_reported_by(&cluster, job).await;
    }

    run_script(&cluster, "DELETE tenants/public?force=true -> 204").await;
    cluster.until_no_key(1, "the bad records to go", |key| key.contains("public/")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reaper_clears_all_but_a_bad_record() {
    const BAD: &str = "a/b/parts/1/0/data/ledgers/0000000000000000";
    let mut cluster = nodes(1).start().await;
    restart_with(&mut cluster, |records| {
        let notes = ["/doomed/", "/doomed/a/b/parts/1/", "/doomed/a/b/parts/2/"];
        let parts = [BAD, "a/b/parts/1/0/summary", "a/b/parts/2/0/summary"];
        records.extend(notes.iter().chain(&parts).map(|key| (key.to_string(), DAMAGED.into())));
    })
    .await;
    let is_clearable = |key: &str| key.ends_with("/summary") || key.contains("/parts/2/");
    cluster.until_no_key(1, "the reaper", is_clearable).await;
    until_reported_by(&cluster, "reaper").await;
    let keys = cluster.stored_keys(1).await;
    for kept in [BAD, "/doomed/a/b/parts/1/", "/namespaces/public/default"] {
        assert!(keys.iter().any(|key| key == kept), "{kept} is gone");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_segments_bad_record_keeps_no_other_from_being_pruned() {
    let mut cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_scalable_topic("t", 2).await.unwrap();
    for segment in [0, 1] {
        admin.split_segment("t", segment).await.unwrap();
    }
    admin.unload_topic("t").await.unwrap();
    cluster.set("broker.producer_expiry_seconds=1");
    restart_with(&mut cluster, |records| {
        records.insert(home_with(records, "/record") + "0/record", DAMAGED.into());
    })
    .await;
    eventually("segment 1 to be pruned", async || {
        admin.scalable_layout("t").await.unwrap().segment(1).err()
    })
    .await;
    until_reported_by(&cluster, "scaling").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seek_on_a_scalable_topic_moves_no_segment_after_one_that_fails() {
    const SECOND: &str = "t-partition-1";
    let mut cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 2).await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    for key in 0..20 {
        producer.send(geminga_client::Message::new("").with_key(key.to_string())).await.unwrap();
    }
    producer.close().await.unwrap();
    admin.create_subscription("t", "s", Place::Latest).await.unwrap();
    admin.unload_topic("t").await.unwrap();
    restart_with(&mut cluster, |records| {
        records.insert(home_with(records, "/subscriptions/") + "0/record", DAMAGED.into());
    })
    .await;

    let error = admin.seek("t", "s", Place::Earliest).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
    assert_eq!(backlog(&admin, SECOND, "s").await, 0);
    // Nothing else kept it from moving.
    admin.seek(SECOND, "s", Place::Earliest).await.unwrap();
    assert!(backlog(&admin, SECOND, "s").await > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_group_record_is_replaced() {
    let mut cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_topic("t").await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    restart_with(&mut cluster, |records| {
        records.insert(home_with(records, "/subscriptions/") + "groups/s", DAMAGED.into());
    })
    .await;
    let client = cluster.client().await;
    let mut consumer = stream_consumer(&client, "t", "s").await.unwrap();
    publish(&client, "t", 0..1, false).await;
    assert_eq!(numbers(&take(&mut consumer, 1).await), [0]);
    until_reported_by(&cluster, "groups").await;
}
