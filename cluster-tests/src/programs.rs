//! The programs with other projects' clients, which `make setup` installs or builds.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tokio::process::Command;

fn installed(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target").join(path);
    assert!(path.exists(), "{} is missing; run `make setup`", path.display());
    path
}

/// `path` is under `target`.
pub fn built(path: &str) -> Command {
    let mut command = Command::new(installed(path));
    command.kill_on_drop(true);
    command
}

pub fn python(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = built("venv/bin/python");
    command.args(args);
    command
}

/// `main` is a class of the Maven module, or a source file that uses the module's libraries.
pub fn java(module: &str, main: impl AsRef<OsStr>) -> Command {
    let options = format!("@{}", installed(&format!("java/{module}.args")).display());
    let mut command = Command::new("java");
    command.arg(options).arg(main).kill_on_drop(true);
    command
}
