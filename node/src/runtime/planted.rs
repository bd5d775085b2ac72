//! Bugs that tests plant, to show that their checkers catch them. Release builds lack them.

use std::sync::LazyLock;

use geminga_proto::TransactionId;
use geminga_proto::v1::replicate_request::Copy;
use geminga_proto::v1::subscription_update::acks::Batch;
use geminga_proto::v1::{Mark, SubscriptionUpdate};

use crate::model::SegmentKey;
use crate::model::transaction::{Standing, Status};
use crate::segment::Request;

static TRANSACTION_BUG: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("PLANT_TRANSACTION_BUG").ok());

pub fn releases_early() -> bool {
    cfg!(debug_assertions) && std::env::var_os("PLANT_EARLY_RELEASE").is_some()
}

/// Each affects a third of all transactions.
fn strikes(bug: &str, id: TransactionId) -> bool {
    cfg!(debug_assertions) && TRANSACTION_BUG.as_deref() == Some(bug) && id.get() % 3 == 1
}

/// What the segment is told of a transaction.
pub fn misreport(key: &SegmentKey, id: TransactionId, standing: Standing) -> Standing {
    let status = match standing.status {
        Status::Aborted if strikes("aborted_read", id) => Status::Committed,
        Status::Committed if strikes("lost_commit", id) => Status::Aborted,
        Status::Committed if strikes("torn_commit", id) && key.id % 2 == 1 => Status::Aborted,
        status => status,
    };
    Standing { status, ..standing }
}

/// Has an ack in a transaction confirmed, though it names nothing.
pub fn lose_ack(request: &mut Request) {
    if let Request::Ack(_, ack) = request
        && ack.transaction().is_some_and(|id| strikes("double_processing", id))
    {
        (ack.entries, ack.all_before) = Default::default();
    }
}

static COPYING_BUG: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("PLANT_COPYING_BUG").ok());

fn copies_with(bug: &str) -> bool {
    cfg!(debug_assertions) && COPYING_BUG.as_deref() == Some(bug)
}

/// What a link sends for a message. `after` is the peer's mark before it.
pub fn miscopy(copy: Copy, after: u64) -> impl Iterator<Item = Copy> + use<> {
    let mark = copy.mark.unwrap_or_default();
    let is_lost = copies_with("loss") && mark.next % 5 == 2;
    let repeat = (copies_with("repeat") && after + 1 < mark.next).then(|| Copy {
        mark: Some(Mark { next: mark.next - 1, ..mark }),
        entry: copy.entry.clone(),
    });
    repeat.into_iter().chain((!is_lost).then_some(copy))
}

/// Has an update ack the first messages of each of its streams too.
pub fn ack_more(update: &mut SubscriptionUpdate) {
    for acks in update.acks.iter_mut().filter(|_| copies_with("false_ack")) {
        acks.batches.extend((0..20).map(|offset| Batch { offset, unacked: Vec::new() }));
    }
}
