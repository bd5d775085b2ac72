//! The `inactive_topics` settings, and the rules that they and a topic's policies come to.

use std::time::Duration;

use geminga_proto::v1::Policies;
use geminga_proto::v1::policies::inactive_topics;
use geminga_proto::{Error, Result};

use super::pulsar_names::ALIASES;

/// What, beyond having no client, makes a topic inactive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    NoSubscriptions,
    CaughtUp,
    NoClients,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::NoSubscriptions, Self::CaughtUp, Self::NoClients];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoSubscriptions => "delete_when_no_subscriptions",
            Self::CaughtUp => "delete_when_subscriptions_caught_up",
            Self::NoClients => "close_when_no_clients",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inactivity {
    pub mode: Mode,
    pub duration: Duration,
}

#[derive(Clone, Debug)]
pub struct InactiveTopics {
    pub close_enabled: bool,
    pub delete_enabled: bool,
    pub mode: Mode,
    pub frequency: Duration,
    pub max_duration: Option<Duration>,
}

impl Default for InactiveTopics {
    fn default() -> Self {
        Self {
            close_enabled: false,
            delete_enabled: false,
            mode: Mode::NoSubscriptions,
            frequency: Duration::from_secs(60),
            max_duration: None,
        }
    }
}

impl InactiveTopics {
    pub(super) fn check(&self) -> Result<()> {
        let [close, delete, mode] = ["close_enabled", "delete_enabled", "mode"].map(both_names);
        let name = self.mode.name();
        Err(Error::invalid(match (self.close_enabled, self.delete_enabled, self.mode) {
            (true, true, _) => format!("{close} and {delete} are both true; choose one"),
            (true, _, Mode::CaughtUp) => format!(
                "{close} is true, so {mode} may not be {name}: an attached consumer would reload the topic over and over"
            ),
            (false, _, Mode::NoClients) => {
                format!("{mode} is {name}, which needs {close} to be true")
            }
            _ => return Ok(()),
        }))
    }

    pub fn closing(&self, policies: &Policies) -> Option<Inactivity> {
        self.close_enabled
            .then(|| Inactivity { mode: self.mode, duration: self.duration(policies) })
    }

    pub fn deleting(&self, policies: &Policies) -> Option<Inactivity> {
        let mode = match policies.inactive_topics {
            None => self.delete_enabled.then_some(self.mode),
            Some(policy) => policy.delete.then_some(match policy.mode() {
                inactive_topics::Mode::DeleteWhenNoSubscriptions => Mode::NoSubscriptions,
                inactive_topics::Mode::DeleteWhenSubscriptionsCaughtUp => Mode::CaughtUp,
            }),
        };
        mode.map(|mode| Inactivity { mode, duration: self.duration(policies) })
    }

    pub fn duration(&self, policies: &Policies) -> Duration {
        let own = policies.inactive_topics.and_then(|policy| policy.max_inactive_seconds);
        own.map(Duration::from_secs).or(self.max_duration).unwrap_or(self.frequency)
    }
}

/// The user may have written either.
fn both_names(field: &str) -> String {
    let key = format!("inactive_topics.{field}");
    let alias = ALIASES.iter().find(|(_, ours, _)| *ours == key).map_or("", |(alias, ..)| alias);
    format!("{key} ({alias})")
}
