//! Undoes what terminals, mail and bug trackers do to text.

use std::borrow::Cow;

use crate::log::stamp;
use crate::pattern::pattern;

/// A line without its ending, colour codes, NULs, number, quoting and typographic stand-ins. Indentation stays.
pub fn tidy(raw: &[u8]) -> Cow<'_, str> {
    let raw = raw.trim_ascii_end();
    let mut line = String::from_utf8_lossy(raw);
    if memchr::memchr3(0x1b, 0, b'\r', raw).is_some() {
        let codes =
            pattern!(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\(B|[\x00\r]+");
        line = codes.replace_all(&line, "").trim_end().to_owned().into();
    }
    if !line.is_ascii() {
        let plain = |c| match c {
            '\u{a0}' | '\u{202f}' => Some(' '),
            '“' | '”' => Some('"'),
            '‘' | '’' => Some('\''),
            '\u{feff}' | '\u{200b}' => None,
            c => Some(c),
        };
        line = line.chars().filter_map(plain).collect::<String>().trim_end().to_owned().into();
    }
    match line {
        Cow::Borrowed(line) => unmarked(line),
        Cow::Owned(line) => unmarked(&line).into_owned().into(),
    }
}

fn unmarked(line: &str) -> Cow<'_, str> {
    let line = unnumbered(line);
    match line.strip_prefix("| ").and_then(|rest| rest.strip_suffix(" |")) {
        Some(cells) => cells.replace(" | ", "   ").into(),
        None => unquoted(line).into(),
    }
}

/// A line without the number that `cat -n` or `grep -n` has put before it. A time or a date is none.
pub fn unnumbered(line: &str) -> &str {
    let number = line.trim_start_matches(' ');
    let rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
    let width = line.len() - rest.len();
    let is_at_margin = number.len() == line.len();
    let is_numbered = match rest.as_bytes() {
        _ if rest.len() == number.len() => false,
        [] | [b'\t', ..] => width == 6,
        [b':', b'0'..=b'9', ..] => {
            is_at_margin && !pattern!(r"^:\d{1,3}(?:[:\s]|$)").is_match(rest)
        }
        [b':', ..] | [b'-', b' ', b' ', ..] => is_at_margin,
        [b'-', ..] => is_at_margin && stamp::starts_line(&rest.as_bytes()[1..]),
        _ => false,
    };
    if is_numbered { &line[line.len().min(width + 1)..] } else { line }
}

fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.strip_prefix('>').or_else(|| line.strip_prefix(" > ")) {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    // People make the line that matters bold.
    let bold = line.strip_prefix("**").and_then(|rest| rest.strip_suffix("**"));
    let line = bold
        .filter(|text| text.starts_with(|c: char| c.is_alphanumeric() || c == '/'))
        .unwrap_or(line);
    // Inline code may span lines, and then each has one mark. Trees draw a last branch as "`-".
    let code = line.trim_matches('`');
    let is_inline = !line.starts_with("```") && !line.ends_with("```") && !line.starts_with("`-");
    let is_marked = code.len() < line.len() && !code.is_empty() && !code.contains('`');
    if is_marked && is_inline { code } else { line }
}

/// The start or end of a block of code, in Markdown, Jira or HTML.
pub fn is_fence(text: &str) -> bool {
    [
        "```",
        "~~~",
        "{code",
        "{noformat",
        "<pre",
        "</pre",
        "<details",
        "</details",
        "[code]",
        "[/code]",
    ]
    .iter()
    .any(|fence| text.starts_with(fence))
}

/// The first line of a block, where it shares a line with the fence. A single word is a language.
pub fn after_fence(text: &str) -> Option<&str> {
    let fence =
        pattern!(r"^(?:[`~]{3,}|<pre[^>]*>(?:<code[^>]*>)?|\{(?:code|noformat)[^}]*\}|\[code\])");
    let rest = text[fence.find(text)?.end()..].trim_end_matches('`').trim();
    let rest = rest.trim_end_matches("</pre>").trim_end_matches("</code>");
    (rest.contains([' ', ':']) && !is_fence(rest)).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoration_comes_off_and_indentation_stays() {
        assert_eq!(tidy("> >   \x1b[1;31mname\x1b[0m:\u{a0}“db”\r\n".as_bytes()), "  name: \"db\"");
        assert_eq!(tidy(b"\0\0`df -h`"), "df -h");
        assert_eq!(tidy(b"**Status: Lost** "), "Status: Lost");
    }

    #[test]
    fn a_lines_number_comes_off_and_a_time_stays() {
        for line in [
            "  Node: w1",
            "2026-06-03T14:09:12Z a",
            "14:09:12 a",
            "E0603 14:09:12.000001 a",
            "8:16 sdb",
            "36 25 8:16 / /a",
            "03-Jun-2026 a",
        ] {
            assert_eq!(tidy(line.as_bytes()), line);
            assert_eq!(tidy(format!("    12\t{line}").as_bytes()), line);
        }
        for line in ["  Node: w1", "2026-06-03T14:09:12Z a", "E0603 14:09:12.000001 a"] {
            assert_eq!(tidy(format!("712:{line}").as_bytes()), line);
            assert_eq!(tidy(format!("713-{line}").as_bytes()), line);
        }
    }
}
