//! How much memory Linux lets this process have.

use std::fs;
use std::path::Path;

/// Where the system does not say.
const ASSUMED_BYTES: usize = 4 << 30;

/// Blocks.
pub fn available() -> usize {
    least_limit(|path| fs::read_to_string(path).ok())
}

fn least_limit(read: impl Fn(&Path) -> Option<String>) -> usize {
    let physical = read(Path::new("/proc/meminfo")).and_then(|text| {
        let kib =
            text.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"))?;
        kib.trim().parse().ok().map(|kib: usize| kib << 10)
    });
    let mut least = physical.unwrap_or(ASSUMED_BYTES);
    for line in read(Path::new("/proc/self/cgroup")).unwrap_or_default().lines() {
        let (root, group, file) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", group, "memory.max"),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"),
            _ => continue,
        };
        // A parent's limit counts too, and a container sees its own group as the root.
        let limits = Path::new(group.trim_start_matches('/')).ancestors().filter_map(|group| {
            read(&Path::new(root).join(group).join(file))?.trim().parse::<usize>().ok()
        });
        least = limits.fold(least, usize::min);
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        let with = |files: &[(&str, &str)]| {
            let machine = [("/proc/meminfo", "MemTotal:      8 kB\nMemFree: 1 kB\n")];
            least_limit(|path| {
                let mut files = machine.iter().chain(files);
                files.find(|(name, _)| path == Path::new(name)).map(|(_, text)| text.to_string())
            })
        };
        assert_eq!(with(&[]), 8192);
        let service = [
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/memory.max", "5000\n"),
        ];
        assert_eq!(with(&service), 5000);
        let container = [
            ("/proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n"),
        ];
        assert_eq!(with(&container), 4096);
    }
}
