//! Generates the protobuf and AIDL code for Cargo builds. Soong has its own modules for both.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Elsewhere the program reads captures and drives adb, and nothing records.
    if !["linux", "android"].contains(&&*std::env::var("CARGO_CFG_TARGET_OS")?) {
        println!("cargo::rustc-cfg=analysis_only");
    }

    println!("cargo::rerun-if-changed=proto");
    let mut protos = Vec::new();
    for entry in std::fs::read_dir("proto")? {
        protos.push(entry?.path());
    }
    protos.sort();
    protobuf_codegen::Codegen::new()
        .pure()
        .include("proto")
        .inputs(protos)
        .cargo_out_dir("proto")
        .run()?;

    #[cfg(feature = "host")]
    {
        let schemas = ["pprof", "perfetto"].map(|it| format!("src/analysis/export/{it}.proto"));
        schemas.iter().for_each(|schema| println!("cargo::rerun-if-changed={schema}"));
        let mut codegen = protobuf_codegen::Codegen::new();
        // Without reflection, which only makes the build longer.
        codegen.pure().customize(protobuf_codegen::Customize::default().lite_runtime(true));
        codegen.include("src/analysis/export").inputs(schemas).cargo_out_dir("export").run()?;
    }

    #[cfg(feature = "rsbinder")]
    {
        println!("cargo::rerun-if-changed=aidl");
        rsbinder_aidl::Builder::new().source("aidl").output("aidl.rs").generate()?;
        // For the test of a client that was built against the first release.
        let released = rsbinder_aidl::Builder::new().source("tests/released/0.1.0/aidl");
        released.output("released_aidl.rs").generate()?;
    }
    Ok(())
}
