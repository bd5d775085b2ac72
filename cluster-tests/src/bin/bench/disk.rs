//! The limit: three processes that append to a file each, and sync after each write.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::loads::{Figures, Latencies, payload};

/// Makes this program one of those processes: `BYTES MILLISECONDS`.
pub const APPENDER: &str = "BENCH_APPENDER";

/// So that one run does not pay for what the last has written or deleted.
pub fn settle() {
    rustix::fs::syncfs(File::open(std::env::temp_dir()).unwrap()).unwrap();
}

pub fn measure(time: Duration) -> Figures {
    let (large, small) = (run_three(1 << 20, time), run_three(1024, time / 5));
    let mean =
        |each: &[[f64; 3]], index| each.iter().map(|it: &[f64; 3]| it[index]).sum::<f64>() / 3.0;
    Figures::from([("mib", mean(&large, 0)), ("p50", mean(&small, 1)), ("p99", mean(&small, 2))])
}

/// Each one's MiB/s, and its median and 99th percentile in milliseconds.
fn run_three(size: usize, time: Duration) -> [[f64; 3]; 3] {
    settle();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(APPENDER, format!("{size} {}", time.as_millis())).stdout(Stdio::piped());
    let children = [(); 3].map(|()| command.spawn().unwrap());
    children.map(|child| serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap())
}

pub fn append(order: &str) {
    let (size, millis) = order.split_once(' ').unwrap();
    let (size, time) = (size.parse().unwrap(), Duration::from_millis(millis.parse().unwrap()));
    let (mut file, mut latencies) = (tempfile::NamedTempFile::new().unwrap(), Latencies::new());
    payload(0, size);
    let (started, mut count) = (Instant::now(), 0);
    while started.elapsed() < time {
        let before = Instant::now();
        file.write_all(&payload(count, size)).unwrap();
        file.as_file().sync_data().unwrap();
        latencies.add(before.elapsed());
        count += 1;
    }
    let mib = count as f64 * size as f64 / f64::from(1 << 20) / started.elapsed().as_secs_f64();
    println!("{:?}", [mib, latencies.millis(0.5), latencies.millis(0.99)]);
}
