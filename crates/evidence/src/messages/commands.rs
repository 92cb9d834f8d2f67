//! What a shell transcript shows: things that the operator did, and the storage's own answers.

use unmoor_model::evidence::Sign::{self, *};
use unmoor_model::evidence::{Message, Names, Signs};

use super::names::{self, is_uid, set};

/// kubectl's flags that take a value as the next word.
const VALUED_FLAGS: [&str; 8] =
    ["-n", "--namespace", "--context", "--kubeconfig", "--grace-period", "-o", "-l", "--timeout"];

fn words(command: &str) -> Vec<&str> {
    command.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect()
}

/// The words that are neither flags nor their values.
fn operands<'a>(words: &[&'a str]) -> Vec<&'a str> {
    let valued = |at: usize| at > 0 && VALUED_FLAGS.contains(&words[at - 1]);
    (0..words.len())
        .filter(|&at| !words[at].starts_with('-') && !valued(at))
        .map(|at| words[at])
        .collect()
}

/// The volume that a command asks about, which its output need not name again.
pub fn subject(command: &str, mut named: Names) -> Names {
    let words = words(command);
    if let ["rbd", "status", image, ..]
    | ["openstack", "volume", "show", image, ..]
    | ["cinder", "show", image, ..] = operands(
        &words[words
            .iter()
            .position(|word| ["rbd", "openstack", "cinder"].contains(word))
            .unwrap_or(0)..],
    )[..]
        && named.volume.is_none()
    {
        set(&mut named.handle, image.rsplit('/').next().unwrap_or(image));
    }
    named
}

/// Reads a line of output that means something only under its command.
pub fn read_output(text: &str, command: &Names, message: &mut Message) {
    let mut tokens = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_')
        .filter(|token| !token.is_empty());
    let asked = command.handle.is_some() || command.volume.is_some();
    let listed = message.names.handle.is_some()
        || message.names.volume.is_some()
        || tokens.clone().any(is_uid);
    let in_answer =
        message.step.is_none() && message.signs.is_empty() && tokens.clone().count() <= 8;
    if in_answer
        && (asked || listed)
        && tokens.any(|token| ["available", "detached", "Unattached"].contains(&token))
    {
        message.signs.add(DiskAvailable);
        let uid = text.split(['|', ' ']).find(|word| is_uid(word));
        set(&mut message.names.handle, uid.filter(|_| !asked).unwrap_or_default());
    }
    if message.signs.any(&[DiskAvailable, Watcher, DiskNotFound]) && message.names.volume.is_none()
    {
        set(&mut message.names.volume, command.volume.as_deref().unwrap_or_default());
        set(&mut message.names.handle, command.handle.as_deref().unwrap_or_default());
    }
}

/// What a command line does to machines, nodes, pods and folders.
pub fn effects(line: &str, host: Option<&str>) -> Vec<Message> {
    let mut effects = Vec::new();
    for command in line.split([';', '|', '&']) {
        let words = words(command);
        let mut add = |sign: Sign, names: Names| {
            effects.push(Message { signs: Signs::of(&[sign]), step: None, names })
        };
        let named = |name: &str| Some(name.into());
        let operands = operands(&words);
        let start = operands.iter().position(|word| !["sudo", "time"].contains(word)).unwrap_or(0);
        match operands[start..] {
            ["rm", ref paths @ ..] if words.iter().any(|word| is_recursive(word)) => {
                for path in paths {
                    let mut names = Names { node: host.map(Into::into), ..Names::default() };
                    names::path(&mut names, path);
                    if names.path.is_some() {
                        add(RecursiveDelete, names);
                    }
                }
            }
            ["kubectl" | "oc" | "k", verb @ ("delete" | "taint"), kind, ref rest @ ..] => {
                let (kind, targets) = kind
                    .split_once('/')
                    .map_or((kind, rest.to_vec()), |(kind, name)| (kind, vec![name]));
                let out_of_service =
                    rest.iter().any(|word| word.contains("out-of-service") && !word.ends_with('-'));
                let namespace = words
                    .windows(2)
                    .find(|pair| ["-n", "--namespace"].contains(&pair[0]))
                    .map(|pair| pair[1].into());
                for target in
                    targets.into_iter().filter(|target| !target.contains([':', '=', '$', '<']))
                {
                    match (verb, kind.split('.').next().unwrap_or(kind).trim_end_matches('s')) {
                        ("delete", "machine" | "nodeclaim") => add(
                            MachineDeleted,
                            Names { machine: named(target), ..Names::default() },
                        ),
                        ("delete", "node" | "no") => {
                            add(NodeRemoved, Names { node: named(target), ..Names::default() })
                        }
                        ("delete", "pod" | "po") if words.contains(&"--force") => {
                            add(
                                PodForceDeleted,
                                Names {
                                    pod: named(target),
                                    namespace: namespace.clone(),
                                    ..Names::default()
                                },
                            );
                        }
                        ("taint", _) if out_of_service => {
                            add(OutOfServiceSet, Names { node: named(target), ..Names::default() })
                        }
                        _ => {}
                    }
                }
            }
            ["govc", "vm.destroy", machine, ..]
            | ["openstack", "server", "delete", machine, ..]
            | ["aws", "ec2", "terminate-instances", machine, ..]
            | ["gcloud", "compute", "instances", "delete", machine, ..] => {
                add(MachineDeleted, Names { machine: named(machine), ..Names::default() });
            }
            _ => {}
        }
    }
    effects
}

fn is_recursive(flag: &str) -> bool {
    flag == "--recursive"
        || flag.starts_with('-') && !flag.starts_with("--") && flag.contains(['r', 'R'])
}
