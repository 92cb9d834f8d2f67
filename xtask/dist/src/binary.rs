//! Static builds of `unmoor`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lab_tools::{debian_root, debian_unpacked, library_path, show, target_dir};

use crate::arch::{AARCH64, Arch};

const ARM_TARGET: &str = "aarch64-unknown-linux-gnu";

/// Builds for `arch` and returns the program's path.
pub fn build(arch: Arch) -> Result<PathBuf> {
    let mut cargo = lab_tools::cargo("rustc --locked --release --package unmoor");
    let output = if arch.is_host() {
        target_dir().join("release")
    } else {
        ensure!(arch == AARCH64, "a release is built on an x86_64 machine");
        // Another compiler: a folder of its own keeps it from replacing the host's build scripts.
        let cross_dir = target_dir().join("cross");
        cargo.args(["--target", ARM_TARGET, "--target-dir"]).arg(&cross_dir);
        use_arm_toolchain(&mut cargo)?;
        cross_dir.join(ARM_TARGET).join("release")
    };
    // Only the last link differs from a plain release build, so the two share their dependencies.
    show(cargo.args(["--", "-Ctarget-feature=+crt-static"]))?;
    Ok(output.join("unmoor"))
}

/// Debian's compiler with its own ARM standard library and cross gcc, none of them installed, so
/// that a release needs no rustup target.
fn use_arm_toolchain(cargo: &mut Command) -> Result<()> {
    let packages =
        ["rustc-web", "libstd-rust-web-dev", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"];
    let root = debian_unpacked("cross-compiler", &packages)?;
    let arm = debian_root("rust-std", AARCH64.platform, &["libstd-rust-web-dev"])?;
    let library = Path::new("usr/lib/rustlib").join(ARM_TARGET);
    if !root.join(&library).exists() {
        std::os::unix::fs::symlink(arm.join(&library), root.join(&library))
            .context("linking ARM's standard library into the compiler")?;
    }
    let gcc = root.join("usr/bin/aarch64-linux-gnu-gcc");
    let sysroot = format!("--sysroot={}", root.display());
    cargo
        .env("LD_LIBRARY_PATH", library_path(&root))
        .env("RUSTC", root.join("usr/bin/rustc"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &gcc)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", format!("-Clink-arg={sysroot}"))
        .env("CC_aarch64_unknown_linux_gnu", &gcc)
        .env("AR_aarch64_unknown_linux_gnu", root.join("usr/bin/aarch64-linux-gnu-ar"))
        .env("CFLAGS_aarch64_unknown_linux_gnu", sysroot);
    Ok(())
}
