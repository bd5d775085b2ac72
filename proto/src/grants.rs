//! What a role may be granted, by Pulsar's names for it.

use crate::v1::Grant;
use crate::{Error, Result};

type Flag = fn(&mut Grant) -> &mut bool;

const ACTIONS: [(&str, Flag); 6] = [
    ("consume", |it| &mut it.consume),
    ("functions", |it| &mut it.functions),
    ("packages", |it| &mut it.packages),
    ("produce", |it| &mut it.produce),
    ("sinks", |it| &mut it.sinks),
    ("sources", |it| &mut it.sources),
];

impl Grant {
    /// Lets a role produce.
    pub const PRODUCE: Self = Self { consume: false, ..Self::BOTH };
    /// Lets a role consume.
    pub const CONSUME: Self = Self { produce: false, ..Self::BOTH };
    /// Lets a role produce and consume.
    pub const BOTH: Self = Self {
        produce: true,
        consume: true,
        functions: false,
        sources: false,
        sinks: false,
        packages: false,
    };

    #[doc(hidden)]
    pub fn from_actions(actions: &[String]) -> Result<Self> {
        actions.iter().try_fold(Self::default(), |mut grant, action| {
            let (_, flag) = ACTIONS.iter().find(|(name, _)| name == action).ok_or_else(|| {
                let known = ACTIONS.map(|(name, _)| name).join(", ");
                Error::invalid(format!("the actions are {known}, not {action:?}"))
            })?;
            *flag(&mut grant) = true;
            Ok(grant)
        })
    }

    /// Sorted.
    #[doc(hidden)]
    pub fn actions(mut self) -> impl Iterator<Item = &'static str> {
        ACTIONS.into_iter().filter(move |(_, flag)| *flag(&mut self)).map(|(name, _)| name)
    }
}
