//! Stored records: one byte of format version, then a protobuf message.

use bytes::Bytes;
use prost::Message;

use crate::{Error, Result};

/// A message that is stored, and so must say which format it is in.
pub trait Versioned: Message + Default {
    /// Names the record in errors.
    const NAME: &'static str;
    /// Raise it when older releases would misread the record.
    const VERSION: u8 = 1;

    fn to_stored(&self) -> Bytes {
        self.to_stored_as(Self::VERSION)
    }

    /// For a record that stays in an older format until the cluster's feature level has risen.
    fn to_stored_as(&self, version: u8) -> Bytes {
        let mut stored = Vec::with_capacity(1 + self.encoded_len());
        stored.push(version);
        self.encode(&mut stored).expect("a Vec grows as needed");
        stored.into()
    }

    fn from_stored(stored: &[u8]) -> Result<Self> {
        let Some((&version, body)) = stored.split_first() else {
            return Err(Error::corrupt(format!("a stored {} is empty", Self::NAME)));
        };
        check_version(Self::NAME, version.into(), Self::VERSION.into())?;
        Self::decode(body)
            .map_err(|error| Error::corrupt(format!("a stored {} is damaged: {error}", Self::NAME)))
    }
}

/// Refuses data that a newer release wrote.
pub fn check_version(what: &str, found: u32, newest_known: u32) -> Result<()> {
    if found <= newest_known {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "the {what} has format version {found}, but this release reads up to version \
             {newest_known}; run a newer Geminga"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::Position;

    impl Versioned for Position {
        const NAME: &'static str = "position";
    }

    #[test]
    fn a_newer_record_is_refused() {
        let position = Position { ledger: 7, entry: 9 };
        let mut stored = position.to_stored().to_vec();
        assert_eq!(Position::from_stored(&stored), Ok(position));
        stored[0] = 2;
        let error = Position::from_stored(&stored).unwrap_err();
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
}
