//! Tells a node that consumes for its clients how much memory each of them takes.

use std::sync::Arc;

/// Is told what one buffer holds, in bytes. The buffer is gone once this is dropped.
pub type Gauge = Box<dyn FnMut(usize) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Gauges(pub Option<Arc<dyn Fn() -> Gauge + Send + Sync>>);

impl Gauges {
    pub fn make(&self) -> Gauge {
        self.0.as_ref().map_or_else(|| Box::new(drop) as Gauge, |make| make())
    }
}
