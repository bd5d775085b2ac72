//! A progress bar for chunked messages. It shows only if standard error is a terminal.

use std::time::Duration;

use geminga_client::ChunkProgress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

/// Shows the bar, while there is a message under way, until `work` is done.
pub async fn with_bar<T>(progress: ChunkProgress, work: impl Future<Output = T>) -> T {
    let draw = async {
        let mut bar = None;
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            let Some((done, total)) = progress.get() else {
                bar = None;
                continue;
            };
            let bar = bar.get_or_insert_with(new_bar);
            bar.set_length(total);
            bar.set_position(done);
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = draw => never,
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")
        .expect("the template is valid");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
