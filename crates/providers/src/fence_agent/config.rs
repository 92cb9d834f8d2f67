//! The file that gives each node its agent and options. It holds passwords, so no error quotes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::Deserialize;

use crate::shared::{lock, read_config};
use crate::{Error, Map, Result};

/// Options that would choose the action for us, or report an unknown machine as off.
const FORBIDDEN: [&str; 3] = ["action", "option", "missing_as_off"];

/// How to reach one machine's power switch.
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    pub agent: String,
    pub options: Map,
}

type Devices = Arc<BTreeMap<String, Device>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    defaults: Option<Map>,
    nodes: BTreeMap<String, Option<Map>>,
}

/// Follows the file, so that a changed Secret needs no restart.
pub struct ConfigFile {
    path: PathBuf,
    loaded: Mutex<(Option<(SystemTime, u64)>, Devices)>,
}

impl ConfigFile {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { loaded: Mutex::new((version(path), load(path)?)), path: path.to_owned() })
    }

    pub fn devices(&self) -> Devices {
        let (now, mut loaded) = (version(&self.path), lock(&self.loaded));
        if std::mem::replace(&mut loaded.0, now) != now {
            match load(&self.path) {
                Ok(devices) => loaded.1 = devices,
                Err(error) => tracing::error!(%error, "keeping the fence agents' earlier options"),
            }
        }
        loaded.1.clone()
    }

    pub fn device(&self, node: &str) -> Result<Device> {
        let missing = || {
            Error::invalid(format!("node {node} is not among the nodes in {}", self.path.display()))
        };
        self.devices().get(node).cloned().ok_or_else(missing)
    }
}

fn version(path: &Path) -> Option<(SystemTime, u64)> {
    let file = std::fs::metadata(path).ok()?;
    Some((file.modified().ok()?, file.len()))
}

fn load(path: &Path) -> Result<Devices> {
    parse(&read_config("--cloud-config", path)?)
        .map_err(|error| error.context(format!("--cloud-config {}", path.display())))
}

fn parse(text: &str) -> Result<Devices> {
    let written: Written = serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|place| format!("line {}: ", place.line())).unwrap_or_default();
        Error::invalid(format!("{place}expected YAML with `nodes` and, if wanted, `defaults`, each option a name with one value"))
    })?;
    let mut devices = BTreeMap::<String, Device>::new();
    for (node, own) in written.nodes {
        let device = device([&written.defaults, &own])
            .map_err(|error| error.context(format!("node {node}")))?;
        if let Some((twin, _)) = devices.iter().find(|(_, other)| **other == device) {
            return Err(Error::invalid(format!(
                "nodes {twin} and {node} have the same options, and so the same power switch"
            )));
        }
        devices.insert(node, device);
    }
    Ok(Arc::new(devices))
}

fn device(layers: [&Option<Map>; 2]) -> Result<Device> {
    let mut options = Map::new();
    for (name, value) in layers.into_iter().flatten().flatten() {
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            return Err(Error::invalid("an option's name may hold only letters, digits, _ and -"));
        }
        let (name, value) =
            (name.trim_start_matches('-').replace('-', "_"), value.trim_end_matches(['\r', '\n']));
        if FORBIDDEN.contains(&name.as_str()) {
            return Err(Error::invalid(format!("the option {name} is not allowed")));
        }
        // An agent reads one option from each line.
        if value.contains(['\r', '\n', '\0']) {
            return Err(Error::invalid(format!("the option {name} has more than one line")));
        }
        options.insert(name, value.to_owned());
    }
    let agent = options
        .remove("agent")
        .ok_or_else(|| Error::invalid("no agent: add one, such as `agent: fence_redfish`"))?;
    Ok(Device { agent, options })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_reach_the_agent_as_they_were_typed() {
        let text = "defaults: {agent: fence_ipmilan, lanplus: on, ipport: 623}\r\nnodes:\r\n  a:\r\n    password: 0123 # old\r\n    \
                    ssl-insecure: true\r\n    ipport: '6230'\r\n  b:\r\n";
        let devices = parse(text).unwrap();
        let lines = Vec::from_iter(
            devices["a"].options.iter().map(|(name, value)| format!("{name}={value}")),
        );
        assert_eq!(lines, ["ipport=6230", "lanplus=on", "password=0123", "ssl_insecure=true"]);
        assert_eq!(devices["b"].agent, "fence_ipmilan");
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (nodes, expected) in [
            (
                "a: {agent: f, password: \"hunter2\\naction=off\"}",
                "password has more than one line",
            ),
            ("a: {agent: f, missing-as-off: 1}", "missing_as_off is not allowed"),
            ("a: {password: hunter2}", "node a: no agent"),
            ("a: {agent: f, password=hunter2: x}", "an option's name"),
            ("a: {agent: f, password: [hunter2]}", "line 2"),
            ("a: {agent: f, password: \"hunter2}", "line "),
            ("a: {agent: f, ip: x}\n  b: {agent: f, ip: x}", "the same power switch"),
        ] {
            let message = parse(&format!("nodes:\n  {nodes}\n")).err().unwrap().message;
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "defaults:\n  agent: f\nnodes:\n  a:\n    password: \"a #b\"\n    plug: 07\n";
        for file in crate::shared::as_users_save(clean) {
            let Device { agent, options } = load(file.path()).unwrap()["a"].clone();
            assert_eq!([&agent, &options["password"], &options["plug"]], ["f", "a #b", "07"]);
        }
    }
}
