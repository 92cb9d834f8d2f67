//! The diagnosis for a ticket or a CI summary. Whatever came from evidence is escaped or fenced.

use unmoor_diagnose::{Block, Diagnosis, Finding};

use super::text::{branches, place, tally};
use crate::markdown::{escaped, fenced};

pub fn render(diagnosis: &Diagnosis) -> String {
    let mut parts = vec!["# unmoor doctor".to_owned(), tally(diagnosis)];
    diagnosis.findings.iter().for_each(|it| finding(it, &mut parts));
    if !diagnosis.notes.is_empty() {
        parts.push("## Notes".into());
        parts.push(
            diagnosis
                .notes
                .iter()
                .map(|note| format!("- {}", escaped(&note.text)))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    parts.join("\n\n") + "\n"
}

fn finding(finding: &Finding, parts: &mut Vec<String>) {
    let label = finding.severity.heading();
    parts.push(format!("## {label}: {} (`{}`)", finding.fault, finding.id));
    parts.push(escaped(&finding.summary));
    parts.push(fenced(
        "text",
        branches(&finding.tree).map(|(line, mark)| line + &mark.unwrap_or_default()),
    ));
    parts.push("### Evidence".into());
    parts.push(fenced(
        "text",
        finding.evidence.iter().flat_map(|it| [place(it), format!("  {}", it.text)]),
    ));
    parts.push("### Remedy".into());
    for run in
        finding.steps.chunk_by(|a, b| matches!((a, b), (Block::Command(_), Block::Command(_))))
    {
        let texts = run
            .iter()
            .map(|(Block::Text(text) | Block::Plan(text) | Block::Command(text))| text.clone());
        parts.push(match &run[0] {
            Block::Command(_) => fenced("sh", texts),
            Block::Plan(_) => escaped(&texts.collect::<String>()),
            Block::Text(_) => texts.collect(),
        });
    }
    parts.push(format!("**Do not:** {}", finding.avoid));
    if !finding.missing.is_empty() {
        parts.push("### To be sure".into());
        parts.push(fenced("sh", finding.missing.iter().cloned()));
    }
}
