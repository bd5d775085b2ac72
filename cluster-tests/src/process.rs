//! What Linux says that a process has used.

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn peak_kib(self) -> u64 {
        self.field("status", "VmHWM:")
    }

    pub fn resident_kib(self) -> u64 {
        self.field("status", "VmRSS:")
    }

    /// What it has caused to be written to disks, in whole pages.
    pub fn written_bytes(self) -> u64 {
        self.field("io", "write_bytes:")
    }

    /// What it has read from files, whether or not the page cache had it.
    pub fn read_bytes(self) -> u64 {
        self.field("io", "rchar:")
    }

    pub fn cpu_seconds(self) -> f64 {
        const TICKS_PER_SECOND: f64 = 100.0;
        let stat = self.file("stat");
        let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
    }

    fn field(self, file: &str, name: &str) -> u64 {
        let text = self.file(file);
        let line = text.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    fn file(self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.0)).unwrap()
    }
}
