//! Prometheus's text format, for the series that are written at each scrape.

use std::fmt::Write;

/// It is no counter, whatever Pulsar calls it.
pub const OPEN_ON_TOPIC: &str = "pulsar_txn_tb_active_total";

/// `samples` are labels and values. Without any, the family is left out.
pub fn family(
    name: String,
    help: &'static str,
    samples: impl Iterator<Item = (String, f64)>,
) -> impl Iterator<Item = String> {
    let kind = match name.rsplit('_').next() {
        Some("total") if name == OPEN_ON_TOPIC => "untyped",
        Some("total") => "counter",
        // Pulsar's names, but Prometheus keeps that suffix for histograms.
        Some("count") => "untyped",
        _ => "gauge",
    };
    let mut head = Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
    samples.map(move |(labels, value)| {
        let mut line = head.take().unwrap_or_default();
        // A rate that has died away would otherwise run to hundreds of digits.
        _ = writeln!(line, "{name}{{{labels}}} {}", (value * 1e3).round() / 1e3);
        line
    })
}

pub fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}
