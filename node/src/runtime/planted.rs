//! Bugs that tests plant, to show that their checkers catch them. Release builds lack them.

use std::sync::LazyLock;

use geminga_proto::TransactionId;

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
