//! The `geminga` command: a node, and the tools that talk to one. Applications should depend on
//! `geminga-client` instead.
//!
//! Each module is a layer, and imports only from those below it; `layers.rs` has the order.

#![recursion_limit = "256"]

mod admin;
mod audit;
mod auth;
mod broker;
mod catalog;
mod cli;
mod clock;
mod cluster;
mod frontend;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod layers;
mod model;
mod quota;
mod reload;
mod restore;
mod runtime;
mod segment;
mod serve;
mod services;
mod settings;
#[cfg(test)]
mod sim;

pub use cli::main;
