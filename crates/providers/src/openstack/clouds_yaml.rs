//! clouds.yaml and secure.yaml.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::account::{Account, Dialect, Env, choose};
use crate::shared::{gcfg, read_config};
use crate::{Error, Map, Result};

pub fn usual_path(env: Env) -> Result<PathBuf> {
    if let Some(path) = env("OS_CLIENT_CONFIG_FILE").filter(|path| !path.is_empty()) {
        return Ok(path.into());
    }
    let home = env("HOME").map(|home| format!("{home}/.config/openstack"));
    let folders = [Some(".".to_owned()), home, Some("/etc/openstack".to_owned())];
    let mut files = folders.into_iter().flatten().map(|dir| Path::new(&dir).join("clouds.yaml"));
    files.find(|file| file.exists()).ok_or_else(|| {
        Error::invalid("no clouds.yaml in ., ~/.config/openstack or /etc/openstack: name it with --cloud-config")
    })
}

#[derive(Deserialize)]
struct CloudsYaml {
    clouds: BTreeMap<String, Cloud>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cloud {
    auth: BTreeMap<String, Option<String>>,
    auth_type: Option<String>,
    region_name: Option<String>,
    interface: Option<String>,
    endpoint_type: Option<String>,
    cacert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    verify: Option<String>,
    insecure: Option<String>,
}

impl Cloud {
    fn account(&self) -> Result<Account> {
        let unverified = gcfg::switch("verify", self.verify.as_deref())? == Some(false);
        let beside_auth = [
            ("auth_type", &self.auth_type),
            ("region_name", &self.region_name),
            ("interface", &self.interface.clone().or(self.endpoint_type.clone())),
            ("cacert", &self.cacert),
            ("cert", &self.cert),
            ("key", &self.key),
            ("insecure", &unverified.then(|| "true".to_owned()).or(self.insecure.clone())),
        ];
        let all = self.auth.iter().map(|(key, value)| (key.as_str(), value)).chain(beside_auth);
        let set: Map =
            all.filter_map(|(key, value)| Some((key.to_owned(), value.clone()?))).collect();
        Ok(Account::new(Dialect::CloudsYaml, set))
    }
}

/// A secure.yaml in the same folder adds to it.
pub fn read(path: &Path, cloud: Option<&str>) -> Result<Account> {
    let clouds = parse(path)?;
    let (name, cloud) = choose(&clouds, cloud).map_err(|error| error.context(path.display()))?;
    let secure = path.with_file_name("secure.yaml");
    let secrets = if secure.exists() { parse(&secure)?.remove(name) } else { None };
    let mut account = secrets.unwrap_or_default().account()?;
    account.fill_from(cloud.account()?);
    Ok(account)
}

fn parse(path: &Path) -> Result<BTreeMap<String, Cloud>> {
    let parsed = serde_saphyr::from_str::<CloudsYaml>(&read_config("clouds.yaml", path)?);
    // The parser's own message quotes the file, passwords and all.
    parsed.map(|file| file.clouds).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line());
        Error::invalid(format!(
            "{}: line {line}: expected a cloud.conf with [Global], or valid YAML with `clouds:`",
            path.display()
        ))
    })
}
