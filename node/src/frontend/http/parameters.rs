//! The parameters that routes of many kinds share.

use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Deserialize, IntoParams)]
pub struct Force {
    #[serde(default)]
    pub force: bool,
}

#[derive(Deserialize, IntoParams)]
pub struct Number {
    pub number: u64,
}
