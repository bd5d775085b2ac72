//! A tap on Pulsar's protocol.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use geminga_proto::entry::Entry;
use geminga_proto::pulsar::{Command, Frame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Trap;
use crate::Cluster;

pub struct PulsarTap {
    pub trap: Arc<Trap>,
    _listeners: JoinSet<()>,
}

impl PulsarTap {
    /// Listens where the nodes of a proxied cluster tell clients to dial.
    pub async fn start(cluster: &Cluster) -> Self {
        let (trap, mut listeners) = (Arc::<Trap>::default(), JoinSet::new());
        for node in cluster.nodes() {
            let listener = TcpListener::bind((cluster.advertised_ip(node), 6650)).await.unwrap();
            let (trap, to) = (trap.clone(), cluster.ip(node));
            listeners.spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    let trap = trap.clone();
                    tokio::spawn(async move {
                        relay(client, TcpStream::connect((to, 6650)).await?, &trap).await
                    });
                }
            });
        }
        Self { trap, _listeners: listeners }
    }
}

async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(Frame, Vec<u8>)> {
    let size = from.read_u32().await?;
    let mut bytes = [&size.to_be_bytes()[..], &vec![0; size as usize]].concat();
    from.read_exact(&mut bytes[4..]).await?;
    let frame =
        Frame::decode(&mut BytesMut::from(&bytes[..]), usize::MAX / 2).map_err(io::Error::other)?;
    Ok((frame.ok_or(io::ErrorKind::UnexpectedEof)?, bytes))
}

async fn relay(mut client: TcpStream, mut node: TcpStream, trap: &Trap) -> io::Result<()> {
    client.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_node, mut to_node) = node.split();
    let requests = async {
        loop {
            let (frame, bytes) = read_frame(&mut from_client).await?;
            if !matches!(frame.command, Command::Publish(_)) || trap.passes_send() {
                to_node.write_all(&bytes).await?;
            }
        }
    };
    let answers = async {
        loop {
            let (frame, bytes) = read_frame(&mut from_node).await?;
            if matches!(frame.command, Command::SendReceipt(_)) && !trap.passes_receipt().await {
                return Ok(());
            }
            to_client.write_all(&bytes).await?;
            if Entry::parse(frame.entry).is_ok() && !trap.survives_delivery().await {
                return Ok(());
            }
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = answers => ended,
    }
}
