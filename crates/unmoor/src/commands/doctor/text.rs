//! The diagnosis for a terminal.

use anstyle::{AnsiColor, Style};
use unmoor_diagnose::{Branch, Diagnosis, Evidence, Finding, Severity};

use crate::terminal::{HEADING, Printer, one_line};

/// Beyond this many, findings are listed by their first lines alone.
const IN_FULL: usize = 10;
const EVIDENCE_SHOWN: usize = 5;

const DATA_LOSS: Style = AnsiColor::Red.on_default().bold();
const STUCK: Style = AnsiColor::Yellow.on_default().bold();
const FAINT: Style = Style::new().dimmed();

pub fn render(diagnosis: &Diagnosis) -> String {
    let mut out = Printer::default();
    for (at, finding) in diagnosis.findings.iter().enumerate() {
        out.finding(finding, at < IN_FULL);
    }
    if !diagnosis.notes.is_empty() {
        out.line(HEADING, 0, "Notes");
        for note in &diagnosis.notes {
            out.wrapped("  - ", &note.text);
        }
        out.blank();
    }
    out.line(HEADING, 0, &tally(diagnosis));
    if diagnosis.findings.len() > IN_FULL {
        out.wrapped(
            "",
            "Choose one with --pod, --pvc or --node, or see them all in full with -o markdown.",
        );
    }
    out.0
}

pub fn tally(diagnosis: &Diagnosis) -> String {
    let losing = diagnosis.findings.iter().filter(|it| it.severity == Severity::DataLoss).count();
    match (diagnosis.findings.len(), losing) {
        (0, _) => "No findings.".into(),
        (1, 0) => "1 finding.".into(),
        (1, _) => "1 finding, of data loss.".into(),
        (all, 0) => format!("{all} findings."),
        (all, losing) => format!("{all} findings, {losing} of data loss."),
    }
}

pub fn place(evidence: &Evidence) -> String {
    let line = if evidence.line == 0 { String::new() } else { format!(":{}", evidence.line) };
    let seen =
        if evidence.seen.is_empty() { String::new() } else { format!(" ({})", evidence.seen) };
    format!("{}{line}{seen}", evidence.source)
}

/// A line of the tree, and the line that marks a conflict under it.
fn branch(branch: &Branch, is_last: bool) -> (String, Option<String>) {
    let indent = "  ".repeat(branch.depth.saturating_sub(1));
    let joint = match (branch.depth, is_last) {
        (0, _) => "",
        (_, true) => "└ ",
        (_, false) => "├ ",
    };
    let state = if branch.state.is_empty() { String::new() } else { format!(": {}", branch.state) };
    let mark = branch.conflict.map(|conflict| format!("  ✗ {conflict}"));
    (one_line(&format!("{indent}{joint}{} {}{state}", branch.kind, branch.name)), mark)
}

pub fn branches(tree: &[Branch]) -> impl Iterator<Item = (String, Option<String>)> {
    tree.iter()
        .enumerate()
        .map(|(at, it)| branch(it, tree.get(at + 1).is_none_or(|next| next.depth != it.depth)))
}

impl Printer {
    fn section(&mut self, title: &str) {
        self.blank();
        self.line(HEADING, 2, title);
    }

    fn finding(&mut self, finding: &Finding, in_full: bool) {
        let style = if finding.severity == Severity::Stuck { STUCK } else { DATA_LOSS };
        let label = finding.severity.heading().to_uppercase();
        self.0.push_str(&format!(
            "{style}{label} {}{style:#}  {FAINT}{}{FAINT:#}\n",
            finding.fault, finding.id
        ));
        self.wrapped("  ", &finding.summary);
        self.blank();
        if !in_full {
            return;
        }
        for (line, mark) in branches(&finding.tree) {
            self.0.push_str(&format!("  {line}{style}{}{style:#}\n", mark.unwrap_or_default()));
        }
        self.section("Evidence");
        for evidence in finding.evidence.iter().take(EVIDENCE_SHOWN) {
            self.line(FAINT, 4, &place(evidence));
            self.wrapped("      ", &evidence.text);
        }
        self.section("Remedy");
        self.blocks("    ", &finding.steps);
        self.section("Do not");
        self.wrapped("    ", &finding.avoid);
        if !finding.missing.is_empty() {
            self.section("To be sure");
            finding.missing.iter().for_each(|command| self.command(4, command));
        }
        self.blank();
    }
}
