//! Accepts connections for every front end: it counts them, times their handshakes, and does TLS.

mod admission;
mod backlog;
mod certificates;
mod credentials;
mod failures;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod metered;
mod ports;
#[cfg(test)]
mod simulated;
mod stream;
mod tls;
mod version_1;
mod watched;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use geminga_proto::{Error, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsAcceptor;

pub use backlog::Reader as BacklogReader;
pub use certificates::Certificates;
pub use credentials::{Credentials, NODE_AGENT};
pub use failures::FailedHandshakes;
pub use metered::{Framing, metered};
pub use ports::{Ports, addresses_at, describe, own_grpc_address};
#[cfg(test)]
pub use simulated::accept_simulated;
pub use stream::{Accepted, Socket};
pub use tls::server_name;

use crate::audit::Source;
use crate::cluster::Forwarding;
use crate::quota::Account;
use admission::{Admission, Place};
use backlog::Backlog;
use tls::Tls;
use watched::Watched;

const BACKLOG: u32 = 1024;
/// After a failed accept, such as for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a connection over the limit is kept, to be told so.
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// Or the kernel would hold megabytes for each client that does not read, outside the budget.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 128 << 10;
const TLS_FIRST_BYTE: u8 = 0x16;

/// Who is at the other end.
#[derive(Clone)]
pub struct Remote {
    pub address: SocketAddr,
    /// The common name of its verified certificate.
    pub certified_role: Option<Arc<str>>,
    pub account: Account,
    /// For its relayed streams that a publish rate may hold up.
    pub own_relays: Arc<OnceLock<Forwarding>>,
    lacks_tls: bool,
    place: Place,
    backlog: Backlog,
    stall: watched::Limit,
    is_welcome: Arc<AtomicBool>,
}

impl Remote {
    fn new(address: SocketAddr, place: Place, admission: &Admission) -> Self {
        let account = admission.budget.open_account(address);
        Self {
            own_relays: Arc::default(),
            address,
            certified_role: None,
            backlog: Backlog::new(&account),
            account,
            stall: Arc::new(admission.stall.into()),
            lacks_tls: false,
            place,
            is_welcome: Arc::default(),
        }
    }

    pub fn of<B>(request: &hyper::Request<B>) -> &Self {
        request.extensions().get().expect("every connection has one")
    }

    pub fn source(&self, protocol: &'static str) -> Source {
        // An IPv4 client of an IPv6 socket is shown by its own address.
        let address = SocketAddr::new(self.address.ip().to_canonical(), self.address.port());
        Source { address, protocol }
    }

    /// For a connection that has left HTTP. What is read from it stays charged until it is taken.
    pub fn backlog_reader(&self) -> BacklogReader {
        self.backlog.reader()
    }

    /// For how long the other end may read nothing of what waits for it.
    pub fn allow_stalls_of(&self, limit: Duration) {
        *self.stall.lock() = limit;
    }

    /// An error is the answer to whatever it asks.
    pub fn check(&self) -> Result<()> {
        self.check_tls().and_then(|()| self.place.refusal().map_or(Ok(()), Err))
    }

    /// The same for a health check, which is answered even over the limit on connections.
    pub fn check_tls(&self) -> Result<()> {
        if self.lacks_tls {
            Err(Error::unauthenticated(
                "this port needs TLS (for the geminga command, --tls or --ca-file)",
            ))
        } else {
            Ok(())
        }
    }

    /// It has shown that it is a node, which clients must not keep out of a client port.
    pub fn count_as_node(&self) {
        self.place.count_as_node();
        self.account.mark_shared();
    }

    /// Lets it stay beyond the time for a handshake. Call it once it has shown credentials.
    pub fn welcome(&self) {
        self.is_welcome.store(true, Ordering::Relaxed);
    }
}

/// What a port speaks.
#[derive(Clone)]
struct Encryption {
    certificates: Option<Arc<Certificates>>,
    acceptor: PickAcceptor,
    allows_plaintext: bool,
}

type PickAcceptor = fn(&Tls) -> &TlsAcceptor;

/// Bound but not yet listening, so that until the node can answer, callers are refused at once
/// and try another.
pub struct Port {
    socket: TcpSocket,
    refusal: String,
    encryption: Encryption,
    admission: Admission,
}

impl Port {
    fn bind(
        ip: IpAddr,
        port: u16,
        setting: &str,
        encryption: Encryption,
        admission: Admission,
    ) -> anyhow::Result<Self> {
        let address = SocketAddr::new(ip, port);
        let refusal = format!("cannot listen on {address} ({setting})");
        let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).context(refusal.clone())?;
        Ok(Self { socket, refusal, encryption, admission })
    }

    /// It accepts until the receiver is dropped.
    pub fn listen(self) -> anyhow::Result<mpsc::Receiver<Accepted>> {
        let listener = self.socket.listen(BACKLOG).context(self.refusal)?;
        let (sender, accepted) = mpsc::channel(1);
        tokio::spawn(async move {
            tokio::select! {
                () = accept(listener, self.encryption, self.admission, &sender) => {}
                () = sender.closed() => {}
            }
        });
        Ok(accepted)
    }
}

async fn accept(
    listener: TcpListener,
    encryption: Encryption,
    admission: Admission,
    sender: &mpsc::Sender<Accepted>,
) {
    let failures = FailedHandshakes::default();
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let Some(place) = admission.admit() else { continue };
        let patience = if place.refusal().is_some() { REFUSAL_TIME } else { admission.handshake };
        let deadline = Instant::now() + patience;
        let remote = Remote::new(address, place, &admission);
        let (encryption, sender, failures) = (encryption.clone(), sender.clone(), failures.clone());
        tokio::spawn(async move {
            let handshake = shake_hands(socket, remote, encryption);
            match timeout_at(deadline, handshake).await {
                Ok(Ok((socket, remote))) => {
                    let accepted = Accepted::new(socket, remote, deadline, admission.is_guarded);
                    _ = sender.send(accepted).await;
                }
                Ok(Err(error)) => failures.report(address, error),
                Err(_) => {
                    tracing::debug!(%address, "no handshake in time (limits.handshake_seconds)")
                }
            }
        });
    }
}

async fn shake_hands(
    socket: TcpStream,
    mut remote: Remote,
    encryption: Encryption,
) -> io::Result<(Socket, Remote)> {
    let stall = remote.stall.clone();
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    let Some(certificates) = encryption.certificates else {
        return Ok((Box::new(Watched::new(socket, stall)), remote));
    };
    let mut first = [0];
    socket.peek(&mut first).await?;
    let socket = Watched::new(socket, stall);
    if first != [TLS_FIRST_BYTE] {
        remote.lacks_tls = !encryption.allows_plaintext;
        return Ok((Box::new(socket), remote));
    }
    let acceptor = (encryption.acceptor)(&certificates.current()).clone();
    let stream = Box::pin(acceptor.accept(socket)).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
    remote.certified_role = certificate.and_then(|it| tls::common_name(it));
    Ok((Box::new(stream), remote))
}
