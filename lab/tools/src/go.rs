//! Go, for the vCenter simulator.

use std::process::Command;

use anyhow::Result;

/// One of Debian's Go tools, such as `go` or `gofmt`, set up to find govmomi.
pub fn go_tool(name: &str) -> Result<Command> {
    let packages =
        ["golang-go", "golang-github-vmware-govmomi-dev", "golang-github-google-uuid-dev"];
    let root = crate::debian_unpacked("govmomi", &packages)?;
    // Where the machine has Go already, only the link to it was unpacked.
    let unpacked = root.join("usr/lib/go/bin").join(name);
    let mut command =
        Command::new(if unpacked.exists() { unpacked } else { format!("/usr/bin/{name}").into() });
    command
        .env("GOPATH", root.join("usr/share/gocode"))
        .env("GOCACHE", crate::cache_dir()?.join("go-build"));
    command.envs([("GO111MODULE", "off"), ("CGO_ENABLED", "0")]);
    command.env_remove("GOROOT");
    Ok(command)
}
