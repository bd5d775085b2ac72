//! Pulsar's clients with a password, and with tokens that they get from an issuer and renew.

use std::process::Stdio;

use geminga_cluster_tests::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::issuer::{AUDIENCE, CLIENT_SECRET, Issuer};
use super::passwords::{APP_PASSWORD, users};
use super::{locked, set_file, start_with_app};
use crate::clients::suite::{Language, point_at};

/// The program writes `renew TOPIC` once it produces there with a token. It is answered when it has
/// renewed that, with one of a new key.
async fn pass_sign_in(mut program: Command) {
    let mut cluster = locked(1);
    let issuer = Issuer::start(&cluster, None).await.trusted_by(&mut cluster);
    set_file(&mut cluster, "auth.basic_file", users());
    cluster.set("metrics.public=true");
    let root = start_with_app(&mut cluster).await;
    let key_file = cluster.dir().join("key.json");
    std::fs::write(&key_file, issuer.key_file(CLIENT_SECRET)).unwrap();

    point_at(&cluster, &mut program);
    program.env("APP_PASSWORD", APP_PASSWORD).env("no_proxy", "*");
    program.env("ISSUER_URL", &issuer.url).env("AUDIENCE", AUDIENCE).env("OAUTH2_FILE", key_file);
    program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit());
    let mut child = program.spawn().unwrap();
    let mut requests = BufReader::new(child.stdout.take().unwrap()).lines();
    let request = requests.next_line().await.unwrap().expect("the program has failed");
    let topic =
        request.strip_prefix("renew ").unwrap_or_else(|| panic!("{request:?} is no request"));

    let address = async || root.stats(topic).await.unwrap().publishers[0].address.clone();
    let renewals = async || cluster.metric(1, "geminga_token_renewals_total").await;
    let (first_address, first_renewals) = (address().await, renewals().await);
    let first_fetches = issuer.state.lock().key_fetches;
    issuer.rotate();
    eventually("a renewal with the new key", async || {
        let has_new_key = issuer.state.lock().key_fetches > first_fetches;
        (has_new_key && renewals().await > first_renewals).then_some(())
    })
    .await;
    assert_eq!(address().await, first_address, "the client had to reconnect");
    child.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    assert!(in_time("the program", child.wait()).await.unwrap().success());
    let refused = async || cluster.log(1).contains("password is wrong").then_some(());
    eventually("the wrong password to be logged", refused).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_java_client_signs_in_by_password_and_by_oauth2() {
    pass_sign_in(Language::Java.scenarios(&["sign-in"])).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_go_client_signs_in_by_password_and_by_oauth2() {
    pass_sign_in(Language::Go.scenarios(&["sign-in"])).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_python_client_signs_in_by_password_and_by_oauth2() {
    pass_sign_in(crate::python("sign_in.py")).await
}
