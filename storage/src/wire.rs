//! Translates a bookie's requests and replies to and from what nodes send each other.

use geminga_proto::{Error, ErrorKind, Result};

use crate::bookie::{Op, Refusal, Reply, Request};
use crate::pb;
use crate::pb::replies::reply;
use crate::pb::writes::write::Kind;

impl From<Request> for pb::writes::Write {
    fn from(Request { ledger, op }: Request) -> Self {
        let can_wait = matches!(op, Op::Add { can_wait: true, .. });
        let (kind, first, entries) = match op {
            Op::Add { first, entries, .. } => (Kind::Add, first, entries),
            Op::Restore { first, entries } => (Kind::Restore, first, entries),
            Op::Fence => (Kind::Fence, 0, Vec::new()),
            Op::Delete | Op::Move { .. } => unreachable!("a bookie asks these only of itself"),
        };
        Self { kind: kind.into(), ledger, first, entries, can_wait }
    }
}

impl TryFrom<pb::writes::Write> for Request {
    type Error = Error;

    fn try_from(write: pb::writes::Write) -> Result<Self> {
        let kind = write.kind();
        let pb::writes::Write { ledger, first, entries, can_wait, .. } = write;
        let op = match kind {
            Kind::Add => Op::Add { first, entries, can_wait },
            Kind::Restore => Op::Restore { first, entries },
            Kind::Fence => Op::Fence,
            Kind::Unknown => {
                return Err(Error::new(ErrorKind::Unsupported, "unknown kind of write"));
            }
        };
        Ok(Self { ledger, op })
    }
}

impl From<Reply> for pb::replies::Reply {
    fn from(reply: Reply) -> Self {
        let refused = |refusal: reply::Refusal| reply::Reply::Refusal(refusal.into());
        let reply = match reply {
            Ok(length) => reply::Reply::Length(length),
            Err(Refusal::Fenced) => refused(reply::Refusal::Fenced),
            Err(Refusal::OutOfOrder) => refused(reply::Refusal::OutOfOrder),
            Err(Refusal::Deleted) => refused(reply::Refusal::Deleted),
            Err(Refusal::Unreachable) => refused(reply::Refusal::Unknown),
        };
        Self { reply: Some(reply) }
    }
}

impl From<pb::replies::Reply> for Reply {
    fn from(reply: pb::replies::Reply) -> Self {
        match reply.reply {
            Some(reply::Reply::Length(length)) => Ok(length),
            Some(reply::Reply::Refusal(refusal)) => Err(match refusal.try_into() {
                Ok(reply::Refusal::Fenced) => Refusal::Fenced,
                Ok(reply::Refusal::OutOfOrder) => Refusal::OutOfOrder,
                Ok(reply::Refusal::Deleted) => Refusal::Deleted,
                Ok(reply::Refusal::Unknown) | Err(_) => Refusal::Unreachable,
            }),
            None => Err(Refusal::Unreachable),
        }
    }
}
