//! Storing copies. A request is taken only if it starts at its stream's mark, and any refusal ends its
//! sender's hold on the stream. So the mark never passes a message that was not stored.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::v1::Mark;
use geminga_proto::{Error, Result};

use super::{Holder, MAX_STREAMS, Stream};
use crate::model::Extent;
use crate::model::links::{IMPORTED, importing, reach};
use crate::model::records::{Envelope, Origin};
use crate::segment::context::Context;
use crate::segment::data_log::Seal;
use crate::segment::effect::Entries;
use crate::segment::lifecycle::{being_sealed, terminated};
use crate::segment::pending::AfterData;
use crate::segment::producers::Producers;
use crate::segment::subscriptions::Subscriptions;
use crate::segment::{Answer, ClientId, Effect, Ticket};

#[derive(Debug)]
pub enum CopyRequest {
    /// Takes the stream from any earlier holder. Answered with its mark.
    Open {
        stream: u64,
        cluster: String,
        holder: Holder,
    },
    /// Answered with how many broken chunks of an import were passed over.
    Store(Store),
    Close {
        stream: u64,
        holder: ClientId,
    },
}

pub struct Store {
    pub stream: u64,
    pub holder: ClientId,
    /// The mark that these copies follow.
    pub after: u64,
    pub copies: Vec<(Mark, Entry)>,
    /// How many of the stream's messages, in all, were removed before they could be copied.
    pub dropped: u64,
}

/// A request that awaits its quorum.
pub struct Copied {
    ticket: Ticket,
    outcome: Result<u64>,
    stream: u64,
    /// These two are with its entries included.
    mark: Option<Mark>,
    extent: Extent,
    publish_time: Option<u64>,
    since: Duration,
}

pub fn take(
    cx: &mut Context,
    producers: &Producers,
    subscriptions: &Subscriptions,
    ticket: Ticket,
    request: CopyRequest,
) {
    match request {
        CopyRequest::Open { stream, cluster, holder } => match open(cx, stream, cluster, holder) {
            Ok(mark) => cx.after_data(AfterData::Answer(ticket, Box::new(Answer::Mark(mark)))),
            Err(error) => cx.reply(ticket, Err(error)),
        },
        CopyRequest::Store(request) => {
            // If a link is furthest behind, two clusters could each refuse the other's copies for good.
            let quota_applies =
                request.stream != IMPORTED && !subscriptions.is_a_link_furthest_behind();
            store(cx, ticket, &request, producers.quota_refusal().filter(|_| quota_applies));
        }
        CopyRequest::Close { stream, holder } => {
            release(cx, stream, holder);
            cx.reply(ticket, Ok(Answer::Done));
        }
    }
}

fn check_topic(cx: &Context, stream: u64) -> Result<()> {
    cx.require_storage()?;
    match (cx.data.seal, cx.topic.is_importing, stream == IMPORTED) {
        (Seal::Open, true, false) => Err(importing()),
        (Seal::Open, false, true) => Err(Error::invalid("the import has ended")),
        (Seal::Open, ..) => Ok(()),
        _ if cx.topic.lineage.has_successors => Err(being_sealed()),
        _ => Err(terminated()),
    }
}

fn open(cx: &mut Context, id: u64, cluster: String, holder: Holder) -> Result<Mark> {
    check_topic(cx, id)?;
    let streams = &mut cx.data.copies.streams;
    if streams.values().filter(|it| it.holder.is_some()).count() >= MAX_STREAMS {
        return Err(Error::limit(format!("the topic is being sent {MAX_STREAMS} streams already")));
    }
    let stream = streams.entry(id).or_default();
    (stream.cluster, stream.holder) = (cluster, Some(holder));
    Ok(stream.appended)
}

fn held(cx: &mut Context, stream: u64, holder: ClientId) -> Result<&mut Stream> {
    let stream = cx.data.copies.streams.get_mut(&stream);
    stream
        .filter(|it| it.holder.as_ref().is_some_and(|it| it.id == holder))
        .ok_or_else(|| Error::unavailable("the stream has to be opened again"))
}

fn release(cx: &mut Context, stream: u64, holder: ClientId) {
    if let Ok(stream) = held(cx, stream, holder) {
        stream.holder = None;
    }
}

fn store(cx: &mut Context, ticket: Ticket, request: &Store, refusal: Option<&Error>) {
    let (mut stored, mut publish_time) = (Vec::new(), None);
    let mut append_all = || {
        check(cx, request, refusal)?;
        let mut passed_over = 0;
        for (mark, entry) in &request.copies {
            match append(cx, request, *mark, entry, &mut stored) {
                Err(_) if request.stream == IMPORTED && entry.chunk().is_some() => passed_over += 1,
                Err(error) => return Err(error),
                Ok(()) if entry.completes_message() => publish_time = Some(entry.publish_time()),
                Ok(()) => {}
            }
        }
        Ok(passed_over)
    };
    let outcome = append_all();
    if outcome.is_err() {
        release(cx, request.stream, request.holder);
    }
    stored.iter().for_each(|entry| cx.traffic.count_entry(entry.len()));
    cx.emit(Effect::AppendData(Entries(stored)));
    let (stream, extent, since) = (request.stream, cx.data.appended, cx.now.steady);
    let mark = cx.data.copies.get(stream).map(|it| it.appended);
    let copied = Copied { ticket, outcome, stream, mark, extent, publish_time, since };
    cx.after_data(AfterData::Copied(Box::new(copied)));
}

fn check(cx: &mut Context, request: &Store, refusal: Option<&Error>) -> Result<()> {
    check_topic(cx, request.stream)?;
    let stream = held(cx, request.stream, request.holder)?;
    // An import's positions are sparse, and only its hold keeps its requests in order.
    if stream.appended.next != request.after && request.stream != IMPORTED {
        let (after, next) = (request.after, stream.appended.next);
        return Err(Error::unavailable(format!(
            "the copies follow {after}, and the mark is {next}"
        )));
    }
    stream.is_unsaved |= request.dropped > stream.dropped;
    stream.dropped = stream.dropped.max(request.dropped);
    if request.copies.is_empty() {
        return Ok(());
    }
    refusal.cloned().map_or(Ok(()), Err)?;
    cx.require_disk_room().and_then(|()| cx.require_room_in_namespace())
}

fn append(
    cx: &mut Context,
    request: &Store,
    mark: Mark,
    entry: &Entry,
    stored: &mut Vec<Bytes>,
) -> Result<()> {
    if mark.next == 0 || reach(&mark) <= reach(&held(cx, request.stream, request.holder)?.appended)
    {
        return Err(Error::invalid("a copy does not follow the one before it"));
    }
    // Only its last chunk moves the mark, so a message is sent again from its first.
    if entry.chunk().is_some_and(|chunk| cx.data.chunks.find_in_open(chunk).is_some()) {
        return Ok(());
    }
    let origin = Some(Origin { stream: request.stream, mark: Some(mark) });
    let (offset, bytes) =
        cx.data.append(entry, Envelope { origin, ..Envelope::default() }, cx.now)?;
    stored.push(bytes);
    cx.traffic.has_chunks |= entry.chunk().is_some();
    let stream = held(cx, request.stream, request.holder)?;
    stream.traffic.count(entry);
    if entry.completes_message() {
        stream.add(offset, mark);
    }
    Ok(())
}

pub fn on_copied(cx: &mut Context, producers: &mut Producers, copied: Copied) {
    let Copied { ticket, outcome, stream, mark, extent, publish_time, since } = copied;
    cx.reply(ticket, outcome.map(Answer::Offset));
    if let Some((stream, mark)) = cx.data.copies.streams.get_mut(&stream).zip(mark) {
        stream.is_unsaved |= std::mem::replace(&mut stream.confirmed, mark) != mark;
    }
    producers.cover(cx, extent, publish_time, since);
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let marks = Vec::from_iter(self.copies.iter().map(|(mark, _)| mark.next));
        write!(f, "{:x} after {}: {marks:?}", self.stream, self.after)
    }
}
