//! The node's own credentials for the object store.

use geminga_proto::{Error, Result};
use geminga_storage::ObjectStore;

use super::secret::read_file;
use crate::settings::ObjectStoreSettings;

const SETTING: &str = "object_store.secret_file";

/// It sends no request, so a node starts while the store is down. Blocks.
pub fn open_object_store(settings: &ObjectStoreSettings) -> Result<Option<ObjectStore>> {
    let ObjectStoreSettings { address, access, .. } = settings;
    let read = |path| match str::from_utf8(&read_file(SETTING, path)?).map(str::trim) {
        Ok("") | Err(_) => {
            Err(Error::invalid(format!("{SETTING}: {} holds no text", path.display())))
        }
        Ok(secret) => Ok(secret.to_owned()),
    };
    let secret = access.secret_file.as_deref().map(read).transpose()?;
    address.as_ref().map(|it| it.open(access, secret.as_deref())).transpose()
}
