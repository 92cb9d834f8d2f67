//! The OCI image: unmoor, the filesystem tools that the driver runs, their libraries, and CA
//! certificates. It has no shell and no package manager.

use std::collections::btree_map::Entry;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::VERSION;
use crate::arch::{Arch, needed_libraries};
use crate::archive::{Files, gzip, sha256, tar};

/// The chart's default `image.repository`.
pub const REPOSITORY: &str = "localhost/unmoor";
pub const PROGRAM: &str = "usr/bin/unmoor";
const TOOLS: [&str; 6] = ["mkfs.ext2", "mkfs.ext3", "mkfs.ext4", "e2fsck", "resize2fs", "mkfs.xfs"];
const PACKAGES: [&str; 3] = ["e2fsprogs", "xfsprogs", "ca-certificates"];
/// The packages whose files end up in the image, for their licences.
pub const CREDITED: [&str; 10] = [
    "ca-certificates",
    "e2fsprogs",
    "gcc-12-base",
    "libblkid1",
    "libc6",
    "libcom-err2",
    "libinih1",
    "liburcu8",
    "libuuid1",
    "xfsprogs",
];

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// An OCI archive with one image for each architecture's `unmoor`.
pub fn build(programs: &[(Arch, &Path)]) -> Result<Vec<u8>> {
    let mut layout = Files::new();
    let mut manifests = Vec::new();
    for &(arch, program) in programs {
        manifests.push(add_image(&mut layout, arch, &contents(arch, program)?)?);
    }
    let index = |manifests| json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests});
    let mut named = add_blob(&mut layout, INDEX, index(manifests).to_string().into());
    named["annotations"] = json!({
        "io.containerd.image.name": format!("{REPOSITORY}:{VERSION}"),
        "org.opencontainers.image.ref.name": VERSION,
    });
    layout.insert("index.json".into(), index(vec![named]).to_string().into());
    layout.insert("oci-layout".into(), json!({"imageLayoutVersion": "1.0.0"}).to_string().into());
    tar(&layout)
}

fn add_image(layout: &mut Files, arch: Arch, contents: &Files) -> Result<Value> {
    let layer = tar(contents)?;
    let config = json!({
        "architecture": arch.platform,
        "os": "linux",
        "config": {
            "Entrypoint": [format!("/{PROGRAM}")],
            "Env": ["PATH=/usr/sbin:/usr/bin"],
            "Labels": {
                "org.opencontainers.image.title": "unmoor",
                "org.opencontainers.image.version": VERSION,
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": add_blob(layout, "application/vnd.oci.image.config.v1+json", config.to_string().into()),
        "layers": [add_blob(layout, "application/vnd.oci.image.layer.v1.tar+gzip", gzip(&layer)?)],
    });
    let mut descriptor = add_blob(layout, MANIFEST, manifest.to_string().into());
    descriptor["platform"] = json!({"architecture": arch.platform, "os": "linux"});
    Ok(descriptor)
}

fn add_blob(layout: &mut Files, media_type: &str, content: Vec<u8>) -> Value {
    let (digest, size) = (sha256(&content), content.len());
    layout.insert(format!("blobs/sha256/{digest}"), content);
    json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size})
}

fn contents(arch: Arch, program: &Path) -> Result<Files> {
    let root = lab_tools::debian_root("image-tools", arch.platform, &PACKAGES)?;
    let library_dir = format!("lib/{}-linux-gnu", arch.name);
    // Debian keeps some files under /usr and some beside it.
    let read = |path: &str| {
        fs::read(root.join(path))
            .or_else(|_| fs::read(root.join("usr").join(path)))
            .with_context(|| format!("Debian's packages for {} have no {path}", arch.platform))
    };

    let mut files = Files::from([(PROGRAM.to_owned(), fs::read(program)?)]);
    for tool in TOOLS {
        files.insert(format!("usr/sbin/{tool}"), read(&format!("sbin/{tool}"))?);
    }
    // glibc loads libgcc_s by name when a thread exits, so no program lists it.
    let mut wanted = vec!["libgcc_s.so.1".to_owned()];
    for program in files.values() {
        wanted.extend(needed_libraries(program)?);
    }
    while let Some(name) = wanted.pop() {
        if let Entry::Vacant(slot) = files.entry(format!("{library_dir}/{name}")) {
            let library = read(slot.key())?;
            wanted.extend(needed_libraries(&library)?);
            slot.insert(library);
        }
    }
    let loader = arch.loader.rsplit('/').next().unwrap_or_default();
    files.insert(arch.loader.into(), read(&format!("{library_dir}/{loader}"))?);

    files.insert("etc/mke2fs.conf".into(), read("etc/mke2fs.conf")?);
    files.insert("etc/ssl/certs/ca-certificates.crt".into(), certificates(&root)?);
    for package in CREDITED {
        let path = format!("usr/share/doc/{package}/copyright");
        files.insert(path.clone(), read(&path)?);
    }
    let licence = fs::read(lab_tools::project_root().join("LICENSE"))?;
    files.insert("usr/share/doc/unmoor/LICENSE".into(), licence);
    Ok(files)
}

fn certificates(root: &Path) -> Result<Vec<u8>> {
    let mut bundle = Vec::new();
    let folder = root.join("usr/share/ca-certificates/mozilla");
    for entry in walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        bundle.extend(fs::read(entry?.path())?);
    }
    Ok(bundle)
}
