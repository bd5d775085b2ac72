//! Operations that must cost what they change, not what exists. Each is measured at its usual
//! size and at ten times that, on nodes of its own.

mod clearing;
mod deletion;
mod dispatch;

use futures::future::LocalBoxFuture;

use crate::loads::Figures;

const CASES: &[Case] = &[
    dispatch::KEY_SHARED,
    deletion::PARTITIONS,
    clearing::TOPICS,
    dispatch::SCRAPES,
    dispatch::DELAYS,
];

pub struct Case {
    /// For `--cases`.
    pub name: &'static str,
    /// What the size counts.
    pub grows: &'static str,
    pub usual: u64,
    /// Takes the binary and the size.
    pub measure: fn(&str, u64) -> LocalBoxFuture<'_, Figures>,
}

pub fn names() -> Vec<&'static str> {
    CASES.iter().map(|case| case.name).collect()
}

/// With no names, every case.
pub async fn compare(binary: &str, names: &[String]) {
    println!("\n| what grows | sizes | figure | at each size |\n|---|---|---|---|");
    let is_chosen = |case: &&Case| names.is_empty() || names.iter().any(|name| name == case.name);
    for &Case { grows, usual, measure, .. } in CASES.iter().filter(is_chosen) {
        let (small, large) = (measure(binary, usual).await, measure(binary, 10 * usual).await);
        for (figure, small) in small {
            let (tenfold, large) = (10 * usual, large[figure]);
            println!("| {grows} | {usual}, {tenfold} | {figure} | {small:.2}, {large:.2} |");
        }
    }
}
