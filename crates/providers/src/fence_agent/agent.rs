//! Running an agent. Options go on its standard input, where no process list shows them.

use std::collections::{HashMap, HashSet};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use unmoor_model::text::printable;

use super::config::Device;
use crate::shared::{Calls, Repeat, redact};
use crate::{Error, ErrorKind, Map, Result};

pub struct Agents {
    calls: Calls,
    /// An agent returns from `off` or `on` only when the machine has followed.
    switches: Calls,
    /// Each vetted agent's options.
    known: Mutex<HashMap<String, HashSet<String>>>,
}

impl Default for Agents {
    fn default() -> Self {
        let switches = Calls::new("fence-agent").with_deadline(Duration::from_secs(120));
        // Past 20 s the guard would throw away the other machines' answers too.
        Self {
            calls: Calls::new("fence-agent").with_deadline(Duration::from_secs(18)),
            switches,
            known: Mutex::default(),
        }
    }
}

impl Agents {
    /// Refuses an agent that does not switch power, and an option that the agent would pass over.
    pub async fn vet(&self, device: &Device) -> Result<()> {
        let (agent, mut known) = (&device.agent, self.known.lock().await);
        if !known.contains_key(agent) {
            let describe =
                || async { option_names(agent, &run(agent, "metadata", &Map::new()).await?) };
            known.insert(
                agent.clone(),
                self.calls.run("metadata", Repeat::IfRefused, describe).await?,
            );
        }
        match device.options.keys().find(|name| !known[agent].contains(*name)) {
            Some(name) => Err(Error::invalid(format!(
                "{agent} has no option {name}; see `{agent} -o metadata`"
            ))),
            None => Ok(()),
        }
    }

    pub async fn is_on(&self, device: &Device) -> Result<bool> {
        self.vet(device).await?;
        let ask = || async {
            let outcome = run(&device.agent, "status", &device.options).await?;
            // Status 2 is also how an agent or its interpreter reports bad arguments.
            let says_off =
                outcome.printed.lines().any(|line| line.trim().eq_ignore_ascii_case("status: off"));
            match outcome.status {
                Some(0) => Ok(true),
                Some(2) if says_off => Ok(false),
                _ => Err(outcome.failure(ErrorKind::Failed)),
            }
        };
        self.calls.run("status", Repeat::IfRefused, ask).await
    }

    pub async fn switch(&self, device: &Device, action: &str) -> Result<()> {
        self.vet(device).await?;
        let switch = || async {
            let outcome = run(&device.agent, action, &device.options).await?;
            if outcome.status == Some(0) {
                Ok(())
            } else {
                Err(outcome.failure(ErrorKind::Unresolved))
            }
        };
        self.switches.run(action, Repeat::IfRefused, switch).await
    }
}

fn option_names(agent: &str, metadata: &Outcome) -> Result<HashSet<String>> {
    let xml = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(metadata.printed.trim(), xml);
    let document = document.map_err(|_| {
        metadata.failure(ErrorKind::Invalid).context("this is no working fence agent")
    })?;
    let names = |element| {
        document
            .descendants()
            .filter(move |node| node.has_tag_name(element))
            .filter_map(|node| node.attribute("name"))
    };
    // Those that cut a machine off from a disk or a switch have no reboot. Their "off" is not ours.
    if !["status", "off", "on", "reboot"]
        .iter()
        .all(|needed| names("action").any(|action| action == *needed))
    {
        return Err(Error::invalid(format!(
            "{agent} does not switch a machine's power, so it can give no proof"
        )));
    }
    Ok(names("parameter").map(|name| name.replace('-', "_")).collect())
}

struct Outcome {
    status: Option<i32>,
    printed: String,
    /// The command and its last words, without secrets.
    summary: String,
}

impl Outcome {
    fn failure(&self, kind: ErrorKind) -> Error {
        Error::new(kind, &self.summary)
    }
}

/// Ends an agent's helpers with it, so that an abandoned call sends no late command.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        if let Some(leader) = self.0.and_then(|id| rustix::process::Pid::from_raw(id.cast_signed()))
        {
            let _ = rustix::process::kill_process_group(leader, rustix::process::Signal::KILL);
        }
    }
}

async fn run(agent: &str, action: &str, options: &Map) -> Result<Outcome> {
    let mut command = Command::new(agent);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    #[cfg(target_os = "linux")]
    command.process_group(0);
    let mut child = command
        .spawn()
        .map_err(|error| Error::invalid(format!("cannot run the fence agent {agent}: {error}")))?;
    let mut group = Group(child.id());
    // The action comes first: an agent that is cut off before it would reboot the machine.
    let lines = options.iter().fold(format!("action={action}\n"), |lines, (name, value)| {
        lines + name + "=" + value + "\n"
    });
    if let Some(mut input) = child.stdin.take() {
        // An agent that ends without reading says why in its output.
        let _ = input.write_all(lines.as_bytes()).await;
    }
    let output = child
        .wait_with_output()
        .await
        .map_err(|error| Error::unresolved(format!("{agent}: {error}")))?;
    group.0 = None;

    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    let said = format!("{printed}\n{}", String::from_utf8_lossy(&output.stderr));
    let said = redact(&said, secrets(options));
    let mut last: Vec<_> = said
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("Please use '-h'"))
        .collect();
    let last: String =
        last.split_off(last.len().saturating_sub(2)).join("; ").chars().take(400).collect();
    let summary = format!("{agent} {action} ended with {}: {}", output.status, printable(&last));
    Ok(Outcome { status: output.status.code(), printed, summary })
}

fn secrets(options: &Map) -> impl Iterator<Item = &str> {
    const WORDS: [&str; 6] = ["pass", "secret", "token", "key", "community", "credential"];
    let secret = options.iter().filter(|(name, _)| WORDS.iter().any(|word| name.contains(word)));
    secret.map(|(_, value)| value.as_str())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const POWER: &str =
        r#"<action name="on"/><action name="off"/><action name="status"/><action name="reboot"/>"#;

    /// An agent that runs `script`, with the lines after the action in `$options`.
    fn agent(dir: &tempfile::TempDir, actions: &str, script: &str) -> Device {
        let path = dir.path().join(format!("fence_{}", fastrand::u32(..)));
        let metadata =
            format!(r#"<resource-agent><parameter name="password"/>{actions}</resource-agent>"#);
        let text = format!(
            "#!/bin/sh\nread action\noptions=$(cat)\n[ $action = action=metadata ] && exec echo '{metadata}'\n{script}\n"
        );
        // Written by a child: a file that this process had open could be "busy" to another test's fork.
        std::process::Command::new("sh")
            .args(["-c", r#"printf %s "$1" > "$0""#])
            .arg(&path)
            .arg(text)
            .status()
            .unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        Device {
            agent: path.display().to_string(),
            options: Map::from([("password".into(), "hunter2".into())]),
        }
    }

    #[tokio::test]
    async fn off_needs_both_the_status_and_the_words() {
        let dir = tempfile::tempdir().unwrap();
        let is_on = async |script| Agents::default().is_on(&agent(&dir, POWER, script)).await;
        assert_eq!(is_on("[ $# = 0 ] && [ $options = password=hunter2 ]").await, Ok(true));
        assert_eq!(is_on("echo Status: OFF; exit 2").await, Ok(false));
        assert!(is_on("echo Status: OFF; exit 1").await.is_err());
        let message = is_on("echo bad usage: $options >&2; exit 2").await.unwrap_err().message;
        assert!(message.ends_with("bad usage: password=***"), "{message}");
    }

    #[tokio::test]
    async fn an_agent_or_option_that_would_mislead_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let vet = async |device| Agents::default().vet(&device).await.unwrap_err().message;
        assert!(
            vet(agent(&dir, &POWER.replace("reboot", "monitor"), ""))
                .await
                .contains("does not switch")
        );
        let options = Map::from([("plgu".into(), "3".into())]);
        assert!(vet(Device { options, ..agent(&dir, POWER, "") }).await.contains("no option plgu"));
        assert!(
            vet(Device { agent: "fence_absent".into(), options: Map::new() })
                .await
                .contains("cannot run")
        );
    }

    #[tokio::test]
    async fn an_abandoned_call_ends_the_agents_helpers() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("helper");
        let device = agent(
            &dir,
            POWER,
            &format!("sleep 600 & echo $! > {0}.new; mv {0}.new {0}; wait", file.display()),
        );
        let (agents, limit) = (Agents::default(), Duration::from_secs(60));
        let started = crate::shared::wait_until("the helper", limit, || async {
            Ok(std::fs::read_to_string(&file).ok())
        });
        let helper = tokio::select! {
            result = agents.switch(&device, "off") => panic!("{result:?}"),
            helper = started => helper.unwrap(),
        };
        let runs = || {
            std::fs::read(format!("/proc/{}/cmdline", helper.trim()))
                .is_ok_and(|line| !line.is_empty())
        };
        crate::shared::wait_until("its end", limit, || async { Ok((!runs()).then_some(())) })
            .await
            .unwrap();
    }
}
