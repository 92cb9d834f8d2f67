//! What the rules collect: one case for each cause, however many symptoms point at it.

mod case;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use unmoor_model::evidence::Sign;
use unmoor_model::fault::{Fault, Repairer};

pub use self::case::{Case, Evidence, insert};
use crate::note::{Note, NoteKind};
use crate::words::place;
use crate::world::{Clue, MaybeName, NameSet, Patience, PodId, World, known, same_or_unknown};

/// More notes of one kind than this are counted, not listed.
const NOTES_PER_KIND: usize = 25;

/// One case for each volume, or failing that for each pod or node.
pub fn by_volume<'w>(clue: &Clue<'w>) -> Option<&'w str> {
    let storage = clue.volume.or(known(&clue.names.attachment));
    storage.or(clue.pod.uid).or(clue.pod.name).or(clue.node).or(clue.device())
}

pub fn by_node<'w>(clue: &Clue<'w>) -> Option<&'w str> {
    clue.node.or(known(&clue.names.machine)).or(clue.pod.uid).or(clue.pod.name).or(clue.volume)
}

pub fn by_pod_name<'w>(clue: &Clue<'w>) -> Option<&'w str> {
    clue.pod.name.or(clue.pod.uid).or(by_volume(clue))
}

/// One case for each device of each node.
pub fn device_anchor<'n>(node: Option<&str>, device: impl MaybeName<'n>) -> String {
    format!("{} {}", node.unwrap_or_default(), device.known().unwrap_or_default())
}

/// Whether a fault keeps pods from starting or ending, and so accounts for a vaguer symptom.
pub fn blocks_pods(fault: Fault) -> bool {
    use Fault::*;
    !matches!(fault, DeleteBlocked | ReclaimFailed | SnapshotStuck | VolumeFull | VolumePermissions)
}

/// The failures of one fault that name nothing share one case.
fn key<'n>(fault: Fault, anchor: impl MaybeName<'n>) -> (Fault, String) {
    (fault, anchor.known().unwrap_or_default().to_owned())
}

/// How messages of one kind become cases.
#[derive(Clone, Copy)]
pub struct Rule {
    pub fault: Fault,
    pub patience: Patience,
    pub anchor: for<'w> fn(&Clue<'w>) -> Option<&'w str>,
    pub cause: &'static str,
}

impl Rule {
    /// A case for each volume, at first sight.
    pub fn at_once(fault: Fault, cause: &'static str) -> Self {
        Self { fault, patience: Patience::None, anchor: by_volume, cause }
    }

    /// A case for each volume, once retries have not cured it.
    pub fn on_repeat(fault: Fault, cause: &'static str) -> Self {
        Self { patience: Patience::Retries, ..Self::at_once(fault, cause) }
    }
}

pub struct Cases<'a, 'w> {
    pub world: &'a World<'w>,
    open: BTreeMap<(Fault, String), Case<'w>>,
    /// Notes that a case of the same fault and anchor makes needless.
    lesser: BTreeMap<(Fault, String), Note>,
    notes: Vec<Note>,
    /// The indexes of the clues that some rule has decided on.
    judged: HashSet<usize>,
}

impl<'a, 'w> Cases<'a, 'w> {
    pub fn new(world: &'a World<'w>) -> Self {
        Self {
            world,
            open: BTreeMap::new(),
            lesser: BTreeMap::new(),
            notes: Vec::new(),
            judged: HashSet::new(),
        }
    }

    /// The case of this fault and anchor. The first rule to open it words its cause, unless that saw
    /// only refusals.
    pub fn open<'n>(
        &mut self,
        fault: Fault,
        anchor: impl MaybeName<'n>,
        cause: &'static str,
    ) -> &mut Case<'w> {
        let case = self.open.entry(key(fault, anchor)).or_insert_with_key(|(_, anchor)| Case {
            fault,
            anchor: anchor.clone(),
            cause,
            detail: String::new(),
            step: None,
            pods: Vec::new(),
            claims: BTreeSet::new(),
            volumes: BTreeSet::new(),
            nodes: Vec::new(),
            culprit_unknown: false,
            is_averted: false,
            attachments: BTreeSet::new(),
            machines: BTreeSet::new(),
            drivers: BTreeSet::new(),
            devices: BTreeSet::new(),
            paths: BTreeSet::new(),
            evidence: Vec::new(),
            plans: Vec::new(),
        });
        if std::mem::take(&mut case.is_averted) {
            case.cause = cause;
        }
        case
    }

    pub fn get<'n>(&mut self, fault: Fault, anchor: impl MaybeName<'n>) -> Option<&mut Case<'w>> {
        self.open.get_mut(&key(fault, anchor))
    }

    pub fn of(&mut self, fault: Fault) -> impl Iterator<Item = &mut Case<'w>> {
        self.open
            .range_mut((fault, String::new())..)
            .take_while(move |(key, _)| key.0 == fault)
            .map(|(_, case)| case)
    }

    pub fn all(&self) -> impl Iterator<Item = &Case<'w>> {
        self.open.values()
    }

    /// Whether there is no case and no note.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.lesser.is_empty() && self.notes.is_empty()
    }

    pub fn is_judged(&self, clue: &Clue<'_>) -> bool {
        self.judged.contains(&clue.index)
    }

    /// Every volume, pod name and pod UID that a case of one of these faults names.
    pub fn explained(&self, by: impl Fn(Fault) -> bool) -> NameSet<'w> {
        let cases = self.open.values().filter(|case| by(case.fault));
        let names = cases.flat_map(|case| {
            case.pods.iter().flat_map(|pod| pod.names()).chain(case.volumes.iter().copied())
        });
        names.collect()
    }

    /// Whether the cases that name a pod of this name all mean another pod.
    pub fn names_other_pod(&self, pod: PodId<'w>) -> bool {
        !self.open.values().flat_map(|case| &case.pods).any(|known| known.is(pod))
    }

    /// The cases of a blocked teardown whose pods are known only by UID, or not at all.
    pub fn without_pod_names(&self) -> Vec<(Fault, String)> {
        let blocks_teardown = |fault: Fault| {
            (fault.row().repairer == Repairer::Agent || fault == Fault::HungCall)
                && fault != Fault::OrphanPodDir
        };
        let is_unnamed = |case: &Case<'_>| case.pods.iter().all(|pod| pod.name.is_none());
        let cases =
            self.open.iter().filter(|(key, case)| blocks_teardown(key.0) && is_unnamed(case));
        cases.map(|(key, _)| key.clone()).collect()
    }

    /// Gives a pod known only by name to those of the `unnamed` cases that are on its node, and takes
    /// them off the list. With one such pod on each side, they are the same.
    pub fn adopt(
        &mut self,
        unnamed: &mut Vec<(Fault, String)>,
        pod: PodId<'w>,
        node: Option<&str>,
        is_lone: bool,
    ) -> bool {
        let before = unnamed.len();
        unnamed.retain(|key| {
            let is_on_node = |case: &&mut Case<'w>| same_or_unknown(case.first_node(), node);
            let Some(case) = self.open.get_mut(key).filter(is_on_node) else { return true };
            match &mut case.pods[..] {
                [only] if is_lone => only.fill_from(pod),
                _ => case.pods.push(pod),
            }
            false
        });
        unnamed.len() < before
    }

    /// Opens a case for each anchor whose failures have lasted and not healed, and notes the others.
    pub fn judge(&mut self, rule: Rule, clues: impl IntoIterator<Item = &'a Clue<'w>>) {
        self.judge_with(rule, clues, |_, _| {});
    }

    /// As [`Cases::judge`], for refusals that kept a fault from losing data.
    pub fn judge_refusals(&mut self, rule: Rule, clues: impl IntoIterator<Item = &'a Clue<'w>>) {
        let losses: HashSet<String> = self.of(rule.fault).map(|case| case.anchor.clone()).collect();
        self.judge_with(rule, clues, |case, _| case.is_averted = !losses.contains(&case.anchor));
    }

    /// As [`Cases::judge`], and lets `more` add to the case for each clue.
    pub fn judge_with(
        &mut self,
        rule: Rule,
        clues: impl IntoIterator<Item = &'a Clue<'w>>,
        mut more: impl FnMut(&mut Case<'w>, &Clue<'w>),
    ) {
        let mut groups: BTreeMap<Option<&str>, Vec<&Clue<'w>>> = BTreeMap::new();
        for clue in clues {
            self.judged.insert(clue.index);
            match self.world.healed(clue, rule.patience) {
                // Every new claim waits for its volume, and every deleted one for its detach.
                Some(_) if clue.signs.any(&[Sign::Waiting, Sign::StillAttached]) => {}
                Some(why) => self.note_lesser(
                    rule.fault,
                    (rule.anchor)(clue),
                    NoteKind::Healed,
                    &format!("healed: {why}"),
                    clue,
                ),
                None => groups.entry((rule.anchor)(clue)).or_default().push(clue),
            }
        }
        for (anchor, group) in groups {
            if self.world.has_lasted(&group, rule.patience)
                || self.get(rule.fault, anchor).is_some()
            {
                let case = self.open(rule.fault, anchor, rule.cause);
                group.into_iter().for_each(|clue| more(case.clue(clue), clue));
            } else {
                self.note_lesser(
                    rule.fault,
                    anchor,
                    NoteKind::Brief,
                    "is too recent to be sure of, and may pass by itself",
                    group[0],
                );
            }
        }
    }

    pub fn note_lesser(
        &mut self,
        fault: Fault,
        anchor: Option<&str>,
        kind: NoteKind,
        verdict: &str,
        clue: &Clue<'w>,
    ) {
        let of = anchor.map(|anchor| format!(" ({anchor})")).unwrap_or_default();
        let text = format!("{fault}{of} {verdict}. See {}.", place(&clue.history.last.origin));
        self.lesser.insert(key(fault, anchor), Note { kind, text });
    }

    pub fn note(&mut self, kind: NoteKind, text: String) {
        self.notes.push(Note { kind, text });
    }

    pub fn retain_notes(&mut self, keep: impl Fn(&Note) -> bool) {
        self.notes.retain(&keep);
        self.lesser.retain(|_, note| keep(note));
    }

    pub fn finish(mut self) -> (Vec<Case<'w>>, Vec<Note>) {
        self.notes.extend(
            self.lesser
                .into_iter()
                .filter(|(key, _)| !self.open.contains_key(key))
                .map(|(_, note)| note),
        );
        self.notes.sort_by_key(|note| note.kind);
        self.notes.dedup();
        let mut notes = Vec::new();
        for group in self.notes.chunk_by(|a, b| a.kind == b.kind) {
            notes.extend(group.iter().take(NOTES_PER_KIND).cloned());
            if let Some(more @ 1..) = group.len().checked_sub(NOTES_PER_KIND) {
                notes.push(Note { kind: group[0].kind, text: format!("{more} more like these.") });
            }
        }
        (self.open.into_values().collect(), notes)
    }
}
