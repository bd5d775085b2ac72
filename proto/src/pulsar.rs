//! Pulsar's binary protocol: its commands, and the frames that carry them.
//!
//! `u32 size of the rest | u32 command size | command | entry, after SEND and MESSAGE`

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

use crate::{Error, ErrorKind, Result, bounded};

tonic::include_proto!("pulsar");

/// Pulsar 5's commands for scalable topics.
pub mod scalable {
    tonic::include_proto!("pulsar.scalable");
}

pub use envelope::Command;

/// Among the properties of a Pulsar 5 client's producer or consumer of a regular topic.
pub const FOLLOWS_LAYOUT: (&str, &str) = ("__pulsar.v5.managed", "true");

/// Pulsar's error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Unknown = 0,
    Authentication = 3,
    Authorization = 4,
    ConsumerBusy = 5,
    ServiceNotReady = 6,
    BacklogHold = 7,
    BacklogException = 8,
    Checksum = 9,
    TopicNotFound = 11,
    SubscriptionNotFound = 12,
    ConsumerNotFound = 13,
    TopicTerminated = 15,
    ProducerBusy = 16,
    IncompatibleSchema = 18,
    ConsumerAssign = 19,
    InvalidTxnStatus = 21,
    NotAllowed = 22,
    TransactionConflict = 23,
    TransactionNotFound = 24,
    ProducerFenced = 25,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub command: Command,
    /// Empty unless the command carries an entry.
    pub entry: Bytes,
}

impl From<Command> for Frame {
    fn from(command: Command) -> Self {
        Self { command, entry: Bytes::new() }
    }
}

impl Frame {
    /// The size that the frame at the start of `input` declares.
    pub fn claimed_size(mut input: &[u8]) -> Option<usize> {
        input.try_get_u32().ok().map(|size| size as usize)
    }

    /// Takes one frame off the front of `input`, if all of it is there.
    pub fn decode(input: &mut BytesMut, max_bytes: usize) -> Result<Option<Self>> {
        let Some(size) = Self::claimed_size(input) else { return Ok(None) };
        if size > max_bytes {
            let message = format!("a frame of {size} bytes is over the limit of {max_bytes}");
            return Err(Error::new(ErrorKind::MessageTooLarge, message));
        }
        if input.len() < 4 + size {
            return Ok(None);
        }
        let mut rest = input.split_to(4 + size).freeze().split_off(4);
        let command_size =
            rest.try_get_u32().ok().map(|size| size as usize).filter(|&size| size <= rest.len());
        let command_size =
            command_size.ok_or_else(|| Error::corrupt("a frame is shorter than its command"))?;
        let envelope: Envelope = bounded::decode(rest.split_to(command_size))
            .map_err(|error| error.context("a command is malformed"))?;
        let command = envelope.command.ok_or_else(|| {
            Error::unsupported(format!("command {} is not supported", envelope.r#type))
        })?;
        Ok(Some(Self { command, entry: rest }))
    }

    pub fn encode(&self, out: &mut BytesMut) {
        let mut command = Vec::with_capacity(self.command.encoded_len());
        self.command.encode(&mut command);
        // The command's type is its field number, which its encoding starts with.
        let (r#type, _) =
            prost::encoding::decode_key(&mut &command[..]).expect("it was just encoded");
        let header = Envelope { r#type: r#type as i32, command: None };
        let command_size = header.encoded_len() + command.len();
        out.put_u32((4 + command_size + self.entry.len()) as u32);
        out.put_u32(command_size as u32);
        header.encode(out).expect("a BytesMut grows as needed");
        out.put_slice(&command);
        out.put_slice(&self.entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ping_has_pulsars_bytes() {
        let mut bytes = BytesMut::new();
        Frame::from(Command::Ping(Nothing {})).encode(&mut bytes);
        assert_eq!(bytes[..], [0, 0, 0, 9, 0, 0, 0, 5, 0x08, 18, 0x92, 0x01, 0]);
    }

    #[test]
    fn frames_arrive_a_byte_at_a_time() {
        let publish = Publish { producer_id: 1, sequence_id: 2, ..Default::default() };
        let frame = Frame { command: Command::Publish(publish), entry: "entry".into() };
        let (mut sent, mut input, mut decoded) = (BytesMut::new(), BytesMut::new(), Vec::new());
        frame.encode(&mut sent);
        for &byte in sent.iter().chain(&sent) {
            input.put_u8(byte);
            decoded.extend(Frame::decode(&mut input, 100).unwrap());
        }
        assert_eq!(decoded, [frame.clone(), frame]);
    }

    #[test]
    fn bad_frames_are_errors() {
        for (bytes, cause) in [
            (&[0, 0, 0, 101][..], "over the limit"),
            (&[0, 0, 0, 0], "shorter than its command"),
            (&[0, 0, 0, 4, 0, 0, 0, 1], "shorter than its command"),
            (&[0, 0, 0, 5, 0, 0, 0, 1, 0xff], "malformed"),
            (&[0, 0, 0, 6, 0, 0, 0, 2, 0x08, 99], "command 99 is not supported"),
        ] {
            let error = Frame::decode(&mut bytes.into(), 100).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
