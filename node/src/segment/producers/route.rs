//! When a name's last sequence id proves that a message is stored.
//!
//! On a partition it says that the name's messages up to that id are here, of those that were
//! routed here. Once the topic has grown, or under another hash, other messages come here, and the
//! id says nothing of them. So each id is stored with the route by which its messages came.

use geminga_raft::FeatureLevel;

use crate::model::Topic;
use crate::model::records::KeyHash;

/// How a producer chooses its partition, as far as it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// The SDK, with the number of partitions when the producer was created.
    Declared { partitions: u32, key_hash: KeyHash },
    /// Pulsar's clients, and producers of one named partition.
    ClientsOwn,
    /// An SDK that does not say, and may have been created before a growth.
    Undeclared,
}

/// What is stored of a producer's routing. The default means that it is not known, which
/// only an SDK that does not say its own takes for the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// How often the topic had grown when the producer was created.
    pub growths: u32,
    pub key_hash: KeyHash,
}

/// Of a segment that is a partition, or was one before a migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partitioning {
    partitions: u32,
    growths: u32,
}

impl Routing {
    fn key_hash(self) -> KeyHash {
        match self {
            Self::Declared { key_hash, .. } => key_hash,
            Self::ClientsOwn => KeyHash::ClientsOwn,
            Self::Undeclared => KeyHash::Unknown,
        }
    }
}

impl Partitioning {
    pub fn of(topic: &Topic, segment: u64) -> Option<Self> {
        let origin = topic.record.layout.as_ref().and_then(|it| it.migrated_from.as_ref());
        let partitions = origin.map_or(topic.record.partitions, |origin| origin.partitions);
        (segment < partitions.into()).then_some(Self { partitions, growths: topic.record.growths })
    }

    fn is_followed_by(self, routing: Routing) -> bool {
        match routing {
            Routing::Declared { partitions, .. } => partitions == self.partitions,
            Routing::ClientsOwn => true,
            Routing::Undeclared => self.growths == 0,
        }
    }

    /// Below feature level 2 no route is stored, and no growth counted.
    pub fn route_of(self, routing: Routing, level: FeatureLevel) -> Route {
        match self.is_followed_by(routing) && level >= FeatureLevel::V2 {
            true => Route { growths: self.growths, key_hash: routing.key_hash() },
            false => Route::default(),
        }
    }

    /// Whether a new producer sends each message where the one that stored `stored` did.
    pub fn is_same_route(self, routing: Routing, level: FeatureLevel, stored: Route) -> bool {
        self.is_followed_by(routing) && self.route_of(routing, level) == stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: FeatureLevel = FeatureLevel::V1;
    const V2: FeatureLevel = FeatureLevel::V2;
    const NEW: Partitioning = Partitioning { partitions: 2, growths: 0 };
    const GROWN: Partitioning = Partitioning { partitions: 7, growths: 1 };

    fn sdk(partitions: u32) -> Routing {
        Routing::Declared { partitions, key_hash: KeyHash::Murmur3 }
    }

    #[test]
    fn a_sequence_id_holds_only_for_a_producer_that_routes_the_same_way() {
        let java = Routing::Declared { partitions: 2, key_hash: KeyHash::JavaString };
        let (own, undeclared) = (Routing::ClientsOwn, Routing::Undeclared);
        for (then, writer, now, reader, holds) in [
            (NEW, sdk(2), NEW, sdk(2), true),
            (NEW, undeclared, NEW, undeclared, true),
            (NEW, undeclared, NEW, java, false),
            (NEW, own, NEW, undeclared, false),
            (GROWN, sdk(7), GROWN, sdk(7), true),
            (GROWN, own, GROWN, own, true),
            (NEW, sdk(2), GROWN, sdk(7), false),
            (NEW, own, GROWN, own, false),
            (GROWN, sdk(2), GROWN, sdk(7), false),
            (GROWN, sdk(7), GROWN, sdk(2), false),
            (GROWN, undeclared, GROWN, undeclared, false),
            (GROWN, undeclared, GROWN, sdk(7), false),
            (NEW, sdk(2), NEW, java, false),
            (NEW, own, NEW, sdk(2), false),
        ] {
            let outcome = now.is_same_route(reader, V2, then.route_of(writer, V2));
            assert_eq!(outcome, holds, "{writer:?} on {then:?}, then {reader:?} on {now:?}");
        }
    }

    #[test]
    fn a_sequence_id_from_level_1_holds_only_at_that_level() {
        let stored = NEW.route_of(sdk(2), V1);
        assert_eq!(stored, Route::default());
        assert_eq!([V1, V2].map(|level| NEW.is_same_route(sdk(2), level, stored)), [true, false]);
    }
}
