fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=raft.proto");
    let descriptors = protox::compile(["raft.proto"], ["."])?;
    Ok(tonic_prost_build::configure().btree_map(".").compile_fds(descriptors)?)
}
