//! cloud.conf, clouds.yaml and the `OS_*` variables, brought to one form.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::shared::gcfg;
use crate::shared::read_config;
use crate::{Error, Map, Result};

type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each setting's name in clouds.yaml, which is ours, and in cloud.conf. Its variable is `OS_` and
/// the first in capitals.
const SETTINGS: &[(&str, &str)] = &[
    ("auth_url", "auth-url"),
    ("auth_type", "auth-type"),
    ("username", "username"),
    ("user_id", "user-id"),
    ("password", "password"),
    ("project_id", "tenant-id"),
    ("project_name", "tenant-name"),
    ("domain_id", "domain-id"),
    ("domain_name", "domain-name"),
    ("default_domain", "default-domain"),
    ("user_domain_id", "user-domain-id"),
    ("user_domain_name", "user-domain-name"),
    ("project_domain_id", "tenant-domain-id"),
    ("project_domain_name", "tenant-domain-name"),
    ("application_credential_id", "application-credential-id"),
    ("application_credential_name", "application-credential-name"),
    ("application_credential_secret", "application-credential-secret"),
    ("trust_id", "trust-id"),
    ("trustee_id", "trustee-id"),
    ("trustee_password", "trustee-password"),
    ("region_name", "region"),
    ("interface", "os-endpoint-type"),
    ("cacert", "ca-file"),
    ("cert", "cert-file"),
    ("key", "key-file"),
    ("insecure", "tls-insecure"),
];
const OLDER_NAMES: [(&str, &str); 3] =
    [("tenant_id", "project_id"), ("tenant_name", "project_name"), ("endpoint_type", "interface")];
pub const SECRETS: [&str; 3] = ["password", "application_credential_secret", "trustee_password"];

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    CloudConf,
    CloudsYaml,
    Variables,
}

/// One cloud's address and credentials. It has no `Debug`, as it holds secrets.
#[derive(Clone)]
pub struct Account {
    dialect: Dialect,
    values: BTreeMap<&'static str, String>,
}

impl Account {
    /// Keeps the settings that it knows, under any of their names.
    fn new(dialect: Dialect, written: impl IntoIterator<Item = (String, String)>) -> Self {
        let known = |(key, value): (String, String)| Some((our_name(&key)?, value));
        let values = written.into_iter().filter(|(_, value)| !value.is_empty()).filter_map(known);
        Self { dialect, values: values.collect() }
    }

    pub fn get(&self, setting: &str) -> Option<&str> {
        self.values.get(setting).map(String::as_str)
    }

    /// What the user calls `setting`.
    pub fn name(&self, setting: &str) -> String {
        let in_cloud_conf = SETTINGS.iter().find(|(ours, _)| *ours == setting);
        match (self.dialect, in_cloud_conf) {
            (Dialect::CloudConf, Some((_, theirs))) => (*theirs).to_owned(),
            (Dialect::Variables, _) => format!("OS_{}", setting.to_ascii_uppercase()),
            _ => setting.to_owned(),
        }
    }

    /// The user's names for those of `settings` that are set.
    pub fn names(&self, settings: &[&str]) -> String {
        let set = settings.iter().filter(|setting| self.get(setting).is_some());
        set.map(|setting| self.name(setting)).collect::<Vec<_>>().join(", ")
    }

    pub fn missing(&self, setting: &str) -> Error {
        Error::invalid(format!("the OpenStack setting {} is missing", self.name(setting)))
    }

    fn fill_from(&mut self, other: Account) {
        self.values = other.values.into_iter().chain(std::mem::take(&mut self.values)).collect();
    }
}

fn our_name(key: &str) -> Option<&'static str> {
    let underscored = key.replace('-', "_");
    let current = SETTINGS.iter().find(|(ours, theirs)| *ours == underscored || *theirs == key);
    let older = || OLDER_NAMES.iter().find(|(old, _)| *old == underscored).map(|(_, ours)| *ours);
    current.map(|(ours, _)| *ours).or_else(older)
}

pub struct Config {
    pub chosen: Account,
    /// cloud.conf's `[Global "name"]` sections, which a call's CSI secret `cloud` can select.
    pub named: BTreeMap<String, Account>,
    pub ignore_volume_zone: bool,
    pub ignore_microversions: bool,
}

impl From<Account> for Config {
    fn from(chosen: Account) -> Self {
        let named = BTreeMap::new();
        Self { chosen, named, ignore_volume_zone: false, ignore_microversions: false }
    }
}

/// Reads `file` if there is one, else `cloud` from the usual clouds.yaml, else the variables.
pub fn read(file: Option<&Path>, cloud: Option<&str>, env: Env) -> Result<Config> {
    let names = SETTINGS.iter().chain(&OLDER_NAMES).map(|(name, _)| *name);
    let variable = |name: &str| {
        // A Secret made from a file, or an openrc saved on Windows, leaves a line's end on it.
        let value = env(&format!("OS_{}", name.to_uppercase()))?;
        Some((name.to_owned(), value.trim_end_matches(['\r', '\n']).to_owned()))
    };
    let mut variables = Account::new(Dialect::Variables, names.filter_map(variable));
    let cloud = cloud.map(str::trim).filter(|name| !name.is_empty());
    let mut config: Config = match file {
        Some(path) => {
            let text = read_config("--cloud-config", path)?;
            if text.lines().filter_map(gcfg::header).any(|(name, _)| name == "global") {
                cloud_conf(&text, cloud, env).map_err(|error| error.context(path.display()))?
            } else {
                clouds_yaml(path, cloud)?.into()
            }
        }
        None if cloud.is_some() => clouds_yaml(&usual_clouds_yaml(env)?, cloud)?.into(),
        None if variables.get("auth_url").is_some() => return Ok(variables.into()),
        None => {
            let ways =
                "give --cloud-config a cloud.conf or clouds.yaml, or set OS_CLOUD or OS_AUTH_URL";
            return Err(Error::invalid(format!("no OpenStack settings: {ways}")));
        }
    };
    // A file is often kept without its secret.
    if config.chosen.names(&SECRETS).is_empty() {
        variables.values.retain(|name, _| SECRETS.contains(name));
        config.chosen.fill_from(variables);
    }
    Ok(config)
}

fn cloud_conf(text: &str, cloud: Option<&str>, env: Env) -> Result<Config> {
    let sections = gcfg::parse(text)?;
    let mut named = BTreeMap::new();
    for section in sections.iter().filter(|section| section.name == "global") {
        let get = |key| section.values.get(key).map(String::as_str).filter(|v| !v.is_empty());
        let mut account = Account::new(Dialect::CloudConf, section.values.clone());
        if gcfg::switch("use-clouds", get("use-clouds"))? == Some(true) {
            let path =
                get("clouds-file").map_or_else(|| usual_clouds_yaml(env), |p| Ok(p.into()))?;
            account.fill_from(clouds_yaml(&path, get("cloud").or(cloud))?);
        }
        for key in section.values.keys().filter(|key| our_name(key).is_none()) {
            if !["use-clouds", "clouds-file", "cloud"].contains(&key.as_str()) {
                tracing::warn!("cloud.conf: the setting {key} of [Global] is unknown, and ignored");
            }
        }
        named.insert(section.label.clone(), account);
    }
    let chosen = match named.remove("") {
        Some(unnamed) if !cloud.is_some_and(|name| named.contains_key(name)) => unnamed,
        _ => choose(&named, cloud)?.1.clone(),
    };
    let storage = sections.iter().find(|section| section.name == "blockstorage");
    let switch =
        |key| gcfg::switch(key, storage.and_then(|s| s.values.get(key)).map(String::as_str));
    Ok(Config {
        chosen,
        named,
        ignore_volume_zone: switch("ignore-volume-az")? == Some(true),
        ignore_microversions: switch("ignore-volume-microversion")? == Some(true),
    })
}

fn choose<'a, T>(all: &'a BTreeMap<String, T>, name: Option<&str>) -> Result<(&'a String, &'a T)> {
    let only = all.first_key_value().filter(|_| all.len() == 1);
    name.map_or(only, |name| all.get_key_value(name)).ok_or_else(|| {
        let names: Vec<_> = all.keys().collect();
        Error::invalid(format!("--openstack-cloud or OS_CLOUD must name one of {names:?}"))
    })
}

fn usual_clouds_yaml(env: Env) -> Result<PathBuf> {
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
fn clouds_yaml(path: &Path, cloud: Option<&str>) -> Result<Account> {
    let clouds = parse_yaml(path)?;
    let (name, cloud) = choose(&clouds, cloud).map_err(|error| error.context(path.display()))?;
    let secure = path.with_file_name("secure.yaml");
    let secrets = if secure.exists() { parse_yaml(&secure)?.remove(name) } else { None };
    let mut account = secrets.unwrap_or_default().account()?;
    account.fill_from(cloud.account()?);
    Ok(account)
}

fn parse_yaml(path: &Path) -> Result<BTreeMap<String, Cloud>> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read_files(
        files: &[(&str, &str)],
        cloud: Option<&str>,
        env: &[(&str, &str)],
    ) -> Result<Config> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let text = text.replace("DIR", dir.path().to_str().unwrap());
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let env = |name: &str| env.iter().find(|(key, _)| *key == name).map(|(_, v)| (*v).into());
        read(files.first().map(|(name, _)| dir.path().join(name)).as_deref(), cloud, &env)
    }

    #[test]
    fn every_way_of_writing_an_account_gives_the_same_one() {
        let conf = "\u{feff}[Global]\r\nauth-url=\"https://k\"\r\npassword = 0123 # old\r\ntenant-name=p\r\nregion=r\r\ntls-insecure=true";
        let yaml = "clouds:\n  a:\n    auth: {auth_url: 'https://k', project_name: p, user_id: ~}\n    region_name: r\n    verify: False\n    identity_api_version: 3\n";
        let secure = "clouds:\n  a:\n    auth:\n      password: 0123\n";
        let pointer =
            "[Global]\nuse-clouds = true\nclouds-file = DIR/c.yaml\ncloud = a\npassword=0123";
        let variables = [
            ("OS_AUTH_URL", "https://k"),
            ("OS_PASSWORD", "0123\n"),
            ("OS_TENANT_NAME", "p\r"),
            ("OS_REGION_NAME", "r"),
            ("OS_INSECURE", "true"),
        ];
        for config in [
            read_files(&[("cloud.conf", conf)], None, &[("OS_PASSWORD", "someone else's")]),
            read_files(&[("c.yaml", yaml), ("secure.yaml", secure)], None, &[]),
            read_files(
                &[("c.yaml", yaml)],
                Some("a"),
                &[("OS_PASSWORD", "0123"), ("OS_USER_ID", "x")],
            ),
            read_files(&[("cloud.conf", pointer), ("c.yaml", yaml)], None, &[]),
            read_files(&[], None, &variables),
        ] {
            let values = format!("{:?}", config.unwrap().chosen.values);
            let meant = r#"{"auth_url": "https://k", "insecure": "true", "password": "0123", "project_name": "p", "region_name": "r"}"#;
            assert_eq!(values, meant);
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let conf = "[ Global ]\nauth-url = https://k\npassword = \"a #b\"\nregion = r\n";
        let yaml = "clouds:\n  a:\n    auth:\n      auth_url: https://k\n      password: 'a #b'\n    region_name: r\n";
        for file in [conf, yaml].into_iter().flat_map(crate::shared::as_users_save) {
            let account = read(Some(file.path()), None, &|_| None).unwrap().chosen;
            let read = ["auth_url", "password", "region_name"].map(|name| account.get(name));
            assert_eq!(read, ["https://k", "a #b", "r"].map(Some));
        }
    }

    #[test]
    fn one_of_several_clouds_must_be_chosen() {
        let files = [("cloud.conf", "[Global \"a\"]\nregion=1\n[Global \"b\"]\nregion=2\n")];
        let message = read_files(&files, None, &[]).err().unwrap().message;
        assert!(message.ends_with(r#"--openstack-cloud or OS_CLOUD must name one of ["a", "b"]"#));
        let config = read_files(&files, Some("b"), &[]).unwrap();
        assert_eq!((config.chosen.get("region_name"), config.named.len()), (Some("2"), 2));
    }

    #[test]
    fn broken_yaml_is_not_quoted() {
        let files = [("c.yaml", "clouds:\n  a:\n    auth:\n      password: hunter2: x\n")];
        let message = read_files(&files, None, &[]).err().unwrap().message;
        assert!(message.contains("line 4") && !message.contains("hunter2"), "{message}");
    }
}
