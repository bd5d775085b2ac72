use std::error::Error;
use std::path::PathBuf;

const SERVICES: [&str; 4] = [
    "geminga/v1/admin.proto",
    "geminga/v1/messaging.proto",
    "geminga/v1/replication.proto",
    "geminga/v1/segments.proto",
];

/// The admin calls' results. They are also REST's and the command line's JSON, and may gain fields.
const REPORTS: [&str; 32] = [
    "AuditPage",
    "AuditRecord",
    "Backup",
    "BackupJob",
    "BackupList",
    "ClusterData",
    "ClusterList",
    "ClusterStatus",
    "CompactionStatus",
    "Explanation",
    "FoundTopics",
    "Grant",
    "Greeting",
    "History",
    "ImportNote",
    "ImportPlan",
    "ImportStatus",
    "InternalStats",
    "OffloadStatus",
    "PartitionedStats",
    "Policies",
    "Ranking",
    "ScalableLayout",
    "Schema",
    "SegmentInfo",
    "Tenant",
    "Topic",
    "TopicStats",
    "TopicSummary",
    "TransactionInfo",
    "TransactionList",
    "Usage",
];
/// Enums that the SDK exposes, and that may gain values.
const OPEN_ENUMS: [&str; 4] = ["AccessMode", "Policies", "Policy", "SubscriptionType"];
const OPEN_ATTRIBUTE: &str = r#"#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]"#;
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
    let read_back = "#[derive(serde::Deserialize)] #[serde(default)]";
    for name in ["AuditRecord", "ClusterData", "Greeting"] {
        builder = builder.message_attribute(format!(".geminga.v1.{name}"), read_back);
    }
    for (field, attribute) in [
        ("ClusterData.authentication_parameters", "#[serde(skip_serializing)]"),
        ("TopicStats.replication", "#[serde(skip)]"),
        ("TopicStats.replicators", r#"#[serde(rename = "replication")]"#),
    ] {
        builder = builder.field_attribute(format!(".geminga.v1.{field}"), attribute);
    }
    for name in OPEN_ENUMS {
        builder = builder.enum_attribute(format!(".geminga.v1.{name}"), OPEN_ATTRIBUTE);
    }
    builder.build_server(false).compile_fds(services.clone())?;

    // Apart, so that only the servers limit what they decode.
    std::fs::create_dir_all(out_dir.join("servers"))?;
    tonic_prost_build::configure()
        .build_client(false)
        .codec_path("crate::bounded::ServerCodec")
        .extern_path(".geminga.v1", "crate::v1")
        .out_dir(out_dir.join("servers"))
        .compile_fds(services)?;
    let pulsar = protox::compile(["pulsar/commands.proto"], ["."])?;
    tonic_prost_build::configure().compile_fds(pulsar)?;
    Ok(())
}
