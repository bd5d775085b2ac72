//! A loopback TCP proxy in front of a test's own nodes, which can hold back what they answer.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Default)]
pub struct Proxy {
    withholding: watch::Sender<bool>,
    listeners: JoinSet<()>,
}

impl Proxy {
    pub(crate) fn forward(&mut self, from: &str, to: String) {
        let listener = std::net::TcpListener::bind(from).unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let withholding = self.withholding.subscribe();
        self.listeners.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, to.clone(), withholding.clone()));
            }
        });
    }

    /// While on, requests still reach the nodes but nothing comes back. What is being held when a
    /// connection breaks is lost.
    pub fn withhold_answers(&self, on: bool) {
        self.withholding.send_replace(on);
    }
}

async fn relay(
    mut client: TcpStream,
    to: String,
    mut withholding: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let mut node = TcpStream::connect(to).await?;
    client.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_node, mut to_node) = node.split();
    let answers = async {
        let mut held = Vec::new();
        loop {
            tokio::select! {
                biased;
                read = from_node.read_buf(&mut held) => if read? == 0 { return Ok(()) },
                _ = withholding.changed() => {}
            }
            if !*withholding.borrow_and_update() {
                to_client.write_all(&held).await?;
                held.clear();
            }
        }
    };
    tokio::select! {
        ended = answers => ended,
        ended = tokio::io::copy(&mut from_client, &mut to_node) => ended.map(drop),
    }
}
