//! The protocols that clients speak. They translate for `broker` and `admin`, and hold no rules.
//! `import` speaks two of them as a client.

pub mod grpc;
pub mod http;
pub mod import;
pub mod listen;
pub mod pulsar;
