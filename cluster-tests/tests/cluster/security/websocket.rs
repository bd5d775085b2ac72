//! Who may open a WebSocket, and for how long.

use geminga_client::admin::Scope;
use geminga_cluster_tests::*;
use serde_json::json;

use super::{locked, start_with_app, token, token_for_seconds};
use crate::{python, succeeded};

#[tokio::test(flavor = "multi_thread")]
async fn any_page_may_bring_a_token_which_no_log_then_shows() {
    let mut cluster = locked(1);
    cluster.set("log.level=trace");
    let root = start_with_app(&mut cluster).await;
    let mut browser = python("websocket.py");
    succeeded(
        browser
            .args([format!("ws://{}:8080", cluster.ip(1)), token("app")])
            .output()
            .await
            .unwrap(),
    );
    let audited = format!("{:?}", root.audit(Default::default(), 100).await.unwrap());
    assert!(
        audited.contains("listen.websocket_origins") && audited.contains("from a page"),
        "{audited}"
    );
    for text in [audited, cluster.log(1)] {
        assert!(!text.contains(&token("app")) && !text.contains("made-up"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_ends_with_its_token_or_its_grant() {
    let mut cluster = locked(1);
    let root = start_with_app(&mut cluster).await;
    let open = async |role: &str, rest: &str, token: String| {
        let path = format!("{role}/persistent/public/default/{rest}?token={token}");
        WebSocket::open(cluster.ip(1), &path).await.unwrap()
    };
    let mut expiring = open("reader", "t", token_for_seconds("app", 3)).await;
    assert_eq!(expiring.next().await.unwrap_err().0, 4005);

    let mut producer = open("producer", "t", token("app")).await;
    let mut consumer = open("consumer", "other/s", token("app")).await;
    assert_eq!(producer.ask(WebSocket::message("")).await.unwrap()["result"], json!("ok"));
    root.revoke(Scope::Namespace("public/default"), "app").await.unwrap();
    for session in [&mut producer, &mut consumer] {
        let (code, reason) = session.next().await.unwrap_err();
        assert!(code == 4006 && reason.contains("may not"), "{code} {reason}");
    }
}
