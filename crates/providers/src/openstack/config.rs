//! cloud.conf, clouds.yaml and the `OS_*` variables, brought to one form.

use std::collections::BTreeMap;
use std::path::Path;

use super::account::{Account, Dialect, Env, SECRETS, choose, our_name};
use super::clouds_yaml;
use crate::shared::{gcfg, read_config};
use crate::{Error, Result};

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
    let mut variables = Account::from_variables(env);
    let cloud = cloud.map(str::trim).filter(|name| !name.is_empty());
    let mut config: Config = match file {
        Some(path) => {
            let text = read_config("--cloud-config", path)?;
            if text.lines().filter_map(gcfg::header).any(|(name, _)| name == "global") {
                cloud_conf(&text, cloud, env).map_err(|error| error.context(path.display()))?
            } else {
                clouds_yaml::read(path, cloud)?.into()
            }
        }
        None if cloud.is_some() => clouds_yaml::read(&clouds_yaml::usual_path(env)?, cloud)?.into(),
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
            let path = get("clouds-file")
                .map_or_else(|| clouds_yaml::usual_path(env), |p| Ok(p.into()))?;
            account.fill_from(clouds_yaml::read(&path, get("cloud").or(cloud))?);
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
