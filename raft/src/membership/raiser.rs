//! Raising the cluster's feature level.
//!
//! It rises in three steps, so that no older release can be running once it has:
//!
//! 1. Each member *offers* the highest level that its release and its settings allow. An offer
//!    lasts until the member's next start, so a node that is rolled back offers nothing.
//! 2. Once all offer a level, each marks its data directory with it, which older releases refuse,
//!    and then *pledges* it. If an offer goes first, the pledges and the marks are taken back.
//! 3. Once all have pledged, the level is stored, as the roster's format version.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::Result;
use geminga_proto::versioned::Versioned;
use tokio::time::{sleep, timeout};

use crate::kv::level::offer_key;
use crate::kv::starts::start_key;
use crate::{DataDir, FeatureLevel, Metadata, Offer, Roster, Txn, Watch, blocking, pb};

/// How long a starting node waits for a rise that is under way, before it serves without it.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
enum Step {
    MarkDirectory(FeatureLevel),
    Pledge(FeatureLevel),
    Raise(FeatureLevel),
}

/// What one member knows.
struct View {
    level: FeatureLevel,
    allowed: FeatureLevel,
    marked: FeatureLevel,
    own: Option<Offer>,
    others: Vec<Option<Offer>>,
}

impl View {
    /// The lowest of one field over the other members.
    fn least(&self, field: fn(&Offer) -> FeatureLevel) -> FeatureLevel {
        let each = self.others.iter().map(|offer| offer.as_ref().map_or(self.level, field));
        each.min().unwrap_or(FeatureLevel::NEWEST)
    }

    fn goal(&self) -> FeatureLevel {
        self.allowed.min(self.least(|offer| offer.allowed)).max(self.level)
    }

    /// The directory's mark is never below the member's stored pledge.
    fn next_step(&self) -> Option<Step> {
        let goal = self.goal();
        let pledged_by_all = goal.min(self.least(|offer| offer.pledged));
        if self.marked < goal {
            Some(Step::MarkDirectory(goal))
        } else if self.own.as_ref().is_none_or(|own| own.pledged != goal) {
            Some(Step::Pledge(goal))
        } else if self.marked > goal {
            Some(Step::MarkDirectory(goal))
        } else {
            (pledged_by_all > self.level).then_some(Step::Raise(pledged_by_all))
        }
    }
}

/// This member's part in raising the level.
#[derive(Clone)]
pub struct Raiser {
    pub dir: Arc<DataDir>,
    pub metadata: Metadata,
    pub allowed: FeatureLevel,
}

impl Raiser {
    /// Waits a little for a rise that is under way, so that the first requests to a new or just
    /// upgraded cluster are not refused.
    pub async fn await_rise(&self, is_founding: bool) {
        let mut changes = self.watch();
        let is_rising = || {
            let (view, _) = self.look(&self.metadata.roster());
            let awaits_founders = is_founding && view.others.contains(&None);
            view.level < view.goal() || (view.level < self.allowed && awaits_founders)
        };
        let risen = async {
            while is_rising() {
                changes.next().await;
            }
        };
        _ = timeout(PATIENCE, risen).await;
    }

    /// Takes steps until the level is as high as this member allows.
    pub async fn run(self) {
        let mut changes = self.watch();
        while self.metadata.level() < self.allowed {
            match self.take_steps().await {
                Ok(()) => drop(changes.next().await),
                Err(error) => {
                    tracing::error!(%error, "cannot raise the feature level");
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// The roster, the starts and the offers, among others.
    fn watch(&self) -> Watch {
        self.metadata.watch("/")
    }

    /// Not cancel-safe: a pledge that commits late could outlast its mark.
    pub async fn take_steps(&self) -> Result<()> {
        let metadata = &self.metadata;
        loop {
            let roster = metadata.roster();
            self.allowed.check_allows(roster.level)?;
            let (view, offers_unchanged) = self.look(&roster);
            match view.next_step().filter(|_| roster.is_current(metadata.me().member)) {
                None => return Ok(()),
                Some(Step::MarkDirectory(level)) => {
                    let dir = self.dir.clone();
                    blocking(move || dir.mark_level(level)).await?;
                }
                Some(Step::Pledge(level)) => {
                    let offer = pb::Offer {
                        version: env!("CARGO_PKG_VERSION").to_owned(),
                        supported: FeatureLevel::NEWEST.into(),
                        allowed: self.allowed.into(),
                        pledged: level.into(),
                    };
                    // On the roster, so that no pledge is taken back once the level has risen.
                    let txn = Txn::new().if_roster(&roster);
                    let key = offer_key(metadata.me().member.node);
                    _ = metadata.commit(txn.put(key, offer.to_stored())).await?;
                }
                Some(Step::Raise(level)) => {
                    let raised = Roster { level, ..Roster::clone(&roster) };
                    if metadata.commit(offers_unchanged.replace_roster(raised)).await?.is_ok() {
                        tracing::info!(%level, "raised the cluster's feature level");
                    }
                }
            }
        }
    }

    /// Also gives the conditions under which the offers are still as seen.
    fn look(&self, roster: &Roster) -> (View, Txn) {
        let marked = self.dir.level();
        let mut view =
            View { level: roster.level, allowed: self.allowed, marked, own: None, others: vec![] };
        let mut unchanged = Txn::new();
        for member in roster.current().map(|seat| seat.member) {
            // Before the offer is read, so that a change in between fails the conditions.
            for key in [offer_key(member.node), start_key(member)] {
                unchanged = unchanged.if_unchanged(&key, self.metadata.get(&key).as_ref());
            }
            let offer = self.metadata.offer(member);
            match member == self.metadata.me().member {
                true => view.own = offer,
                false => view.others.push(offer),
            }
        }
        (view, unchanged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: FeatureLevel = FeatureLevel::V1;
    const V2: FeatureLevel = FeatureLevel::V2;

    fn offer(allowed: FeatureLevel, pledged: FeatureLevel) -> Option<Offer> {
        Some(Offer { version: String::new(), supported: V2, allowed, pledged })
    }

    /// Every step that a member at level 1 takes, while the others do nothing.
    fn steps(allowed: FeatureLevel, pledged: FeatureLevel, others: &[Option<Offer>]) -> Vec<Step> {
        let (own, others) = (offer(allowed, pledged), others.to_vec());
        let mut view = View { level: V1, allowed, marked: pledged, own, others };
        let take = || {
            let step = view.next_step()?;
            match step {
                Step::MarkDirectory(level) => view.marked = level,
                Step::Pledge(level) => view.own = offer(allowed, level),
                Step::Raise(level) => view.level = level,
            }
            Some(step)
        };
        std::iter::from_fn(take).collect()
    }

    #[test]
    fn nothing_is_pledged_while_a_member_is_older_or_held_back() {
        assert_eq!(steps(V2, V1, &[offer(V2, V1), None]), []);
        assert_eq!(steps(V2, V1, &[offer(V2, V1), offer(V1, V1)]), []);
        assert_eq!(steps(V1, V1, &[offer(V2, V1), offer(V2, V1)]), []);
    }

    #[test]
    fn the_directory_is_marked_before_the_pledge_and_the_level_rises_after_all_pledges() {
        let (mark, pledge) = (|| Step::MarkDirectory(V2), || Step::Pledge(V2));
        assert_eq!(steps(V2, V1, &[offer(V2, V2), offer(V2, V1)]), [mark(), pledge()]);
        assert_eq!(steps(V2, V1, &[offer(V2, V2)]), [mark(), pledge(), Step::Raise(V2)]);
        assert_eq!(steps(V2, V1, &[]), [mark(), pledge(), Step::Raise(V2)]);
    }

    #[test]
    fn a_pledge_is_taken_back_before_the_mark_when_a_member_is_rolled_back() {
        let taken_back = [Step::Pledge(V1), Step::MarkDirectory(V1)];
        assert_eq!(steps(V2, V2, &[offer(V2, V2), None]), taken_back);
        assert_eq!(steps(V1, V2, &[offer(V2, V2)]), taken_back);
    }
}
