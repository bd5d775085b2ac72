//! What a topic's policies ask of each entry.

use geminga_proto::entry::Entry;
use geminga_proto::{Error, ErrorKind, Result};

use crate::model::policies::limit;
use crate::segment::context::Context;

pub fn require_encryption(cx: &Context, is_encrypted: bool) -> Result<()> {
    match cx.topic.policies.encryption_required() && !is_encrypted {
        true => Err(Error::invalid("the topic's policy requires encrypted payloads")),
        false => Ok(()),
    }
}

pub fn check(cx: &Context, entry: &Entry) -> Result<()> {
    require_encryption(cx, entry.is_encrypted())?;
    let policies = &cx.topic.policies;
    // Clients cut chunks to the node's limit, as they are not told the topic's.
    let size = entry.chunk().map_or(entry.payload_size(), |_| 0) as u64;
    // Nor do they cut batches to it.
    let size = size / u64::from(entry.message_count().max(1));
    if let Some(most) = limit(policies.max_message_size).filter(|&most| size > most) {
        let message = format!("a message of {size} bytes is over the topic's limit of {most}");
        return Err(Error::new(ErrorKind::MessageTooLarge, message));
    }
    let longest =
        limit(policies.delayed_delivery.filter(|it| it.enabled).map(|it| it.max_delay_millis));
    // By the producer's own clock, so that a resend is judged alike.
    let delay = entry.deliver_at().map_or(0, |due| due.saturating_sub(entry.publish_time()));
    match longest.filter(|&longest| delay > longest) {
        Some(longest) => Err(Error::invalid(format!(
            "a delay of {delay} ms is over the topic's limit of {longest}"
        ))),
        None => Ok(()),
    }
}
