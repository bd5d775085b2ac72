//! What an owner answers is what it has stored.

use futures::future::join_all;
use geminga_client::{Error, ErrorKind, Place};
use geminga_proto::v1::admin_client::AdminClient;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn of_a_subscriptions_deletion_and_creation_the_later_one_holds() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_topic("t").await.unwrap();
    let names: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let create = async |name: &String| admin.create_subscription("t", name, Place::Latest).await;
    let mut recreations = 0;
    for _ in 0..5 {
        join_all(names.iter().map(create)).await;
        // The creation succeeds only if the owner takes it second.
        let race = async |name: &String| {
            let (deleted, created) =
                tokio::join!(admin.delete_subscription("t", name, false), create(name));
            deleted.unwrap();
            created.is_ok().then(|| name.clone())
        };
        let mut kept: Vec<_> =
            join_all(names.iter().map(race)).await.into_iter().flatten().collect();
        kept.sort();
        admin.unload_topic("t").await.unwrap();
        assert_eq!(Vec::from_iter(admin.stats("t").await.unwrap().subscriptions.into_keys()), kept);
        recreations += kept.len();
    }
    assert!(recreations > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_of_a_damaged_entry_is_reported_as_damage() {
    let cluster = nodes(1).start().await;
    let producer = cluster.client().await.producer("t").create().await.unwrap();
    producer.send(Message::new(vec![1; 1 << 20])).await.unwrap();
    let files = files_under(&cluster.data_dir(1).join("journal")).into_iter();
    let journals = files.filter(|path| path.extension().is_some_and(|it| it == "journal"));
    flip_a_bit(&journals.max_by_key(|it| used_size(it).unwrap()).unwrap(), |size| size / 2, 2);

    let request = v1::PeekMessageRequest { topic: "t".into(), position: 1, ..Default::default() };
    let outcome = AdminClient::new(cluster.channel(1)).peek_message(request).await;
    let error = Error::from(outcome.map(drop).unwrap_err());
    assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
}
