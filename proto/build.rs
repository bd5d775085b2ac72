use std::error::Error;
use std::path::PathBuf;

const SERVICES: [&str; 3] =
    ["geminga/v1/admin.proto", "geminga/v1/messaging.proto", "geminga/v1/segments.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=geminga");
    println!("cargo::rerun-if-changed=pulsar");

    let services = protox::compile(SERVICES, ["."])?;
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out_dir.join("descriptors.bin"), prost::Message::encode_to_vec(&services))?;
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(services)?;
    tonic_prost_build::configure().compile_fds(protox::compile(["pulsar/entry.proto"], ["."])?)?;
    Ok(())
}
