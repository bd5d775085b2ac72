use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How long any one step may take, on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await? {
        ensure!(Instant::now() < deadline, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

#[track_caller]
pub fn refused<T>(outcome: Result<T>, reason: &str) {
    let Err(error) = outcome else { panic!("succeeded, but should be refused with {reason}") };
    assert!(format!("{error:#}").contains(reason), "wanted {reason}, got {error:#}");
}
