//! A build script that generates what Soong's `rust_protobuf` does: one module for each file.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::var("PROTO_DIR")?;
    println!("cargo::rerun-if-changed={folder}");
    let mut codegen = protobuf_codegen::Codegen::new();
    for entry in std::fs::read_dir(&folder)? {
        codegen.input(entry?.path());
    }
    Ok(codegen.pure().include(folder).cargo_out_dir("proto").run()?)
}
