//! The diagnosis for a ticket or a CI summary. Whatever came from evidence is escaped or fenced.

use unmoor_diagnose::{Block, Diagnosis, Finding};

use super::text::{branches, place, tally};
use crate::terminal::one_line;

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
    let label = if finding.fault.loses_data() { "Data loss" } else { "Stuck" };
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

/// Leaves no markup, and nothing that a renderer would turn into a link or a mention.
fn escaped(text: &str) -> String {
    let text = one_line(text);
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let starts_link = c == ':' && text[at..].starts_with("://")
            || c == '.' && text.as_bytes()[at.saturating_sub(3)..at].eq_ignore_ascii_case(b"www");
        let starts_block = at == 0 && "-+=".contains(c)
            || ".)".contains(c) && text[..at].bytes().all(|byte| byte.is_ascii_digit());
        match c {
            '<' => shown.push_str("&lt;"),
            '>' => shown.push_str("&gt;"),
            '&' => shown.push_str("&amp;"),
            _ if starts_link || starts_block || "\\`*_[]#|~!@$".contains(c) => {
                shown.extend(['\\', c])
            }
            _ => shown.push(c),
        }
    }
    shown.trim_start().to_owned()
}

/// A code block whose fence is longer than any run of backticks in it.
fn fenced(language: &str, lines: impl Iterator<Item = String>) -> String {
    let body = lines.map(|line| one_line(&line)).collect::<Vec<_>>().join("\n");
    let longest = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{body}\n{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evidence_cannot_close_its_fence() {
        assert_eq!(
            fenced("text", ["a\n````\n# b".to_owned()].into_iter()),
            "`````text\na ```` # b\n`````"
        );
    }

    #[test]
    fn markup_and_links_are_escaped() {
        assert_eq!(escaped("é.WWW.a.b"), r"é.WWW\.a.b");
        assert_eq!(
            escaped("<b>[x](http://a) @all\n# *y*"),
            r"&lt;b&gt;\[x\](http\://a) \@all \# \*y\*"
        );
    }
}
