//! The architectures of a release, and what an ELF file says of itself.

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::abi::{DT_NEEDED, EM_AARCH64, EM_X86_64};
use elf::endian::AnyEndian;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arch {
    /// As Rust, `uname -m` and QEMU name it.
    pub name: &'static str,
    /// As Debian, OCI and krew name it.
    pub platform: &'static str,
    /// The dynamic loader's path in an image.
    pub loader: &'static str,
    elf_machine: u16,
}

pub const X86_64: Arch = Arch {
    name: "x86_64",
    platform: "amd64",
    loader: "lib64/ld-linux-x86-64.so.2",
    elf_machine: EM_X86_64,
};
pub const AARCH64: Arch = Arch {
    name: "aarch64",
    platform: "arm64",
    loader: "lib/ld-linux-aarch64.so.1",
    elf_machine: EM_AARCH64,
};
pub const ALL: [Arch; 2] = [X86_64, AARCH64];

impl Arch {
    pub fn is_host(self) -> bool {
        self.name == std::env::consts::ARCH
    }

    /// Whether `file` is a program or library for some other architecture.
    pub fn is_foreign(self, file: &[u8]) -> bool {
        file.starts_with(&elf::abi::ELFMAGIC)
            && !ElfBytes::<AnyEndian>::minimal_parse(file)
                .is_ok_and(|elf| elf.ehdr.e_machine == self.elf_machine)
    }
}

/// The shared libraries that a program or library names. A static program names none.
pub fn needed_libraries(file: &[u8]) -> Result<Vec<String>> {
    let common = ElfBytes::<AnyEndian>::minimal_parse(file)?.find_common_data()?;
    let entries = common.dynamic.iter().flat_map(|table| table.iter());
    entries
        .filter(|entry| entry.d_tag == DT_NEEDED)
        .map(|entry| {
            let names = common.dynsyms_strs.context("no table of dynamic names")?;
            Ok(names.get(entry.d_val() as usize)?.to_owned())
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_foreign_to_the_other_architecture() {
        let program = std::fs::read("/bin/sh").unwrap();
        for arch in ALL {
            assert_eq!(arch.is_foreign(&program), !arch.is_host(), "{}", arch.name);
            assert!(!arch.is_foreign(b"plain text"));
            assert!(arch.is_foreign(&program[..20]), "a cut-off program runs nowhere");
        }
        assert!(needed_libraries(&program).unwrap().contains(&"libc.so.6".to_owned()));
    }
}
