//! The `geminga` command, built from this package so that tests never run a stale one.

fn main() {
    geminga::main()
}
