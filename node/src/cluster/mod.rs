//! This node among the others: who owns each segment, and how to reach them and other clusters.

mod contact;
mod copy_call;
mod forwarding;
mod ownership;
mod peers;
pub mod remote;
pub mod shedding;

pub use contact::Contact;
pub use copy_call::{MAX_LANES, Requests, Responses, open_copy_call};
pub use forwarding::{FORWARDED_HEADER, Forwarding, admin_stub, forwarded};
pub use ownership::{Claim, LiveNode, Ownership, probe_by_tcp};
pub use peers::{Peer, Peers};
