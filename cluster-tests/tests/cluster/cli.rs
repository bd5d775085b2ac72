//! The client commands, as a user runs them.

use std::process::Stdio;

use geminga_cluster_tests::*;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::{assert_fails, nodes, run, succeeded};

async fn geminga(cluster: &Cluster, args: &str, input: &[u8]) -> Vec<u8> {
    succeeded(run(&mut cluster.command(&args.split(' ').collect::<Vec<_>>()), input).await)
}

fn objects(output: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(output).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn every_line_is_a_message_whatever_its_bytes() {
    let cluster = nodes(1).start().await;
    let input =
        b"\xef\xbb\xbfunix\nwindows\r\n\n\r\n\xff\xfe\0latin \xe9\nlone\rreturn\nno newline";
    for codec in ["none", "lz4", "zlib", "zstd", "snappy"] {
        geminga(&cluster, &format!("produce {codec} --compression {codec}"), input).await;
        let consume = format!("consume {codec} --subscription s --from earliest --count 7");
        assert_eq!(geminga(&cluster, &consume, b"").await, [&input[..], b"\n"].concat());
    }
    let messages = geminga(
        &cluster,
        "consume none --subscription j --from earliest --timeout 1 --format json",
        b"",
    )
    .await;
    let payloads: Vec<_> = objects(&messages).iter().map(|it| it["payload"].clone()).collect();
    assert_eq!(
        json!(payloads),
        json!(["\u{feff}unix", "windows", "", "", null, "lone\rreturn", "no newline"])
    );
    assert_eq!(objects(&messages)[4]["payload_base64"], "//4AbGF0aW4g6Q==");
}

#[tokio::test]
async fn keys_and_whole_files_go_through() {
    let cluster = nodes(1).start().await;
    geminga(&cluster, "produce keyed --key-separator ::", b"a::1::2\nno key\n::3\n").await;
    geminga(&cluster, "produce keyed --key k", b"4\n").await;
    let output = geminga(
        &cluster,
        "consume keyed --subscription s --from earliest --count 4 --format json",
        b"",
    )
    .await;
    let pairs: Vec<_> =
        objects(&output).iter().map(|it| json!([it["key"], it["payload"]])).collect();
    assert_eq!(json!(pairs), json!([["a", "1::2"], [null, "no key"], ["", "3"], ["k", "4"]]));

    let path = cluster.dir().join("file");
    let bytes = Vec::from_iter((0..5 << 20).map(|n: u32| (n % 251) as u8));
    std::fs::write(&path, &bytes).unwrap();
    geminga(&cluster, &format!("produce files --file {}", path.display()), b"").await;
    let copy = geminga(
        &cluster,
        "consume files --subscription s --from earliest --count 1 --format raw",
        b"",
    )
    .await;
    assert!(copy == bytes);
}

#[tokio::test]
async fn consume_acks_exactly_what_it_has_written() {
    let cluster = nodes(1).start().await;
    geminga(&cluster, "produce t", b"0\n1\n2\n3\n4\n").await;
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let mut command =
        cluster.command(&["consume", "t", "--subscription", "s", "--from", "earliest"]);
    assert_fails(run(command.stdout(full), b"").await, 1, "cannot write to standard output");

    assert_eq!(geminga(&cluster, "consume t --subscription s --count 2", b"").await, b"0\n1\n");
    assert_eq!(
        geminga(&cluster, "consume t --subscription s --timeout 1", b"").await,
        b"2\n3\n4\n"
    );
    assert_eq!(geminga(&cluster, "consume t --subscription s --timeout 0.2", b"").await, b"");
    assert_eq!(geminga(&cluster, "consume t --subscription late --timeout 0.2", b"").await, b"");
}

#[tokio::test]
async fn produce_and_consume_fail_when_the_cluster_goes_away() {
    let mut cluster = nodes(1).start().await;
    let mut produce = cluster.command(&["produce", "t"]).stdin(Stdio::piped()).spawn().unwrap();
    let consume = ["consume", "t", "--subscription", "s", "--from", "earliest", "--timeout", "5"];
    let consume = cluster.command(&consume).spawn().unwrap();
    let mut stdin = produce.stdin.take().unwrap();
    stdin.write_all(b"stored\n").await.unwrap();
    eventually("the first line", async || {
        (cluster.metric(1, "geminga_messages_out_total").await == 1.0).then_some(())
    })
    .await;

    cluster.kill(1);
    stdin.write_all(b"lost\n").await.unwrap();
    assert_fails(consume.wait_with_output().await.unwrap(), 1, "Connection refused");
    assert_fails(
        in_time("produce", produce.wait_with_output()).await.unwrap(),
        1,
        "no receipt within 30s",
    );
}

#[tokio::test]
async fn admin_commands_show_the_cluster_and_its_topics() {
    let cluster = nodes(3).start().await;
    let status = objects(&geminga(&cluster, "cluster status --format json", b"").await).remove(0);
    assert_eq!(status["leader"], cluster.leader().await);
    assert_eq!(status["nodes"][2]["grpcAddress"], cluster.url(3));
    let table = String::from_utf8(geminga(&cluster, "cluster status", b"").await).unwrap();
    assert_eq!(
        (table.matches(" live ").count(), table.matches(" leader ").count()),
        (3, 1),
        "{table}"
    );

    geminga(&cluster, "topics create b --partitions 2", b"").await;
    geminga(&cluster, "produce a", b"x").await;
    geminga(&cluster, "topics set-policies a --retention-seconds 60", b"").await;
    let listed = objects(&geminga(&cluster, "topics list --format json", b"").await);
    let shown = listed[0]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["partitions"], it["loaded"]]));
    assert_eq!(
        Vec::from_iter(shown),
        [
            json!(["persistent://public/default/a", 0, true]),
            json!(["persistent://public/default/b", 2, false])
        ]
    );
    let elsewhere = cluster.url(cluster.others(cluster.owner("a").await)[0]);
    geminga(&cluster, &format!("topics unload a --url {elsewhere}"), b"").await;
    let topic = objects(&geminga(&cluster, "topics describe a --format json", b"").await).remove(0);
    assert_eq!(
        json!([topic["policies"]["retention"]["seconds"], topic["segments"][0]["owner"]]),
        json!([60, null])
    );
    assert_eq!(topic["segments"][0]["ledgers"][0]["entries"], 1);
}

#[tokio::test]
async fn perf_counts_what_is_stored_and_its_payloads_do_not_compress() {
    let cluster = nodes(1).start().await;
    let produce =
        "perf produce t --size 1000 --seconds 0.5 --in-flight 200 --compression zstd --format json";
    let report = objects(&geminga(&cluster, produce, b"").await).remove(0);
    let number = |name: &str| report[name].as_f64().unwrap();
    assert_eq!(number("messages"), cluster.metric(1, "geminga_messages_in_total").await);
    assert!(cluster.metric(1, "geminga_bytes_in_total").await >= number("messages") * 1000.0);
    assert!((number("messages_per_second") * number("seconds") - number("messages")).abs() < 1.0);
    assert!((number("mib_per_second") * 1048.576 - number("messages_per_second")).abs() < 1.0);
    assert!(report["latency_ms"]["p50"].as_f64() <= report["latency_ms"]["p99"].as_f64());

    let consume =
        format!("perf consume t --count {} --seconds 50 --format json", report["messages"]);
    assert_eq!(objects(&geminga(&cluster, &consume, b"").await)[0]["messages"], report["messages"]);
    assert_eq!(drain(&cluster.client().await, "t", "perf").await, []);
}

#[tokio::test]
async fn tenants_namespaces_topics_and_subscriptions_are_managed_from_the_command_line() {
    let cluster = nodes(1).start().await;
    for (command, expected) in [
        ("tenants create a", ""),
        ("namespaces create a/b", ""),
        ("namespaces list a", "a/b"),
        ("namespaces set-policies a/b --ttl-seconds 900 --schema-compatibility forward", ""),
        ("namespaces clear-policies a/b schema-compatibility", ""),
        ("namespaces policies a/b", "900 seconds"),
        ("produce a/b/t --key k", ""),
        ("subscriptions create a/b/t s --from 2001-01-01T00:00:00Z", ""),
        ("subscriptions skip a/b/t s 1", ""),
        ("subscriptions peek a/b/t s", "two"),
        ("subscriptions list a/b/t --format json", "\"msgBacklog\": 1"),
        ("subscriptions seek a/b/t s earliest", ""),
        ("topics compact a/b/t", ""),
        ("topics terminate a/b/t", ""),
        ("consume a/b/t --subscription s --type key-shared", "one\ntwo\n"),
        ("topics stats a/b/t --format json", "\"msgBacklog\": 0"),
        ("subscriptions delete a/b/t s", ""),
        ("topics delete a/b/t", ""),
        ("namespaces delete a/b", ""),
        ("tenants delete a", ""),
        ("tenants list --format json", "[\n  \"public\"\n]"),
    ] {
        let output = String::from_utf8(geminga(&cluster, command, b"one\ntwo\n").await).unwrap();
        assert!(output.contains(expected), "{command}: {output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_packaged_settings_file_has_the_defaults_and_completions_know_the_commands() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/settings-file");
    let commented = succeeded(tokio::process::Command::new(script).output().await.unwrap());
    let commented = String::from_utf8(commented).unwrap();
    let lines = commented.lines().map(|line| match line.strip_prefix('#') {
        Some(setting) if !setting.starts_with(' ') && !setting.ends_with(r#""""#) => setting,
        _ => line,
    });
    // Settings are judged in order, and this key comes last.
    let text = Vec::from_iter(lines.chain(["zzz = 1"])).join("\n");
    assert!(text.contains("\nlisten.grpc_port = 6660\n"), "{text}");
    let cluster = nodes(1).build();
    let path = cluster.dir().join("geminga.toml");
    std::fs::write(&path, text).unwrap();
    let output =
        run(&mut cluster.command(&["serve", "--config", path.to_str().unwrap()]), b"").await;
    assert_fails(output, 2, r#"unknown setting "zzz""#);

    let completions = succeeded(run(&mut cluster.command(&["completions", "bash"]), b"").await);
    assert!(String::from_utf8_lossy(&completions).contains("migrate-to-scalable"));
}
