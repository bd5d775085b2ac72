//! A transaction belongs to the role that opened it.

use std::time::Duration;

use geminga_client::admin::{Grant, Scope};
use geminga_client::{Client, ErrorKind, Message};
use geminga_cluster_tests::*;

use super::{client_of, locked, start_with_app};
use crate::{numbers, publish, take};

const LONG: Duration = Duration::from_secs(600);

#[tokio::test(flavor = "multi_thread")]
async fn no_other_role_can_use_end_see_or_crowd_out_a_transaction() {
    let mut cluster = locked(3);
    cluster.set("transactions.max_open_per_role=2");
    let root = start_with_app(&mut cluster).await;
    root.grant(Scope::Namespace("public/default"), "rival", Grant::BOTH).await.unwrap();
    let (app, rival) = (client_of(&cluster, "app").await, client_of(&cluster, "rival").await);
    let mut consumer = subscribe(&rival, "t", "s").await;
    publish(&app, "t", 0..1, false).await;
    let (received, producer) = (take(&mut consumer, 1).await, rival.producer("t").create().await);

    let rivals = [rival.begin_transaction(LONG).await, rival.begin_transaction(LONG).await];
    let refusal = rival.begin_transaction(LONG).await.unwrap_err().to_string();
    assert!(refusal.contains("transactions.max_open_per_role"), "{refusal}");
    let own = app.begin_transaction(LONG).await.unwrap();
    app.producer("t").create().await.unwrap().send_in(&own, Message::new("1")).await.unwrap();

    let stolen = || rival.transaction(own.id());
    for (index, outcome) in [
        producer.unwrap().send_in(&stolen(), Message::new("2")).await.map(drop),
        consumer.ack_in(&stolen(), received[0].id).await,
        stolen().commit().await,
        stolen().abort().await,
        rival.admin().abort_transaction(own.id()).await,
        rival.admin().transaction(own.id()).await.map(drop),
        rival.admin().list_transactions(Some("t"), Duration::ZERO, 0).await.map(drop),
        client_of(&cluster, "root").await.transaction(own.id()).commit().await,
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PermissionDenied, "{index}");
    }
    let listed = async |client: &Client| {
        client.admin().list_transactions(None, Duration::ZERO, 0).await.unwrap().total
    };
    let super_user = client_of(&cluster, "root").await;
    assert_eq!([listed(&app).await, listed(&rival).await, listed(&super_user).await], [1, 2, 3]);
    root.abort_transaction(rivals[0].as_ref().unwrap().id()).await.unwrap();

    own.commit().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(numbers(&drain(&app, "t", "s").await), [0, 1]);
    cluster
        .until_no_key(1, "the folding", |it| it.ends_with(&format!("{:016x}", own.id().get())))
        .await;
    assert_eq!(stolen().commit().await.unwrap_err().kind(), ErrorKind::PermissionDenied);
}
