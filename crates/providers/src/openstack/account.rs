//! One cloud's settings, under the names that each kind of source has for them.

use std::collections::BTreeMap;

use crate::{Error, Result};

pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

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
pub enum Dialect {
    CloudConf,
    CloudsYaml,
    Variables,
}

/// One cloud's address and credentials. It has no `Debug`, as it holds secrets.
#[derive(Clone)]
pub struct Account {
    dialect: Dialect,
    pub values: BTreeMap<&'static str, String>,
}

impl Account {
    /// Keeps the settings that it knows, under any of their names.
    pub fn new(dialect: Dialect, written: impl IntoIterator<Item = (String, String)>) -> Self {
        let known = |(key, value): (String, String)| Some((our_name(&key)?, value));
        let values = written.into_iter().filter(|(_, value)| !value.is_empty()).filter_map(known);
        Self { dialect, values: values.collect() }
    }

    pub fn from_variables(env: Env) -> Self {
        let names = SETTINGS.iter().chain(&OLDER_NAMES).map(|(name, _)| *name);
        let variable = |name: &str| {
            // A Secret made from a file, or an openrc saved on Windows, leaves a line's end on it.
            let value = env(&format!("OS_{}", name.to_uppercase()))?;
            Some((name.to_owned(), value.trim_end_matches(['\r', '\n']).to_owned()))
        };
        Self::new(Dialect::Variables, names.filter_map(variable))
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

    pub fn fill_from(&mut self, other: Account) {
        self.values = other.values.into_iter().chain(std::mem::take(&mut self.values)).collect();
    }
}

pub fn our_name(key: &str) -> Option<&'static str> {
    let underscored = key.replace('-', "_");
    let current = SETTINGS.iter().find(|(ours, theirs)| *ours == underscored || *theirs == key);
    let older = || OLDER_NAMES.iter().find(|(old, _)| *old == underscored).map(|(_, ours)| *ours);
    current.map(|(ours, _)| *ours).or_else(older)
}

/// The cloud that has this name, or else the only one.
pub fn choose<'a, T>(
    all: &'a BTreeMap<String, T>,
    name: Option<&str>,
) -> Result<(&'a String, &'a T)> {
    let only = all.first_key_value().filter(|_| all.len() == 1);
    name.map_or(only, |name| all.get_key_value(name)).ok_or_else(|| {
        let names: Vec<_> = all.keys().collect();
        Error::invalid(format!("--openstack-cloud or OS_CLOUD must name one of {names:?}"))
    })
}
