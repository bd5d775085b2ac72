//! The settings of the object store.

use std::time::Duration;

use geminga_proto::{Error, Result};
use geminga_storage::{Access, Address, ObjectConfig};

use super::Settings;

#[derive(Clone, Debug, Default)]
pub struct ObjectStoreSettings {
    pub address: Option<Address>,
    pub access: Access,
    pub config: ObjectConfig,
    pub schedule: Schedule,
}

/// Of backups.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Zero makes none.
    pub interval: Duration,
    /// At least 1.
    pub keep: usize,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { interval: Duration::ZERO, keep: 7 }
    }
}

impl Settings {
    pub(super) fn check_object_store(&self) -> Result<()> {
        let ObjectStoreSettings { address, access, schedule, .. } = &self.object_store;
        if let Some(address) = address {
            return address.check(access);
        }
        let needs_one = access.endpoint.is_some()
            || access.region.is_some()
            || access.key_id.is_some()
            || access.secret_file.is_some()
            || access.is_ambient
            || !schedule.interval.is_zero()
            || crate::model::policies::offloads(&self.default_policies);
        match needs_one {
            true => Err(Error::invalid(
                "the object_store, offload and backup settings need object_store.url",
            )),
            false => Ok(()),
        }
    }
}
