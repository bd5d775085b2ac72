//! Watches of layouts and of namespaces.

use bytes::BytesMut;
use geminga_client::admin::{Policies, Scope};
use geminga_proto::pulsar::Code;
use geminga_proto::pulsar::scalable::{self, CloseWatch, NamespaceUpdate};

use super::*;

fn partition_names(layout: &Layout) -> Vec<&str> {
    layout
        .segments
        .iter()
        .map(|it| it.partition_name().trim_start_matches("persistent://public/default/"))
        .collect()
}

#[tokio::test]
async fn sessions_are_announced_and_unknown_or_reused_ids_do_no_harm() {
    let cluster = nodes(1).start().await;
    let (mut bare, connected) = Bare::connect_to(&cluster, 1, JAVA).await;
    assert_eq!(connected.features.unwrap().scalable_topics, Some(true));
    bare.send(Command::CloseLayoutWatch(CloseWatch { id: 7 })).await;
    bare.send(Command::CloseNamespaceWatch(CloseWatch { id: 7 })).await;
    let leave = scalable::Leave { request_id: 3, consumer_id: 7 };
    assert_eq!(
        bare.ask(Command::Leave(leave)).await,
        Command::Success(pulsar::Request { request_id: 3 })
    );
    let answer = bare.ask(Command::WatchCoordinators(scalable::WatchCoordinators { id: 1 })).await;
    assert!(
        matches!(answer, Command::CoordinatorsUpdate(it) if it.snapshot.as_ref().unwrap().coordinators.len() == 1)
    );

    // Clients refuse a segment that lacks its id, its first slot or its state, though each is 0.
    let layout = layout_of(&mut bare, "topic://public/default/a").await;
    let mut bytes = BytesMut::new();
    Frame::from(Command::LayoutUpdate(LayoutUpdate { layout: Some(layout), ..Default::default() }))
        .encode(&mut bytes);
    let zeros = b"\x08\x00\x10\x00\x18\xff\xff\x03\x20\x00\x38\x00";
    assert!(bytes.windows(zeros.len()).any(|it| it == zeros));

    layout_of(&mut bare, "topic://public/default/b").await;
    let admin = cluster.client().await.admin();
    admin.split_segment("a", 0).await.unwrap();
    admin.split_segment("b", 0).await.unwrap();
    assert_eq!(update(bare.next().await).topic(), "topic://public/default/b");
    bare.send(Command::CloseLayoutWatch(CloseWatch { id: 0 })).await;
    assert_quiet(&mut bare).await;
    admin.split_segment("b", 1).await.unwrap();
    assert_quiet(&mut bare).await;
}

#[tokio::test]
async fn each_kind_of_name_gets_its_layout_or_a_refusal() {
    let cluster = nodes(1).start().await;
    let (admin, mut bare) = (cluster.client().await.admin(), connect(&cluster, 1).await);
    admin.create_scalable_topic("s", 2).await.unwrap();
    admin.create_topic("plain").await.unwrap();
    admin.create_partitioned_topic("parts", 2).await.unwrap();
    for scheme in ["", "persistent://public/default/", "topic://public/default/"] {
        let layout = layout_of(&mut bare, &format!("{scheme}s")).await;
        let shape = layout.segments.iter().map(|it| (it.last_slot, it.bucket_starts.clone()));
        assert!(shape.eq([(0x7fff, vec![0x8000]), (0xffff, vec![0x8000])]));
        assert_eq!(
            partition_names(&layout_of(&mut bare, &format!("{scheme}plain")).await),
            ["plain"]
        );
        let layout = layout_of(&mut bare, &format!("{scheme}parts")).await;
        let names =
            ["0000-ffff-0", "0000-ffff-1"].map(|it| format!("segment://public/default/parts/{it}"));
        assert_eq!(partition_names(&layout), names);
    }
    let layout = layout_of(&mut Bare::connect_to(&cluster, 1, RUST).await.0, "parts").await;
    assert_eq!(partition_names(&layout), ["parts-partition-0", "parts-partition-1"]);
    admin.grow_topic("parts", 3).await.unwrap();
    let grown = next_layout(&mut bare).await;
    assert_eq!((grown.epoch, grown.segments.len()), (3, 3));

    assert_eq!(partition_names(&layout_of(&mut bare, "missing").await), ["missing"]);
    assert!(admin.topic("missing").await.is_err());
    admin.create_scalable_topic("missing", 2).await.unwrap();
    assert_eq!(partition_names(&next_layout(&mut bare).await), ["", ""]);
    layout_of(&mut bare, "topic://public/default/new").await;
    assert_eq!(admin.scalable_layout("new").await.unwrap().segments.len(), 1);

    admin.create_namespace("public/closed").await.unwrap();
    let closed = Policies::default().with_auto_create_topics(None);
    admin.set_policies(Scope::Namespace("public/closed"), closed).await.unwrap();
    for (request, code) in [
        (
            WatchLayout { create_if_missing: Some(false), ..watch("topic://public/default/none") },
            Code::TopicNotFound,
        ),
        (watch("topic://public/closed/t"), Code::TopicNotFound),
        (watch("parts-partition-0"), Code::NotAllowed),
        (watch("non-persistent://public/default/t"), Code::NotAllowed),
        (watch("a/b"), Code::NotAllowed),
    ] {
        bare.send(Command::WatchLayout(request.clone())).await;
        assert_eq!(update(bare.next().await).error, Some(code as i32), "{request:?}");
    }
    assert!(admin.topic("none").await.is_err());
}

#[tokio::test]
async fn a_deleted_topics_watch_is_sent_no_namesake() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    let (mut old, mut new) = (connect(&cluster, 1).await, connect(&cluster, 1).await);
    admin.create_scalable_topic("t", 1).await.unwrap();
    layout_of(&mut old, "t").await;
    admin.delete_topic("t", false).await.unwrap();
    admin.create_scalable_topic("t", 2).await.unwrap();
    assert_eq!(layout_of(&mut new, "t").await.segments.len(), 2);
    assert_quiet(&mut old).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_outlasts_an_election_and_a_lagging_node_sends_no_older_layout() {
    let mut cluster = nodes(3).start().await;
    let leader = cluster.leader().await;
    let [watched, lagging] = cluster.others(leader);
    let admin = cluster.client_via(watched).await.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    let mut early = connect(&cluster, watched).await;
    let mut late = connect(&cluster, watched).await;
    assert_eq!(layout_of(&mut early, "t").await.epoch, 0);

    cluster.kill(leader);
    assert_eq!(layout_of(&mut late, "t").await.epoch, 0);
    admin.split_segment("t", 0).await.unwrap();
    assert_eq!(next_layout(&mut early).await.epoch, 1);

    cluster.start(leader).await;
    let mut behind = connect(&cluster, lagging).await;
    cluster.pause(lagging);
    admin.merge_segments("t", 1, 2).await.unwrap();
    behind.send(Command::WatchLayout(watch("t"))).await;
    cluster.resume(lagging);
    // If it has taken itself for cut off, it hangs up instead.
    assert!(behind.next().await.is_none_or(|it| update(Some(it)).layout.unwrap().epoch == 2));
}

#[tokio::test]
async fn below_feature_level_2_a_watch_is_refused_by_name() {
    let cluster = nodes(1).set("cluster.max_feature_level=1").start().await;
    let mut bare = connect(&cluster, 1).await;
    bare.send(Command::WatchLayout(watch("t"))).await;
    assert!(update(bare.next().await).message().contains("feature level"));
    let admin = cluster.client().await.admin();
    assert_eq!(admin.create_scalable_topic("t", 1).await.unwrap().segments[0].buckets, 0);
    assert!(admin.rebucket_segment("t", 0, 4).await.is_err());
    assert!(
        admin
            .set_policies(Scope::Topic("t"), Policies::default().with_classic_clients(true))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_namespace_watch_follows_the_scalable_topics_that_have_its_properties() {
    let cluster = nodes(1).start().await;
    let (admin, mut bare) = (cluster.client().await.admin(), connect(&cluster, 1).await);
    let create = async |route: &str, team: &str| {
        let (path, body) = (format!("/admin/v2/{route}"), format!(r#"{{"team": "{team}"}}"#));
        assert_eq!(cluster.http(1, "PUT", &path, &body).await.unwrap().0, 204);
    };
    create("scalable/public/default/a", "red").await;
    create("scalable/public/default/b", "blue").await;
    create("persistent/public/default/c", "red").await;
    let request = scalable::WatchNamespace {
        namespace: "public/default".into(),
        properties: vec![KeyValue { key: "team".into(), value: "red".into() }],
        ..Default::default()
    };
    let mut next = async |request: Option<&scalable::WatchNamespace>| {
        if let Some(request) = request {
            bare.send(Command::WatchNamespace(request.clone())).await;
        }
        let Some(Command::NamespaceUpdate(NamespaceUpdate { snapshot, changes, .. })) =
            bare.next().await
        else {
            panic!("no update came");
        };
        let (all, changes) = (snapshot.unwrap_or_default().topics, changes.unwrap_or_default());
        [all, changes.added, changes.removed]
            .map(|it| it.join(" ").replace("topic://public/default/", ""))
    };
    assert_eq!(next(Some(&request)).await, ["a", "", ""]);
    create("scalable/public/default/d", "red").await;
    assert_eq!(next(None).await, ["", "d", ""]);
    admin.migrate_to_scalable("c", false).await.unwrap();
    assert_eq!(next(None).await, ["", "c", ""]);
    admin.delete_topic("a", false).await.unwrap();
    assert_eq!(next(None).await, ["", "", "a"]);
    let again = scalable::WatchNamespace { hash: Some("any".into()), ..request };
    assert_eq!(next(Some(&again)).await, ["c d", "", ""]);
}
