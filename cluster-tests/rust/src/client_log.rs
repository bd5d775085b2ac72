//! The client's errors, many of which it only logs.

use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};

struct Errors(Mutex<String>);

static ERRORS: Errors = Errors(Mutex::new(String::new()));

pub fn install() {
    log::set_logger(&ERRORS).expect("the first logger");
    log::set_max_level(LevelFilter::Error);
}

/// Whether the client has logged this text in the calling scenario.
pub fn contains(text: &str) -> bool {
    let errors = ERRORS.0.lock().unwrap();
    errors.lines().any(|line| line.starts_with(&label()) && line.contains(text))
}

fn label() -> String {
    format!("[{}]", std::thread::current().name().unwrap_or_default())
}

impl Log for Errors {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let line = format!("{} {}\n", label(), record.args());
        // A lost connection brings one of these for each send in flight.
        if line.contains("response has been canceled") {
            return;
        }
        eprint!("{line}");
        self.0.lock().unwrap().push_str(&line);
    }

    fn flush(&self) {}
}
