//! Decodes clients' protobuf messages within a limit on their fields. A limit on size is not
//! enough: two bytes on the wire can be a hundred times that in memory.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::{Error, ErrorKind, Result};

/// A field takes two steps to read, or three if it is text or bytes.
const MAX_STEPS: usize = 500_000;

pub fn decode<M: Message + Default>(input: impl Buf) -> Result<M> {
    let mut rationed = Rationed { input, steps_left: MAX_STEPS };
    match (M::decode(&mut rationed), rationed.steps_left) {
        (_, 0) => Err(Error::new(
            ErrorKind::MessageTooLarge,
            format!("it is over the limit of about {} fields", MAX_STEPS / 2),
        )),
        (decoded, _) => decoded.map_err(|error| Error::corrupt(error.to_string())),
    }
}

/// Once its steps are used up it yields bytes that start no valid field, which stops the decoder.
struct Rationed<B> {
    input: B,
    steps_left: usize,
}

impl<B: Buf> Buf for Rationed<B> {
    fn remaining(&self) -> usize {
        self.input.remaining()
    }

    fn chunk(&self) -> &[u8] {
        const INVALID: &[u8] = &[0xff; 16];
        match self.steps_left {
            0 => &INVALID[..INVALID.len().min(self.remaining())],
            _ => self.input.chunk(),
        }
    }

    fn advance(&mut self, count: usize) {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.input.advance(count);
    }

    fn copy_to_bytes(&mut self, count: usize) -> Bytes {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.input.copy_to_bytes(count)
    }
}

/// The codec of the generated servers.
pub struct ServerCodec<Response, Request>(PhantomData<(Response, Request)>);

impl<Response, Request> Default for ServerCodec<Response, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Response, Request> Codec for ServerCodec<Response, Request>
where
    Response: Message + Send + 'static,
    Request: Message + Default + Send + 'static,
{
    type Encode = Response;
    type Decode = Request;
    type Encoder = ProstEncoder<Response>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Response, Request>::default().encoder()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Response, Request: Message + Default> Decoder for ServerCodec<Response, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        decode(input)
            .map(Some)
            .map_err(|error| Error::invalid(format!("cannot read the request: {error}")).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::PublishRequest;

    #[test]
    fn a_flood_of_empty_fields_is_refused_by_name() {
        let one = PublishRequest { messages: vec![Default::default()], ..Default::default() }
            .encode_to_vec();
        let count =
            |count| decode(&one.repeat(count)[..]).map(|it: PublishRequest| it.messages.len());
        assert_eq!(count(200_000), Ok(200_000));
        assert!(count(4_000_000).unwrap_err().to_string().contains("limit of about 250000 fields"));
    }
}
