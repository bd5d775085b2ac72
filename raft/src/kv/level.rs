//! The cluster's feature level: which formats its nodes may store and send.

use std::fmt;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use crate::kv::starts::start_key;
use crate::{MemberId, Metadata, NodeId, pb};

const SETTING: &str = "cluster.max_feature_level";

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
    pub(crate) pledged: FeatureLevel,
}

impl Versioned for pb::Offer {
    const NAME: &'static str = "offer of a feature level";
}

pub fn offer_key(node: NodeId) -> String {
    format!("/offers/{node}")
}

impl Metadata {
    /// By the local replica. It never falls, so a replica that is behind errs on the safe side.
    pub fn level(&self) -> FeatureLevel {
        self.applied.roster.borrow().level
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

#[cfg(test)]
mod tests {
    use super::*;

    const V1: FeatureLevel = FeatureLevel::V1;
    const V2: FeatureLevel = FeatureLevel::V2;

    fn offer(allowed: FeatureLevel, pledged: FeatureLevel) -> Option<Offer> {
        Some(Offer { version: String::new(), supported: V2, allowed, pledged })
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
