//! Text gives the same result with a byte-order mark, or in UTF-16, as Windows' tools save it.

use geminga_cluster_tests::*;
use tokio::io::AsyncWriteExt;

use super::{SECRET, set_file, token};
use crate::{nodes, run, succeeded, take};

const ENCODINGS: [fn(&str) -> Vec<u8>; 3] = [
    |text| format!("\u{feff}{text}").into(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
];

/// The key and the payload of each message.
async fn produced(cluster: &Cluster, args: &[&str], input: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    succeeded(run(cluster.command(&["produce"]).args(args), input).await);
    let messages = drain(&cluster.client().await, args[0], "s").await;
    let pair = |it: geminga_client::Received| {
        (it.message.key.unwrap_or_default().to_vec(), it.message.payload.to_vec())
    };
    messages.into_iter().map(pair).collect()
}

#[tokio::test]
async fn produce_decodes_text_and_leaves_other_bytes_alone() {
    let cluster = nodes(1).start().await;
    for (n, encode) in ENCODINGS.iter().enumerate() {
        // U+010A has a line feed's byte in UTF-16.
        let input = encode("k:\u{10a}\r\nk:\u{1f600}\r\n");
        assert_eq!(
            produced(&cluster, &[&format!("keyed-{n}"), "--key-separator", ":"], &input).await,
            [("k".into(), "\u{10a}".into()), ("k".into(), "\u{1f600}".into())]
        );
    }
    let utf_16 = ENCODINGS[1]("ab");
    assert_eq!(produced(&cluster, &["plain"], &utf_16).await, [(vec![], "ab".into())]);
    let untouched = [(vec![], utf_16.clone())];
    assert_eq!(produced(&cluster, &["binary", "--binary"], &utf_16).await, untouched);
    assert_eq!(produced(&cluster, &["file", "--file", "/dev/stdin"], &utf_16).await, untouched);
    assert_eq!(
        produced(&cluster, &["latin", "--key-separator", ":"], b"\xef\xbb\xbf\xe9:\xff\0").await,
        [(b"\xe9".into(), b"\xff\0".into())]
    );
}

#[tokio::test]
async fn a_short_first_line_does_not_wait_for_the_next() {
    let cluster = nodes(1).start().await;
    let mut consumer = subscribe(&cluster.client().await, "t", "s").await;
    let mut produce = cluster.command(&["produce", "t"]);
    let mut produce = produce.stdin(std::process::Stdio::piped()).spawn().unwrap();
    produce.stdin.as_mut().unwrap().write_all(b"a\n").await.unwrap();
    assert_eq!(take(&mut consumer, 1).await[0].message.payload, "a");
}

#[tokio::test]
async fn settings_certificates_keys_tokens_and_bodies_are_decoded() {
    for encode in ENCODINGS {
        let mut cluster = nodes(1).set("auth.super_user_roles=root").build();
        let (authority, other) = (Authority::new("ours"), Authority::new("other"));
        let (certificate, key) = authority.issue("node", vec![cluster.ip(1).to_string()]);
        set_file(&mut cluster, "tls.cert_file", encode(&certificate));
        set_file(&mut cluster, "tls.key_file", encode(&key));
        set_file(&mut cluster, "auth.token_secret_file", SECRET);
        cluster.set("tls.allow_plaintext=true");
        cluster.start_all().await;

        let file = |name: &str, text: &str| {
            std::fs::write(cluster.dir().join(name), encode(text)).unwrap();
            cluster.dir().join(name)
        };
        let mut list = cluster.command(&["tenants", "list"]);
        list.arg("--token-file").arg(file("token", &format!("{}\r\n", token("root"))));
        // A mark must not hide the first of several.
        list.arg("--ca-file").arg(file("ca", &(authority.pem() + &other.pem())));
        succeeded(run(&mut list, b"").await);

        let mut serve = cluster.command(&["serve", "--config"]);
        let output = run(serve.arg(file("settings", "[log]\r\nlevel = 7\r\n")), b"").await;
        crate::assert_fails(output, 2, "log.level is \"7\"");

        let (root, path) = (token("root"), "/admin/v2/namespaces/public/default/deduplication");
        let posted = cluster.http_as(Some(&root), 1, "POST", path, "\u{feff}true").await;
        assert_eq!(posted, Some((204, String::new())));
    }
}
