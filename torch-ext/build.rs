//! Compiles the C++ shim against the libtorch that torch-sys found.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let libraries = PathBuf::from(std::env::var("DEP_TCH_LIBTORCH_LIB")?);
    let headers = libraries.with_file_name("include");
    let mut sources = Vec::new();
    for entry in std::fs::read_dir("csrc")? {
        sources.push(entry?.path());
    }
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "cpp"));
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .flag("-fopenmp")
        .flags(["-isystem".as_ref(), headers.as_os_str()])
        .files(sources)
        .try_compile("espalier_shim")?;
    // For this crate's own tests.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", libraries.display());
    println!("cargo::rerun-if-changed=csrc");
    Ok(())
}
