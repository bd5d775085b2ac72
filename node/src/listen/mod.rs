//! Accepts connections for every front end: it counts them, times their handshakes, and does TLS.

mod backlog;
mod metered;
mod ports;
mod stream;
mod tls;
mod version_1;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use geminga_proto::Error;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsAcceptor;

pub use metered::{Framing, metered};
pub use ports::{Credentials, NODE_AGENT, Ports, describe, own_grpc_address};
pub use stream::{Accepted, Socket};

use crate::memory::{Account, Budget};
use backlog::Backlog;

const BACKLOG: u32 = 1024;
/// After a failed accept, such as for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Connections over the limit that are kept for a moment, to be told so. Further ones are closed.
const REFUSALS_AT_ONCE: usize = 64;
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// File descriptors that are left to the stores, the peers and the node's own connections.
const RESERVED_FILES: usize = 512;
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
    /// If set, this is the answer to whatever it asks.
    pub refusal: Option<Error>,
    pub account: Account,
    backlog: Backlog,
    is_welcome: Arc<AtomicBool>,
}

impl Remote {
    pub fn of<B>(request: &hyper::Request<B>) -> &Self {
        request.extensions().get().expect("every connection has one")
    }

    /// Lets it stay beyond the time for a handshake. Call it once it has shown credentials.
    pub fn welcome(&self) {
        self.is_welcome.store(true, Ordering::Relaxed);
    }
}

/// The limits that some listeners share.
#[derive(Clone)]
struct Admission {
    limit: usize,
    /// Names the limit in refusals.
    name: &'static str,
    slots: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
    handshake: Duration,
    /// Credentials are needed here.
    is_guarded: bool,
    budget: Arc<Budget>,
}

impl Admission {
    fn new(
        limit: usize,
        name: &'static str,
        handshake: Duration,
        is_guarded: bool,
        budget: Arc<Budget>,
    ) -> Self {
        let (slots, refusals) =
            (Arc::new(Semaphore::new(limit)), Arc::new(Semaphore::new(REFUSALS_AT_ONCE)));
        Self { limit, name, slots, refusals, handshake, is_guarded, budget }
    }

    fn admit(&self) -> Option<(OwnedSemaphorePermit, Option<Error>)> {
        if let Ok(slot) = self.slots.clone().try_acquire_owned() {
            return Some((slot, None));
        }
        metrics::counter!("geminga_connections_refused_total").increment(1);
        let message =
            format!("the node has its limit of {} connections ({})", self.limit, self.name);
        Some((self.refusals.clone().try_acquire_owned().ok()?, Some(Error::unavailable(message))))
    }
}

/// Raises the limit on open files as far as it goes, and returns it.
fn open_files() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return usize::MAX };
    let files = if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft };
    files.try_into().unwrap_or(usize::MAX)
}

/// As many of `wanted` as there are files for.
fn affordable_connections(wanted: usize) -> usize {
    let files = open_files();
    // One that is relayed takes two.
    let affordable = wanted.min((files - RESERVED_FILES.min(files / 2)) / 2);
    if affordable < wanted {
        tracing::warn!("a limit of {files} open files allows only {affordable} connections");
    }
    affordable
}

/// What a port speaks.
#[derive(Clone)]
struct Encryption {
    tls: Option<TlsAcceptor>,
    allows_plaintext: bool,
}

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
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let Some((slot, refusal)) = admission.admit() else { continue };
        let deadline =
            Instant::now() + if refusal.is_some() { REFUSAL_TIME } else { admission.handshake };
        let account = admission.budget.open_account(address);
        let (backlog, is_welcome) = (Backlog::new(&account), Arc::default());
        let remote =
            Remote { address, certified_role: None, refusal, account, backlog, is_welcome };
        let (encryption, sender) = (encryption.clone(), sender.clone());
        tokio::spawn(async move {
            match timeout_at(deadline, shake_hands(socket, remote, encryption)).await {
                Ok(Ok((socket, remote))) => {
                    _ = sender
                        .send(Accepted::new(socket, remote, deadline, admission.is_guarded, slot))
                        .await
                }
                Ok(Err(error)) => tracing::info!(%address, %error, "a handshake failed"),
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
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    let Some(tls) = encryption.tls else { return Ok((Box::new(socket), remote)) };
    let mut first = [0];
    socket.peek(&mut first).await?;
    if first != [TLS_FIRST_BYTE] {
        if !encryption.allows_plaintext {
            remote.refusal = Some(Error::unauthenticated("this port needs TLS"));
        }
        return Ok((Box::new(socket), remote));
    }
    let stream = Box::pin(tls.accept(socket)).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
    remote.certified_role = certificate.and_then(|it| tls::common_name(it));
    Ok((Box::new(stream), remote))
}
