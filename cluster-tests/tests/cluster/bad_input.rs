//! Mistakes get a prompt error that names the cause.

use geminga_cluster_tests::*;

use crate::{assert_fails, nodes, run};

/// Runs `geminga serve` at a node's address, on a directory in the cluster's.
async fn serve(cluster: &Cluster, at: NodeId, dir: &str, args: &[&str]) -> std::process::Output {
    let mut command = cluster.command(&["serve", "--bind", &cluster.ip(at).to_string()]);
    run(command.arg("--data-dir").arg(cluster.dir().join(dir)).args(args), b"").await
}

#[tokio::test]
async fn a_port_in_use_or_a_locked_or_foreign_directory_stops_the_node() {
    let mut cluster = nodes(1).start().await;
    let in_use = format!("cannot listen on {}:6660 (listen.grpc_port)", cluster.ip(1));
    assert_fails(serve(&cluster, 1, "other", &[]).await, 1, &in_use);
    assert!(!cluster.dir().join("other").exists());
    assert_fails(serve(&cluster, 2, "data-1", &[]).await, 1, "locked by another geminga process");
    assert_fails(serve(&cluster, 2, ".", &[]).await, 2, "it is not Geminga's");

    cluster.kill(1);
    assert_fails(serve(&cluster, 1, "data-1", &["--node-id", "2"]).await, 2, "belongs to node 1");
}

#[tokio::test]
async fn a_directory_from_another_cluster_is_refused() {
    let (mut ours, mut theirs) = (nodes(3).start().await, nodes(3).start().await);
    ours.kill(2);
    theirs.kill_all();
    std::fs::rename(theirs.data_dir(2), ours.dir().join("theirs")).unwrap();
    assert_fails(
        serve(&ours, 2, "theirs", &["--peers", &ours.peers()]).await,
        2,
        ":6670 belongs to cluster",
    );
}

#[tokio::test]
async fn wrong_peers_are_named() {
    let cluster = nodes(1).start().await;
    let (one, two) = (cluster.ip(1), cluster.ip(2));
    for (peers, cause) in [
        ("1=host".to_owned(), "expected ID=HOST:PORT"),
        (format!("1={one}:6670,3={one}:1"), "give --node-id"),
        (format!("2={two}:6670,3={one}:6670"), "but node 1 answers there"),
        (format!("1={one}:6660,2={two}:6670"), "not a peer port"),
        (format!("1={one}:8080,2={two}:6670"), "not a peer port"),
    ] {
        assert_fails(serve(&cluster, 2, "fresh", &["--peers", &peers]).await, 2, cause);
    }
}

#[tokio::test]
async fn founders_must_agree_on_who_they_are() {
    let mut cluster = nodes(3).build();
    cluster.spawn(1);
    let peers = format!("1={}:6670,2={}:6670", cluster.ip(1), cluster.ip(2));
    // Whichever of the two sees it first says so.
    let refused = async {
        String::from_utf8(serve(&cluster, 2, "fresh", &["--peers", &peers]).await.stderr).unwrap()
    };
    let complaint = async || Some(cluster.log(1)).filter(|log| log.contains("error: "));
    let said = tokio::select! {
        said = refused => said,
        said = eventually("node 1 to stop", complaint) => said,
    };
    assert!(said.contains("every node needs the same list"), "{said}");
}

#[tokio::test]
async fn a_join_that_cannot_work_is_refused() {
    let cluster = nodes(1).start().await;
    let (peer, grpc) = (format!("{}:6670", cluster.ip(1)), cluster.url(1));
    for (args, cause) in [
        (&["--join", "host"][..], "expected HOST:PORT"),
        (&["--join", &format!("{}:6670", cluster.ip(2))], "which is this node"),
        (&["--join", &peer, "--peers", &cluster.peers()], "not both"),
        (&["--join", &grpc], "not a peer port"),
        (&["--join", &peer, "--node-id", "1"], "node 1 is running at"),
    ] {
        assert_fails(serve(&cluster, 2, "fresh", args).await, 2, cause);
    }
    assert_fails(
        run(&mut cluster.command(&["cluster", "remove", "1"]), b"").await,
        2,
        "is the last node",
    );
    assert_fails(
        run(&mut cluster.command(&["cluster", "remove", "7"]), b"").await,
        1,
        "there is no node 7",
    );
}

#[tokio::test]
async fn an_unknown_setting_is_refused_with_a_suggestion() {
    let cluster = nodes(1).build();
    let output = serve(&cluster, 1, "data", &["--set", "broker.max_mesage_size=1"]).await;
    assert_fails(output, 2, "did you mean broker.max_message_size?");
    let output = run(cluster.command(&["serve"]).env("GEMINGA_LOG_LEVL", "info"), b"").await;
    assert_fails(output, 2, "did you mean GEMINGA_LOG_LEVEL?");
}

#[tokio::test]
async fn client_commands_name_what_is_wrong() {
    let mut cluster = nodes(1).set("maxMessageSize=100").start().await;
    let big_file = cluster.dir().join("big");
    std::fs::File::create(&big_file).unwrap().set_len(2 << 30).unwrap();
    let lines = format!("{}\n{}\nafter\n", "a".repeat(100), "b".repeat(101));
    for (args, input, status, cause) in [
        (&["produce", "a/b"][..], "", 2, "invalid topic name \"a/b\""),
        (&["produce", "no/such/namespace"], "", 1, "namespace no/such does not exist"),
        (&["produce", "t-partition-0"], "", 1, "t-partition-0 does not exist"),
        (&["topics", "create", "t-partition-0"], "", 2, "kept for partitions"),
        (
            &["scalable-topics", "create", "s", "--segments", "0"],
            "",
            2,
            "1 to 1024 active segments",
        ),
        (
            &["produce", "t"],
            &lines,
            1,
            "line 2, after 1 receipted: the message is over the limit of 100 bytes (broker.max_message_size); --file",
        ),
        (
            &["produce", "t"],
            &"c".repeat(50_000),
            1,
            "line 1, after 0 receipted: the message is over the limit",
        ),
        (
            &["produce", "t", "--file", big_file.to_str().unwrap()],
            "",
            1,
            "over the limit of 2147483647",
        ),
        (&["produce", "t", "--file", "missing.txt"], "", 1, "missing.txt: No such file"),
        (&["produce", "t", "--url", "nowhere"], "", 2, "expected HOST:PORT"),
        (&["consume", "t", "--subscription", ""], "", 2, "subscription name is empty"),
        (&["topics", "create", "t"], "", 1, "already exists"),
        (&["topics", "unload", "missing"], "", 1, "does not exist"),
    ] {
        assert_fails(run(&mut cluster.command(args), input.as_bytes()).await, status, cause);
    }
    assert_eq!(drain(&cluster.client().await, "t", "s").await.len(), 1);

    cluster.kill(1);
    let cause = format!("cannot reach any node ({}: Connection refused", cluster.url(1));
    assert_fails(run(&mut cluster.command(&["produce", "t"]), b"x").await, 1, &cause);
    assert_fails(run(&mut cluster.command(&["cluster", "status"]), b"").await, 1, &cause);
}
