//! Sends a chunked message a chunk at a time, outside the segment's task, so that a message of any
//! size costs one chunk of memory.

use std::collections::VecDeque;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::{Error, Result};

use crate::model::envelope;
use crate::runtime::{Reader, SegmentHandle};
use crate::segment::{Answer, ChunkOf, Delivery, View};

pub struct ChunkedDelivery {
    segment: SegmentHandle,
    reader: Reader,
    /// The early chunks still to send.
    offsets: VecDeque<u64>,
    pub last: Delivery,
    next: ChunkOf,
}

impl ChunkedDelivery {
    pub fn new(segment: SegmentHandle, view: View<'static>, mut last: Delivery) -> Self {
        let distances = last.links.take().unwrap_or_default().distances;
        let is_interleaved =
            distances.first().is_some_and(|&widest| widest > distances.len() as u64);
        let next = ChunkOf {
            position: last.position,
            offset: last.offset,
            is_start: true,
            is_interleaved,
        };
        let offsets = distances.iter().map(|distance| last.offset - distance).collect();
        Self { reader: segment.reader(view), segment, offsets, last, next }
    }

    pub fn read_next(&self) -> BoxFuture<'static, Result<Answer>> {
        let early = self.offsets.front().map(|&offset| (offset, self.segment.cached(offset)));
        let reader = self.reader.clone();
        let mut delivery = Delivery { chunk_of: Some(self.next), ..self.last.clone() };
        async move {
            if let Some((offset, cached)) = early {
                let stored = match cached {
                    Some(stored) => stored,
                    None => reader.read_one(offset).await?,
                };
                let position = reader.view.position(offset);
                delivery.position =
                    position.ok_or_else(|| Error::internal("a chunk has no position"))?;
                (delivery.offset, delivery.data) = (offset, envelope::unwrap(&stored)?.1);
            }
            Ok(Answer::Entries(vec![delivery], None))
        }
        .boxed()
    }

    /// Returns false once the last chunk has been sent.
    pub fn advance(&mut self) -> bool {
        self.next.is_start = false;
        self.offsets.pop_front().is_some()
    }
}
