fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=records.proto");
    let mut descriptors = protox::compile(["records.proto"], [".", "../proto"])?;
    // The imported files are `geminga-proto`'s to generate.
    descriptors.file.iter_mut().for_each(|file| file.service.clear());
    let builder = tonic_prost_build::configure().btree_map(".");
    Ok(builder.extern_path(".geminga.v1", "::geminga_proto::v1").compile_fds(descriptors)?)
}
