//! Joins facts into findings. Nothing here does I/O or reads a clock.
//!
//! [`world`] indexes the facts and gives each volume, pod and node one name. The [`rules`] open a
//! case for each cause that they see. [`finding`] then completes each case with everything concerned,
//! and with the remedy from the fault's page.

mod cases;
mod finding;
mod focus;
mod note;
mod page;
mod remedy;
mod rules;
mod severity;
mod states;
mod tree;
mod words;
mod world;

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use unmoor_model::evidence::Facts;

pub use cases::Evidence;
pub use finding::{Finding, Subject};
pub use focus::Focus;
pub use note::{Note, NoteKind};
pub use page::{Block, Page};
pub use severity::Severity;
pub use tree::Branch;
pub use unmoor_model::fault::Fault;

#[derive(Clone, Debug)]
pub struct Options {
    /// Replaces the latest time in the evidence.
    pub now: Option<Timestamp>,
    /// How long something that can pass by itself must last to be a finding.
    pub stuck_after: SignedDuration,
    pub focus: Option<Focus>,
    /// Leaves out the findings that lie wholly in other namespaces.
    pub namespace: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { now: None, stuck_after: SignedDuration::from_mins(5), focus: None, namespace: None }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Diagnosis {
    /// Worst first.
    pub findings: Vec<Finding>,
    pub notes: Vec<Note>,
    /// The evidence says nothing about [`Options::focus`], or about [`Options::namespace`].
    #[serde(skip)]
    pub focus_unknown: bool,
}

/// Diagnoses each cluster in the evidence by itself.
pub fn diagnose(facts: &Facts, options: &Options) -> Diagnosis {
    let mut diagnosis = diagnose_cluster(facts, options);
    for cluster in &facts.other_clusters {
        let mut other = diagnose(cluster, options);
        // Evidence that belongs to no one cluster is seen with each.
        let gist = |finding: &Finding| {
            let places = finding.evidence.iter().map(|item| (item.source.clone(), item.line));
            (finding.id.clone(), Vec::from_iter(places))
        };
        let known: HashSet<_> = diagnosis.findings.iter().map(gist).collect();
        other.findings.retain(|finding| !known.contains(&gist(finding)));
        other.notes.retain(|note| !diagnosis.notes.contains(note));
        diagnosis.findings.append(&mut other.findings);
        diagnosis.notes.append(&mut other.notes);
        diagnosis.focus_unknown &= other.focus_unknown;
        diagnosis.notes.sort_by_key(|note| note.kind);
    }
    diagnosis.findings.sort_by_key(|finding| (finding.severity, finding.fault));
    diagnosis
}

fn diagnose_cluster(facts: &Facts, options: &Options) -> Diagnosis {
    let now = options.now.unwrap_or_else(|| facts.clock.now());
    let stuck_after =
        if options.focus.is_some() { SignedDuration::ZERO } else { options.stuck_after };
    let objects = world::Objects::merge(facts, now);
    let world = world::World::new(facts, &objects, now, stuck_after);
    let namespace = options.namespace.as_deref();
    let wanted = options.focus.as_ref().map(|focus| focus::Wanted::new(focus, namespace));
    let mut cases = rules::run(&world);
    if let Some(wanted) = &wanted {
        cases.retain_notes(wanted.note_filter(&world));
    }
    let (cases, notes) = cases.finish();
    let mut findings: Vec<Finding> =
        cases.into_iter().map(|case| Finding::of(case, &world)).collect();
    findings.retain(|finding| {
        wanted
            .as_ref()
            .is_none_or(|wanted| finding.subjects.iter().any(|subject| wanted.is(subject)))
            && namespace.is_none_or(|namespace| focus::reaches(finding, namespace))
    });
    let focus_unknown = findings.is_empty()
        && match &wanted {
            Some(wanted) => !wanted.is_in_evidence(&world),
            None => namespace.is_some_and(|namespace| !focus::covers(&world, namespace)),
        };
    Diagnosis { findings, notes, focus_unknown }
}
