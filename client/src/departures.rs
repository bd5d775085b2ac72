//! Noticing that the cluster has given up on a silent node, well before the connection's keep-alive
//! would. However many streams wait on such a node, one at a time asks.

use std::time::Duration;

use geminga_proto::{Error, v1};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Client;

/// How long an owner may owe an answer before it is looked for.
const SILENCE: Duration = Duration::from_millis(250);
const ASKING_INTERVAL: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Departures {
    roll: watch::Sender<Roll>,
    /// Held by whoever is asking.
    next_question: Mutex<Instant>,
}

/// The latest answer to the question of which nodes are live.
struct Roll {
    taken_at: Instant,
    /// The addresses of the nodes that have a session.
    nodes: Vec<String>,
}

impl Default for Departures {
    fn default() -> Self {
        let now = Instant::now();
        let roll = watch::Sender::new(Roll { taken_at: now, nodes: Vec::new() });
        Self { roll, next_question: now.into() }
    }
}

impl Departures {
    fn record(&self, nodes: Vec<String>) {
        let taken_at = Instant::now();
        self.roll.send_if_modified(|roll| {
            // After a pause, some may be waiting only for a roll that is recent enough.
            let is_news = roll.nodes != nodes || taken_at - roll.taken_at >= SILENCE;
            *roll = Roll { taken_at, nodes };
            is_news
        });
    }
}

impl Client {
    /// Returns once `owner` no longer serves the segment. Drop it when the owner answers.
    pub(crate) async fn departure(&self, owner: &str, segment: &v1::SegmentName) -> Error {
        let silent_since = Instant::now();
        sleep(SILENCE).await;
        // Boxed, since nearly every wait has ended by now.
        Box::pin(self.look_for(owner, segment, silent_since)).await;
        Error::unavailable(format!("{owner} is no longer the owner"))
    }

    async fn look_for(&self, owner: &str, segment: &v1::SegmentName, silent_since: Instant) {
        let departures = &self.0.departures;
        let ask_in_turn = async {
            loop {
                // The waiting streams ask in turn, since any one's topic or grant may be gone.
                let mut next_question = departures.next_question.lock().await;
                sleep_until(*next_question).await;
                *next_question = Instant::now() + ASKING_INTERVAL;
                match timeout(ANSWER_TIMEOUT, self.look_up(segment)).await {
                    Ok(Ok((located, _))) if !located.relayed => departures.record(located.nodes),
                    // A node that relays names no others, so its answer is of no use to the rest.
                    Ok(Ok((located, _))) if located.owner != owner => return,
                    _ => {}
                }
            }
        };
        let mut rolls = departures.roll.subscribe();
        let lacks_it =
            |roll: &Roll| roll.taken_at > silent_since && roll.nodes.iter().all(|it| it != owner);
        tokio::select! {
            _ = rolls.wait_for(lacks_it) => {}
            () = ask_in_turn => {}
        }
    }
}
