//! Other brokers, which `scripts/setup peers` installs.

pub mod pulsar;
mod servers;

pub use servers::Servers;
