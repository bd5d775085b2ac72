//! The TLS configuration in use. Every connection, in or out, takes what is current as it opens.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use geminga_proto::Result;
use geminga_proto::transport::{CONNECT_TIMEOUT, Connector};
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::codegen::{Service, StdError};

use super::tls::{Tls, server_name};
use crate::settings::Security;

type PickConnector = fn(&Tls) -> &TlsConnector;

pub struct Certificates(Mutex<Arc<Tls>>);

impl Certificates {
    /// `None` if the node has no certificate. Blocks.
    pub fn load(settings: &Security) -> Result<Option<Arc<Self>>> {
        Ok(Tls::load(settings)?.map(|tls| Arc::new(Self(Mutex::new(Arc::new(tls))))))
    }

    pub fn current(&self) -> Arc<Tls> {
        self.0.lock().clone()
    }

    /// Takes up the files that `settings` name, if they are good and then `rest` succeeds too.
    /// `hosts` are those under which others dial this node. Blocks.
    pub fn reload(
        &self,
        settings: &Security,
        hosts: &[String],
        rest: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(new) = Tls::load(settings)? else { return rest() };
        new.check_replaces(&self.current(), hosts)?;
        rest().map(|()| *self.0.lock() = Arc::new(new))
    }

    /// tonic's own TLS would keep a channel's first certificate for all its reconnections.
    pub(super) fn connector(self: Arc<Self>, pick: PickConnector) -> Connector {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let dial = Dial { certificates: self, pick, tcp };
        Arc::new(move |endpoint| {
            // As long again for the handshake.
            endpoint.connect_timeout(2 * CONNECT_TIMEOUT).connect_with_connector_lazy(dial.clone())
        })
    }
}

#[derive(Clone)]
struct Dial {
    certificates: Arc<Certificates>,
    pick: PickConnector,
    tcp: HttpConnector,
}

impl Service<Uri> for Dial {
    type Response = TokioIo<TlsStream<TcpStream>>;
    type Error = StdError;
    type Future = BoxFuture<'static, Result<Self::Response, StdError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        self.tcp.poll_ready(cx).map_err(StdError::from)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let tls = (self.pick)(&self.certificates.current()).clone();
        let name = server_name(uri.host().unwrap_or_default());
        let socket = self.tcp.call(uri);
        Box::pin(async move {
            let socket = socket.await?.into_inner();
            Ok(TokioIo::new(tls.connect(name?, socket).await?))
        })
    }
}
