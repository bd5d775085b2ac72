fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=storage.proto");
    let descriptors = protox::compile(["storage.proto"], ["."])?;
    Ok(tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(descriptors)?)
}
