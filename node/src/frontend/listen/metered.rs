//! Charges a gRPC or HTTP call's request and response to its connection.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;

use super::Remote;
use super::backlog::Reader;
use crate::quota::{Account, Charge};

/// A call's tasks and smallest buffers.
const CALL_BYTES: usize = 24 << 10;
/// A gRPC codec's buffer grows by doubling.
const BUFFER_FACTOR: usize = 2;
const PREFIX_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub enum Framing {
    /// The body is held whole.
    Http,
    /// Larger messages are refused unread.
    Grpc { max_message_bytes: usize },
}

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

pub async fn metered(framing: Framing, request: Request, next: Next) -> Response {
    let Remote { account, backlog, .. } = Remote::of(&request).clone();
    // Until the call ends, since a decoder keeps the largest buffer that it has needed.
    let requests = Arc::new(Mutex::new(account.charge_standing(CALL_BYTES)));
    let request = request.map(|body| {
        let reader = backlog.reader();
        let sizes = Sizes::new(framing);
        Body::new(Incoming { body, reader, sizes, charge: requests.clone() })
    });
    let response = next.run(request).await;
    response.map(|body| {
        Body::new(Outgoing { body, buffer: account.charge(0), account, _requests: requests })
    })
}

/// Follows a request's bytes, to learn the largest buffer that it needs.
struct Sizes {
    framing: Framing,
    largest: usize,
    /// What has come of the next message's prefix: a flag, and then its size.
    prefix: Vec<u8>,
    left_of_message: usize,
}

impl Sizes {
    fn new(framing: Framing) -> Self {
        Self { framing, largest: 0, prefix: Vec::new(), left_of_message: 0 }
    }

    fn follow(&mut self, mut bytes: &[u8]) {
        let Framing::Grpc { max_message_bytes } = self.framing else {
            self.largest += bytes.len();
            return;
        };
        self.largest = self.largest.max(bytes.len());
        loop {
            let skipped = self.left_of_message.min(bytes.len());
            self.left_of_message -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return };
            bytes = rest;
            self.prefix.push(byte);
            if let Ok([_, size @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                self.prefix.clear();
                self.left_of_message = u32::from_be_bytes(size) as usize;
                if self.left_of_message <= max_message_bytes {
                    self.largest = self.largest.max(self.left_of_message);
                }
            }
        }
    }
}

struct Incoming {
    body: Body,
    reader: Reader,
    sizes: Sizes,
    charge: Arc<Mutex<Charge>>,
}

impl hyper::body::Body for Incoming {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { body, reader, sizes, charge } = self.get_mut();
        let frame = ready!(reader.poll(cx, |cx| Pin::new(body).poll_frame(cx)));
        if let Some(bytes) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            reader.on_taken(bytes.len());
            sizes.follow(bytes);
            charge.lock().set(CALL_BYTES + BUFFER_FACTOR * sizes.largest);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

struct Outgoing {
    body: Body,
    account: Account,
    /// An encoder, too, keeps its largest buffer.
    buffer: Charge,
    _requests: Arc<Mutex<Charge>>,
}

/// Charged until the socket has taken it.
struct Unsent {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { body, account, buffer, .. } = self.get_mut();
        Pin::new(body).poll_frame(cx).map_ok(|frame| {
            frame.map_data(|bytes| {
                buffer.raise_to(BUFFER_FACTOR * bytes.len());
                Bytes::from_owner(Unsent { _charge: account.charge(bytes.len()), bytes })
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_message_is_found_however_the_bytes_arrive() {
        let message =
            |size: u32| [&[0], &size.to_be_bytes()[..], &vec![0xff; size as usize]].concat();
        let stream = [0, 300, 2000, 7, 400, 0].map(message).concat();
        for piece in 1..20 {
            let mut sizes = Sizes::new(Framing::Grpc { max_message_bytes: 1000 });
            stream.chunks(piece).for_each(|bytes| sizes.follow(bytes));
            assert_eq!(sizes.largest, 400);
        }
    }
}
