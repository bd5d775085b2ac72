//! One simulated process: a runtime whose time passes only when it is given some.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;
use tokio::time::{Instant, advance, sleep_until};

/// Dropping it is kill -9.
pub struct Host {
    /// Before the runtime, which its tasks may use as they are dropped.
    local: Option<LocalSet>,
    runtime: Runtime,
    /// Its clock's reading at the simulation's time `started_at`.
    origin: Instant,
    started_at: Duration,
}

impl Host {
    pub fn start(now: Duration, main: impl Future<Output = ()> + 'static) -> Self {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (local, origin) = (LocalSet::new(), runtime.block_on(async { Instant::now() }));
        local.spawn_local(main);
        Self { local: Some(local), runtime, origin, started_at: now }
    }

    /// Runs from `now` to `until`. If it was given no time before that, it has been paused.
    pub fn run(&self, now: Duration, until: Duration) {
        let [now, until] = [now, until].map(|time| self.origin + (time - self.started_at));
        let tick = async {
            if now > Instant::now() {
                advance(now - Instant::now()).await;
            }
            sleep_until(until).await;
        };
        self.local.as_ref().expect("it is taken only when dropped").block_on(&self.runtime, tick);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _context = self.runtime.enter();
        self.local = None;
    }
}
