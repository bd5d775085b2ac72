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
    let abort_spares = async {
        loop {
            tokio::time::sleep(TIMEOUT_PRECISION).await;
            if let Err(error) = catalog.abort_stale_spares().await {
                tracing::error!(%error, "cannot abort spare transactions");
            }
        }
    };
    tokio::join!(
        follow,
        abort_spares,
        as_leader(&runtime, TIMEOUT_PRECISION, abort_overdue),
        as_leader(&runtime, FOLDING_INTERVAL, || catalog.fold_ended_transactions()),
        as_leader(&runtime, limits.review_interval(), || catalog
            .forget_outcomes(limits.outcome_retention)),
    );
}

async fn as_leader<F: Future<Output = Result<()>>>(
    runtime: &Runtime,
    pause: Duration,
    work: impl Fn() -> F,
) {
    loop {
        tokio::time::sleep(pause).await;
        if runtime.metadata.is_leader()
            && let Err(error) = work().await
        {
            tracing::error!(%error, "cannot see to transactions");
        }
    }
}
