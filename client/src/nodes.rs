//! The nodes that a client knows, and how it gets an answer from one of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_proto::transport::{Bearer, Channel, Dialer};
use geminga_proto::{Error, Result};
use parking_lot::Mutex;
use tonic::{Response, Status};

/// Beyond this, the node learned of longest ago is forgotten.
const MAX_LEARNED_NODES: usize = 256;

pub struct Nodes {
    /// The addresses given, then those learned. Channels connect, and reconnect, when used.
    known: Arc<Mutex<Vec<(String, tonic::transport::Channel)>>>,
    dialer: Dialer,
    given: usize,
    turn: AtomicUsize,
}

impl Nodes {
    /// Succeeds as soon as one of the addresses accepts a connection.
    pub async fn connect(urls: &str, dialer: Dialer) -> Result<Self> {
        let addresses = urls.split(',').map(str::trim);
        let endpoints: Vec<_> = addresses
            .map(|address| Ok((address.to_owned(), dialer.endpoint(address)?)))
            .collect::<Result<_>>()?;
        let mut attempts: FuturesUnordered<_> = (endpoints.iter().enumerate())
            .map(|(index, (_, endpoint))| async move { (index, endpoint.connect().await) })
            .collect();
        let mut causes = Vec::new();
        while let Some((index, outcome)) = attempts.next().await {
            match outcome {
                Ok(channel) => {
                    let mut known: Vec<_> = (endpoints.iter())
                        .map(|(address, endpoint)| (address.clone(), endpoint.connect_lazy()))
                        .collect();
                    known[index].1 = channel;
                    return Ok(Self {
                        given: known.len(),
                        known: Arc::new(known.into()),
                        dialer,
                        turn: index.into(),
                    });
                }
                Err(error) => {
                    causes.push(format!(
                        "{}: {}",
                        endpoints[index].0,
                        Error::from_transport(&error)
                    ));
                }
            }
        }
        Err(Error::unavailable(format!("cannot reach any node ({})", causes.join("; "))))
    }

    pub fn lazy(urls: &str, dialer: Dialer) -> Result<Self> {
        let dial = |address: &str| Ok((address.to_owned(), dialer.channel(address)?));
        let known = urls.split(',').map(dial).collect::<Result<Vec<_>>>()?;
        Ok(Self { given: known.len(), known: Arc::new(known.into()), dialer, turn: 0.into() })
    }

    /// The channel to `address`, which is a known node from now on.
    pub fn learn(&self, address: &str) -> Result<Channel> {
        let mut known = self.known.lock();
        if let Some((_, channel)) = known.iter().find(|(known, _)| known == address) {
            return Ok(self.dialer.bearer.on(channel.clone()));
        }
        let channel = self.dialer.channel(address)?;
        if known.len() >= self.given + MAX_LEARNED_NODES {
            known.remove(self.given);
        }
        known.push((address.to_owned(), channel.clone()));
        Ok(self.dialer.bearer.on(channel))
    }

    pub fn authorization(&self) -> Option<String> {
        self.dialer.bearer.header()
    }

    /// The same connections, for calls with other credentials.
    pub fn with_bearer(&self, bearer: Bearer) -> Self {
        let dialer = Dialer { bearer, ..self.dialer.clone() };
        Self { known: self.known.clone(), dialer, given: self.given, turn: 0.into() }
    }

    /// Tries the nodes in turn until one gives an answer or a final error. With `patience`, the
    /// next is also asked when one is slow, so only calls that may be repeated should set it.
    ///
    /// Each call starts at another node, so that one with a stale view cannot mislead for long.
    /// The answer comes with the channel of the node that gave it.
    pub async fn ask<T, F>(
        &self,
        patience: Option<Duration>,
        call: impl Fn(Channel) -> F,
    ) -> Result<(T, Channel)>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut nodes = self.known.lock().clone();
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % nodes.len();
        nodes.rotate_left(first);
        let mut unasked = nodes.into_iter();
        let mut calls = FuturesUnordered::new();
        let mut causes = Vec::new();
        loop {
            if let Some((address, channel)) = unasked.next() {
                let channel = self.dialer.bearer.on(channel);
                let answer = call(channel.clone());
                calls.push(async move {
                    (
                        address,
                        answer.await.map(|it| (it.into_inner(), channel)).map_err(Error::from),
                    )
                });
            }
            let next = match patience.filter(|_| unasked.len() > 0) {
                Some(patience) => tokio::time::timeout(patience, calls.next()).await,
                None => Ok(calls.next().await),
            };
            match next {
                Err(_slow) => {}
                Ok(Some((_, Ok(answer)))) => return Ok(answer),
                Ok(Some((address, Err(error)))) if error.is_retryable() => {
                    causes.push(format!("{address}: {error}"));
                }
                Ok(Some((_, Err(error)))) => return Err(error),
                Ok(None) => return Err(Error::unavailable(causes.join("; "))),
            }
        }
    }
}
