//! The protocols that clients speak. They translate for `broker` and `admin`, and hold no rules.

pub mod grpc;
pub mod http;
pub mod listen;
pub mod pulsar;
