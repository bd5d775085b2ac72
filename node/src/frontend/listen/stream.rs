//! A connection, which holds its place among those allowed for as long as it lasts.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::transport::server::Connected;

use super::Remote;

/// HTTP/2's preface. Where no credentials are needed, a client that has sent it is welcome.
const PREFACE_BYTES: usize = 24;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// With or without TLS.
pub type Socket = Box<dyn Duplex>;

pub struct Accepted {
    socket: Socket,
    pub remote: Remote,
    /// Unless it is welcome by then.
    deadline: Option<Pin<Box<Sleep>>>,
    /// How much of the preface is still to come, if that is enough.
    unread_preface: Option<usize>,
    has_backlog: bool,
}

impl Accepted {
    pub(super) fn new(socket: Socket, remote: Remote, deadline: Instant, is_guarded: bool) -> Self {
        let unread_preface = (!is_guarded && remote.check().is_ok()).then_some(PREFACE_BYTES);
        Self {
            socket,
            remote,
            deadline: Some(Box::pin(sleep_until(deadline))),
            unread_preface,
            has_backlog: false,
        }
    }

    /// For a connection whose calls are [`metered`](super::metered()).
    pub fn with_backlog(mut self) -> Self {
        self.has_backlog = true;
        self
    }

    fn check_standing(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if let Poll::Ready(error) = self.remote.account.poll_shed(cx) {
            return Err(io::Error::other(error));
        }
        self.deadline.take_if(|_| self.remote.is_welcome.load(Ordering::Relaxed));
        match self.deadline.as_mut().map(|deadline| deadline.poll_unpin(cx)) {
            Some(Poll::Ready(())) => Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "no handshake in time (limits.handshake_seconds)",
            )),
            _ => Ok(()),
        }
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        self.remote.place.vacate();
    }
}

impl Connected for Accepted {
    type ConnectInfo = Remote;

    fn connect_info(&self) -> Remote {
        self.remote.clone()
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_standing(cx)?;
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buf))?;
        let read = buf.filled().len() - before;
        if self.has_backlog {
            self.remote.backlog.on_read(read);
        }
        if let Some(unread) = self.unread_preface {
            self.unread_preface = unread.checked_sub(read).filter(|&it| it > 0);
            if self.unread_preface.is_none() {
                self.remote.welcome();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_standing(cx)?;
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_standing(cx)?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
