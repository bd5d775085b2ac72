//! The cluster's feature level: which formats its nodes may store and send.
//!
//! It rises in three steps, so that no older release can be running once it has:
//!
//! 1. Each member *offers* the highest level that its release and its settings allow. An offer
//!    lasts until the member's next start, so a node that is rolled back offers nothing.
//! 2. Once all offer a level, each marks its data directory with it, which older releases refuse,
//!    and then *pledges* it. If an offer goes first, the pledges and the marks are taken back.
//! 3. Once all have pledged, the level is stored, as the roster's format version.

use std::fmt;
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use tokio::time::{sleep, timeout};

use crate::starts::start_key;
use crate::{MemberId, Metadata, NodeId, Roster, Txn, Watch, blocking, pb};

const SETTING: &str = "cluster.max_feature_level";
/// How long a starting node waits for a rise that is under way, before it serves without it.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeatureLevel(u8);

impl FeatureLevel {
    pub const V1: Self = Self(1);
    pub const V2: Self = Self(2);
    /// The highest that this release supports.
    pub const NEWEST: Self = Self::V2;

    /// Zero is what a release without levels sends, and means the first.
    pub fn new(number: u32) -> Self {
        Self(number.clamp(1, u8::MAX.into()) as u8)
    }

    pub const fn number(self) -> u8 {
        self.0
    }

    /// Fails unless a node that allows up to `self` may be in a cluster at `level`.
    pub(crate) fn check_allows(self, level: Self) -> Result<()> {
        let remedy = match level {
            _ if level <= self => return Ok(()),
            _ if level > Self::NEWEST => "this release lacks it; run a newer Geminga".to_owned(),
            _ => format!("it never falls; raise or remove {SETTING}, which is {self}"),
        };
        Err(Error::invalid(format!("the cluster is at feature level {level}, and {remedy}")))
    }
}

impl Default for FeatureLevel {
    fn default() -> Self {
        Self::V1
    }
}

impl From<FeatureLevel> for u32 {
    fn from(level: FeatureLevel) -> Self {
        level.0.into()
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a member has said of itself since it last started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub version: String,
    /// The highest level that its release has.
    pub supported: FeatureLevel,
    /// The highest that its settings allow too.
    pub allowed: FeatureLevel,
    /// Its directory refuses releases that lack this level.
    pledged: FeatureLevel,
}

impl Versioned for pb::Offer {
    const NAME: &'static str = "offer of a feature level";
}

fn offer_key(node: NodeId) -> String {
    format!("/offers/{node}")
}

impl Metadata {
    /// By the local replica. It never falls, so a replica that is behind errs on the safe side.
    pub fn level(&self) -> FeatureLevel {
        self.consensus.applied.roster.borrow().level
    }

    pub fn has_level(&self, level: FeatureLevel) -> bool {
        self.level() >= level
    }

    /// Fails below `level`, and names the nodes that keep the cluster from it.
    pub fn require_level(&self, level: FeatureLevel, what: &str) -> Result<()> {
        let roster = self.roster();
        if roster.level >= level {
            return Ok(());
        }
        let offers = roster.current().map(|seat| (seat.member.node, self.offer(seat.member)));
        Err(refusal(what, level, roster.level, offers.collect()))
    }

    /// `None` if the member runs a release without levels, or is still starting.
    pub fn offer(&self, member: MemberId) -> Option<Offer> {
        let record = self.get(&offer_key(member.node))?;
        if record.stat.version < self.get(&start_key(member))?.stat.version {
            return None;
        }
        let stored = pb::Offer::from_stored(&record.value).ok()?;
        Some(Offer {
            version: stored.version,
            supported: FeatureLevel::new(stored.supported),
            allowed: FeatureLevel::new(stored.allowed),
            pledged: FeatureLevel::new(stored.pledged),
        })
    }
}

fn refusal(
    what: &str,
    level: FeatureLevel,
    present: FeatureLevel,
    mut offers: Vec<(NodeId, Option<Offer>)>,
) -> Error {
    offers.sort_by_key(|(node, _)| *node);
    let nodes = |is_named: &dyn Fn(Option<&Offer>) -> bool| {
        let named = offers.iter().filter(|(_, offer)| is_named(offer.as_ref()));
        match &named.map(|(node, _)| node.to_string()).collect::<Vec<_>>()[..] {
            [] => None,
            [node] => Some(format!("node {node}")),
            nodes => Some(format!("nodes {}", nodes.join(", "))),
        }
    };
    let older = nodes(&|offer| offer.is_none_or(|it| it.supported < level));
    let held = nodes(&|offer| offer.is_some_and(|it| it.supported >= level && it.allowed < level));
    let remedies: Vec<_> = (older.map(|nodes| format!("upgrade {nodes}")).into_iter())
        .chain(held.map(|nodes| format!("raise {SETTING} on {nodes}")))
        .collect();
    let fault = format!("{what} needs feature level {level}, but the cluster is at {present}");
    if !remedies.is_empty() {
        return Error::unsupported(format!("{fault}; {}", remedies.join(", and ")));
    }
    let awaited = nodes(&|offer| offer.is_none_or(|it| it.pledged < level));
    let awaited = awaited.map(|nodes| format!(", and waits for {nodes}")).unwrap_or_default();
    Error::unavailable(format!("{fault}; it is rising{awaited}"))
}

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
pub(crate) struct Raiser {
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
                    let dir = metadata.consensus.dir.clone();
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
        let marked = self.metadata.consensus.dir.level();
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

    #[test]
    fn a_refusal_names_the_nodes_in_the_way() {
        let refuse =
            |offers: [Option<Offer>; 3]| refusal("it", V2, V1, (1..).zip(offers).collect());
        let fault = "it needs feature level 2, but the cluster is at 1";
        assert_eq!(
            refuse([None, offer(V1, V1), None]),
            Error::unsupported(format!(
                "{fault}; upgrade nodes 1, 3, and raise cluster.max_feature_level on node 2"
            ))
        );
        assert_eq!(
            refuse([offer(V2, V2), offer(V2, V1), offer(V2, V2)]),
            Error::unavailable(format!("{fault}; it is rising, and waits for node 2"))
        );
    }
}
