//! Trying a provider with its configuration file changed.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::subject::unique;
use super::{Subject, connect_disks, connect_power};

pub struct ConfigFile {
    /// The flags, of which the file is the last.
    args: Vec<String>,
    pub text: String,
}

impl ConfigFile {
    pub fn of(it: &Subject) -> Result<Self> {
        let args = it.cloud.guard().args;
        Ok(Self { text: std::fs::read_to_string(&args[args.len() - 1])?, args })
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        PathBuf::from(&self.args[self.args.len() - 1]).with_file_name(name)
    }

    /// The flags for a file that holds `text`.
    pub fn holding(&self, text: &str) -> Result<Vec<String>> {
        let (path, mut args) = (self.beside(&unique("config")), self.args.clone());
        std::fs::write(&path, text)?;
        args.pop();
        args.push(path.display().to_string());
        Ok(args)
    }

    pub fn with(&self, old: &str, new: &str) -> Result<Vec<String>> {
        ensure!(self.text.contains(old), "the file has no {old}");
        self.holding(&self.text.replace(old, new))
    }

    /// Both roles must refuse the change, name `setting`, and keep the password to themselves.
    pub async fn refuses(&self, old: &str, new: &str, setting: &str) -> Result<()> {
        let args = self.with(old, new)?;
        for outcome in [connect_power(&args).await.map(drop), connect_disks(&args).await.map(drop)]
        {
            let Err(error) = outcome else { bail!("{new} in place of {old} was accepted") };
            let message = format!("{error:#}");
            ensure!(message.contains(setting), "this does not name {setting}: {message}");
            ensure!(!message.contains("secret"), "this shows a password: {message}");
        }
        Ok(())
    }
}
