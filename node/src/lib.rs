//! The `geminga` command: a node, and the tools that talk to one. Applications should depend on
//! `geminga-client` instead.

#![recursion_limit = "256"]

mod auth;
mod broker;
mod cli;
mod grpc;
mod http;
mod listen;
mod memory;
mod pulsar;
mod records;
mod segment;
mod serve;
mod settings;
mod stable_hash;
mod text;
mod time;

pub use cli::main;
