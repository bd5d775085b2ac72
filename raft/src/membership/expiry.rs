//! The leader ends the sessions of nodes that have fallen silent.

use std::sync::Arc;
use std::time::Duration;

use crate::Metadata;
use crate::consensus::Consensus;
use crate::kv::session::HEARTBEAT_INTERVAL;

/// While this node leads, ends the sessions that have been silent for `timeout`.
pub async fn expire_silent_sessions(
    consensus: Arc<Consensus>,
    metadata: Metadata,
    timeout: Duration,
) {
    let limit = timeout.div_duration_f64(HEARTBEAT_INTERVAL).ceil() as u32;
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        if !consensus.leads_a_quorum() {
            consensus.liveness.lock().tick_as_follower();
            continue;
        }
        let open = metadata.live_sessions().into_iter().map(|(session, _)| session);
        let silent = consensus.liveness.lock().tick(open, limit);
        // A leader that has just been cut off hears nobody either. Its proposal would be repeated
        // until it is back, and would then end a healthy node's session.
        if silent.is_empty() || !consensus.confirms_it_leads().await {
            continue;
        }
        for session in silent {
            tracing::warn!(node = session.node, "ending the session of a silent node");
            metrics::counter!("geminga_sessions_expired_total").increment(1);
            if let Err(error) = metadata.end_session(session).await {
                tracing::error!(%error, "cannot end a session");
            }
        }
    }
}
