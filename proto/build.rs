use std::error::Error;
use std::path::PathBuf;

const SERVICES: [&str; 3] =
    ["geminga/v1/admin.proto", "geminga/v1/messaging.proto", "geminga/v1/segments.proto"];

/// The admin calls' results. They are also REST's and the command line's JSON, and may gain fields.
const REPORTS: [&str; 12] = [
    "ClusterStatus",
    "CompactionStatus",
    "Grant",
    "InternalStats",
    "PartitionedStats",
    "Policies",
    "ScalableLayout",
    "SegmentInfo",
    "Tenant",
    "Topic",
    "TopicStats",
    "TopicSummary",
];
const REPORT_ATTRIBUTES: &str = r#"
    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
    #[non_exhaustive]
"#;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=geminga");
    println!("cargo::rerun-if-changed=pulsar");

    let services = protox::compile(SERVICES, ["."])?;
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out_dir.join("descriptors.bin"), prost::Message::encode_to_vec(&services))?;
    let mut builder = tonic_prost_build::configure().bytes(".").btree_map(".");
    for report in REPORTS {
        builder = builder.message_attribute(format!(".geminga.v1.{report}"), REPORT_ATTRIBUTES);
    }
    builder.compile_fds(services)?;
    let pulsar = protox::compile(["pulsar/commands.proto"], ["."])?;
    tonic_prost_build::configure().compile_fds(pulsar)?;
    Ok(())
}
