//! The output of commands run on a node: its mounts and its block devices.

pub mod devices;
pub mod mounts;

/// What lsblk, findmnt and multipath draw their trees with, in Unicode and in ASCII.
const TREE: &[char] = &[' ', '│', '├', '└', '─', '┌', '┬', '┈', '▶', '|', '`', '-', ',', '>', '\''];

/// `8:16`.
fn device_number(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(':')?;
    Some((major.trim().parse().ok()?, minor.trim().parse().ok()?))
}
