//! Schemas as admins manage them. What clients do with them is in `clients`.

use geminga_client::ErrorKind;
use geminga_client::admin::policies::SchemaCompatibility;
use geminga_client::admin::{Policies, Schema, Scope};

use crate::rest::run_script;
use crate::{assert_fails, nodes, publish, run, succeeded};

fn definition(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"Order","fields":[{fields}]}}"#)
}

fn record(fields: &str) -> Schema {
    Schema::new("AVRO", definition(fields))
}

const PRICE: &str = r#"{"name":"price","type":"int","default":0}"#;
const PRICE_AS_TEXT: &str = r#"{"name":"price","type":"string","default":""}"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_transitive_rule_holds_against_every_version_on_every_kind_of_topic() {
    let cluster = nodes(3).start().await;
    let admin = cluster.client().await.admin();
    admin.create_topic("plain").await.unwrap();
    admin.create_partitioned_topic("partitioned", 2).await.unwrap();
    admin.create_scalable_topic("scalable", 2).await.unwrap();
    for topic in ["plain", "partitioned", "scalable"] {
        assert_eq!(admin.upload_schema(topic, record(PRICE)).await, Ok(0));
        assert_eq!(admin.upload_schema(topic, record("")).await, Ok(1));
        assert_eq!(admin.check_schema(topic, record(PRICE_AS_TEXT)).await, Ok(None));

        let rule =
            Policies::default().with_schema_compatibility(SchemaCompatibility::FullTransitive);
        admin.set_policies(Scope::Topic(topic), rule).await.unwrap();
        let refusal = admin.upload_schema(topic, record(PRICE_AS_TEXT)).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::IncompatibleSchema);
        assert!(
            ["price", "version 0"].iter().all(|it| refusal.to_string().contains(it)),
            "{refusal}"
        );

        // Stored messages still carry the old numbers.
        admin.delete_schemas(topic).await.unwrap();
        assert_eq!(admin.list_schemas(topic).await, Ok(vec![]));
        assert_eq!(admin.upload_schema(topic, record(PRICE_AS_TEXT)).await, Ok(3));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_waits_for_its_topic_and_is_no_namesakes() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let (admin, namesake) = (client.admin(), "non-persistent://public/default/t");
    admin.upload_schema("t", record(PRICE)).await.unwrap();
    assert_eq!(admin.list_topics("public/default").await, Ok(vec![]));
    admin.create_topic(namesake).await.unwrap();
    assert_eq!(admin.upload_schema(namesake, Schema::new("STRING", "")).await, Ok(0));

    publish(&client, "t", 0..1, false).await;
    assert_eq!(admin.schema("t", None).await.unwrap().definition, definition(PRICE));
    run_script(&cluster, r#"GET schemas/public/default/t/schema -> 200 /type="AVRO""#).await;
    admin.delete_topic("t", true).await.unwrap();
    admin.delete_schemas("t").await.unwrap();
    run_script(&cluster, r#"GET schemas/public/default/t/schema -> 200 /type="STRING""#).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_an_older_node_would_misread_waits_for_the_feature_level() {
    let cluster = nodes(1).set("cluster.max_feature_level=1").start().await;
    let admin = cluster.client().await.admin();
    admin.create_topic("t").await.unwrap();
    assert_eq!(admin.upload_schema("t", record(PRICE)).await, Ok(0));
    let (none, topic) = (Policies::default(), Scope::Topic("t"));
    for outcome in [
        admin.delete_schemas("t").await,
        admin.upload_schema("absent", record(PRICE)).await.map(drop),
        admin.set_policies(topic, none.with_subscription_expiry(60)).await,
        admin
            .set_policies(
                topic,
                none.with_schema_compatibility(SchemaCompatibility::FullTransitive),
            )
            .await,
        admin.set_properties(topic, [("a".to_owned(), "b".to_owned())].into()).await,
    ] {
        assert!(outcome.unwrap_err().to_string().contains("feature level"));
    }
}

#[tokio::test]
async fn schemas_are_managed_from_the_command_line() {
    let cluster = nodes(1).start().await;
    let file = cluster.dir().join("order.avsc");
    let geminga =
        async |args: &str| run(&mut cluster.command(&Vec::from_iter(args.split(' '))), b"").await;
    let given = format!("t {}", file.display());
    // As Notepad saves it.
    std::fs::write(&file, format!("\u{feff}{}\r\n", definition(PRICE))).unwrap();
    succeeded(geminga(&format!("schemas upload {given}")).await);
    assert!(
        String::from_utf8(succeeded(geminga("schemas list t").await)).unwrap().contains("AVRO")
    );
    assert!(
        String::from_utf8(succeeded(geminga("schemas get t").await)).unwrap().contains("price")
    );

    std::fs::write(&file, definition(PRICE_AS_TEXT)).unwrap();
    assert_fails(geminga(&format!("schemas check {given}")).await, 1, "price");
    succeeded(geminga("schemas delete t").await);
    assert_fails(geminga("schemas get t").await, 1, "no such schema");
}
