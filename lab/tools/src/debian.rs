//! Debian's packages: installed on the machine, or only unpacked into the cache.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{cache_dir, cached, on_path, require_root, run};

/// Makes sure that each program is on PATH, installing the package named beside it if it is not.
pub fn system_programs(programs: &[(&str, &str)]) -> Result<()> {
    let missing = || -> Vec<&str> {
        let absent = programs.iter().filter(|(program, _)| on_path(program).is_none());
        absent.map(|(_, package)| *package).collect()
    };
    if missing().is_empty() {
        return Ok(());
    }
    let _apt = lock_apt()?;
    let packages = missing();
    if packages.is_empty() {
        return Ok(());
    }
    if on_path("apt-get").is_none() || require_root("apt-get").is_err() {
        bail!(
            "install these with your package manager, then run this again: {}",
            packages.join(" ")
        );
    }
    eprintln!("installing {}", packages.join(" "));
    run(&mut apt_get("update"))?;
    run(apt_get("install").args(["--yes", "--no-install-recommends"]).args(packages))?;
    Ok(())
}

/// Unpacks `packages`, and those of their dependencies that this machine lacks, without installing
/// them. Returns the folder that stands for `/`; run its programs with [`library_path`].
pub fn debian_unpacked(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let dir = cached(name, &packages.join(" "), |dir| {
        let _apt = lock_apt()?;
        download_and_unpack(dir, &[], packages)
    })?;
    Ok(dir.join("root"))
}

/// Unpacks `packages` with every dependency, for one of Debian's architectures such as `arm64`.
/// Returns the folder that stands for `/`.
pub fn debian_root(name: &str, arch: &str, packages: &[&str]) -> Result<PathBuf> {
    let dir = cached(&format!("{name}-{arch}"), &packages.join(" "), |dir| {
        // A state of its own makes apt see an empty machine, and leaves the real one alone.
        let (lists, status) = (dir.join("lists"), dir.join("status"));
        fs::create_dir_all(lists.join("partial"))?;
        File::create(&status)?;
        let options = [
            format!("-oAPT::Architecture={arch}"),
            format!("-oAPT::Architectures={arch}"),
            format!("-oDir::State::lists={}", lists.display()),
            format!("-oDir::State::status={}", status.display()),
            format!("-oDir::Cache={}", dir.display()),
        ];
        download_and_unpack(dir, &options, packages)
    })?;
    Ok(dir.join("root"))
}

fn download_and_unpack(dir: &Path, options: &[String], packages: &[&str]) -> Result<()> {
    on_path("apt-get").context("this needs a Debian or Ubuntu machine")?;
    let archives = dir.join("archives");
    fs::create_dir_all(archives.join("partial"))?;
    run(apt_get("update").args(options))?;
    run(apt_get("install")
        .args(["--yes", "--download-only", "--reinstall", "--no-install-recommends"])
        .arg(format!("-oDir::Cache::archives={}", archives.display()))
        .args(options)
        .args(packages))?;
    unpack_all(&archives, &dir.join("root"))
}

/// `LD_LIBRARY_PATH` for the programs under a folder from [`debian_unpacked`].
pub fn library_path(root: &Path) -> OsString {
    let (root, arch) = (root.display(), std::env::consts::ARCH);
    format!("{root}/usr/lib/{arch}-linux-gnu:{root}/lib/{arch}-linux-gnu").into()
}

fn unpack_all(archives: &Path, root: &Path) -> Result<()> {
    for entry in fs::read_dir(archives)? {
        let archive = entry?.path();
        if archive.extension().is_some_and(|extension| extension == "deb") {
            run(Command::new("dpkg-deb").arg("--extract").arg(&archive).arg(root))?;
            fs::remove_file(archive)?;
        }
    }
    Ok(())
}

fn apt_get(verb: &str) -> Command {
    let mut command = Command::new("apt-get");
    command.env("DEBIAN_FRONTEND", "noninteractive").args([
        "-qq",
        "-oDPkg::Lock::Timeout=300",
        verb,
    ]);
    command
}

/// `apt-get update` fails at once when another one runs.
fn lock_apt() -> Result<File> {
    let lock = File::create(cache_dir()?.join("apt.lock"))?;
    lock.lock()?;
    Ok(lock)
}
