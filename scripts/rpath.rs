//! The build script of every crate whose binaries or tests load libtorch: it lets them find it with no
//! `LD_LIBRARY_PATH`. Such a crate must depend on `torch-sys` directly, to be told where libtorch is.

fn main() -> Result<(), std::env::VarError> {
    let built_against = std::env::var("DEP_TCH_LIBTORCH_LIB")?;
    // The first is where `make dist` puts it, wherever its tarball is unpacked.
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../libtorch/torch/lib:{built_against}");
    // Unlike the older kind of entry, this one yields to `LD_LIBRARY_PATH`.
    println!("cargo::rustc-link-arg=-Wl,--enable-new-dtags");
    println!("cargo::rerun-if-env-changed=DEP_TCH_LIBTORCH_LIB");
    Ok(())
}
