//! Before a rival is refused an Exclusive subscription, its holder is asked whether it is alive.

use geminga_cluster_tests::secrets::set_file;
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Code, Command, Nothing};
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::ServerName;
use tokio::net::{TcpListener, TcpStream};

use crate::nodes;
use crate::pulsar5::{code_of, subscription};

const EXCLUSIVE: i32 = 0;

/// One node with both of Pulsar's ports, and its certificate.
async fn with_both_ports() -> (Cluster, String) {
    let mut cluster = nodes(1).set("tls.allow_plaintext=true").build();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(vec![cluster.ip(1).to_string()]).unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    set_file(&mut cluster, "tls.cert_file", &certificate);
    set_file(&mut cluster, "tls.key_file", key.serialize_pem());
    cluster.start_all().await;
    (cluster, certificate)
}

/// `Bare` has no TLS, so a task carries its bytes.
async fn connect_by_tls(cluster: &Cluster, certificate: &str) -> Bare {
    let name = ServerName::try_from(cluster.ip(1).to_string()).unwrap();
    let socket = TcpStream::connect((cluster.ip(1), 6651)).await.unwrap();
    let mut node = connector_trusting(certificate).connect(name, socket).await.unwrap();

    let listener = TcpListener::bind((cluster.ip(50), 0)).await.unwrap();
    let mut bare = Bare::over(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
    let (mut plain, _) = listener.accept().await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut plain, &mut node).await });
    let connect = pulsar::Connect { protocol_version: Some(20), ..Default::default() };
    let answer = bare.ask(Command::Connect(connect)).await;
    assert!(matches!(answer, Command::Connected(_)), "{answer:?}");
    bare
}

#[tokio::test]
async fn a_holder_is_pinged_for_a_rival_at_the_other_port() {
    let (cluster, certificate) = with_both_ports().await;
    let subscribe = || Command::Subscribe(subscription("t", EXCLUSIVE));
    let mut holder = Bare::connect(&cluster).await;
    assert_eq!(code_of(holder.ask(subscribe()).await), None);

    let mut rival = connect_by_tls(&cluster, &certificate).await;
    rival.send(subscribe()).await;
    tokio::select! {
        answer = rival.next() => panic!("the holder was not asked before {answer:?}"),
        asked = holder.next() => assert_eq!(asked, Some(Command::Ping(Nothing {}))),
    }
    holder.send(Command::Pong(Nothing {})).await;
    assert_eq!(code_of(rival.next().await.unwrap()), Some(Code::ConsumerBusy as i32));
}
