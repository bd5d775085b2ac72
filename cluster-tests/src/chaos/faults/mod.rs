//! What is done to the cluster.

mod damage;
mod inject;
mod membership;
mod nodes;
mod schedule;

pub use nodes::Nodes;
pub use schedule::{Fault, Schedule, Strike, Target};
