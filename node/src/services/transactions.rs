//! The Raft leader aborts the transactions that are overdue, and clears away what is left of ended ones.
//! Any node could; a race between two has one winner. Each node aborts its own unused spares.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_proto::Result;

use crate::model::transaction::Status;
use crate::runtime::Runtime;

const TIMEOUT_PRECISION: Duration = Duration::from_millis(100);
const FOLDING_INTERVAL: Duration = Duration::from_millis(500);
const ABORTS_AT_ONCE: usize = 2000;

pub async fn tend_transactions(runtime: Arc<Runtime>) {
    let (catalog, limits) = (&runtime.catalog, runtime.settings.transactions);
    let abort_overdue = || {
        let overdue =
            Vec::from_iter(catalog.transactions.register().overdue().take(ABORTS_AT_ONCE));
        let aborts = overdue.into_iter().map(|id| catalog.end_transaction(id, Status::TimedOut));
        async { try_join_all(aborts).await.map(drop) }
    };
    // So that a new leader has its deadlines ready, and the register never falls far behind.
    let follow = async {
        loop {
            drop(catalog.transactions.register());
            tokio::time::sleep(TIMEOUT_PRECISION).await;
        }
    };
    let is_leader = || runtime.metadata.is_leader();
    let forget_outcomes = || catalog.forget_outcomes(limits.outcome_retention);
    tokio::join!(
        follow,
        every(TIMEOUT_PRECISION, || true, || catalog.abort_stale_spares()),
        every(TIMEOUT_PRECISION, is_leader, abort_overdue),
        every(FOLDING_INTERVAL, is_leader, || catalog.fold_ended_transactions()),
        every(limits.review_interval(), is_leader, forget_outcomes),
    );
}

async fn every<F: Future<Output = Result<()>>>(
    pause: Duration,
    is_this_nodes_job: impl Fn() -> bool,
    work: impl Fn() -> F,
) {
    loop {
        tokio::time::sleep(pause).await;
        if is_this_nodes_job()
            && let Err(error) = work().await
        {
            tracing::error!(%error, "cannot see to transactions");
        }
    }
}
