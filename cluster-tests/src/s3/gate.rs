//! A loopback proxy in front of a test's own S3 server, which makes that seem to fail.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weather {
    #[default]
    Fine,
    /// Connections are closed.
    Down,
    /// Nothing passes until the weather changes.
    Hung,
    /// The same, for the requests whose first lines have both texts.
    Stalled(&'static str, &'static str),
    /// Answers are late, and some are lost or cut.
    Lossy,
}

pub struct Gate {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    weather: watch::Sender<Weather>,
    /// How many requests have been held in this weather.
    held: watch::Sender<usize>,
}

impl Gate {
    pub(super) async fn open(ip: Ipv4Addr, server: String) -> Self {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<Shared>::default());
        let gate = shared.clone();
        let accept = async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server.clone(), gate.clone()));
            }
        };
        Self { address, shared, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    pub fn set(&self, weather: Weather) {
        self.shared.held.send_replace(0);
        self.shared.weather.send_replace(weather);
    }

    pub async fn until_it_holds_a_request(&self) {
        let mut held = self.shared.held.subscribe();
        crate::in_time("a request to be held", held.wait_for(|&count| count > 0)).await.unwrap();
    }
}

async fn relay(mut client: TcpStream, server: String, gate: Arc<Shared>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let requests = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let size @ 1.. = from_client.read(&mut buffer).await? {
            let line = buffer[..size.min(300)].split(|&it| it == b'\r').next().unwrap_or_default();
            let line = String::from_utf8_lossy(line);
            let holds = |weather: &Weather| match *weather {
                Weather::Stalled(first, second) => line.contains(first) && line.contains(second),
                weather => weather == Weather::Hung,
            };
            if holds(&gate.weather.borrow()) {
                gate.held.send_modify(|count| *count += 1);
            }
            if *gate.weather.subscribe().wait_for(|it| !holds(it)).await.unwrap() == Weather::Down {
                break;
            }
            to_server.write_all(&buffer[..size]).await?;
        }
        Ok(())
    };
    let answers = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let size @ 1.. = from_server.read(&mut buffer).await? {
            if *gate.weather.borrow() == Weather::Lossy {
                tokio::time::sleep(Duration::from_millis(rand::random_range(0..100))).await;
                if rand::random_bool(0.3) {
                    return to_client.write_all(&buffer[..rand::random_range(0..size)]).await;
                }
            }
            to_client.write_all(&buffer[..size]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = answers => ended,
    }
}
