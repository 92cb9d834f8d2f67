//! The INI dialect of cloud.conf and csi-vsphere.conf, which is git-config's.
//!
//! General INI readers differ from it on quotes, escapes and comments, and so misread passwords.

use crate::{Error, Map, Result};

/// `[name]` or `[name "label"]`. It has no `Debug`: values can be secrets.
pub(crate) struct Section {
    /// In lower case.
    pub name: String,
    pub label: String,
    /// Keys are in lower case, with dashes for underscores.
    pub values: Map,
}

/// Merges repeated sections. An error gives the line's number and never its text.
pub(crate) fn parse(text: &str) -> Result<Vec<Section>> {
    let mut sections: Vec<Section> = Vec::new();
    let mut current = None;
    let mut lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    while let Some((line, number)) = lines.next() {
        let refuse = |why: &str| Error::invalid(format!("line {number}: {why}"));
        if line.is_empty() || line.starts_with([';', '#']) {
            continue;
        }
        if line.starts_with('[') {
            let (name, label) =
                header(line).ok_or_else(|| refuse("expected [Section] or [Section \"name\"]"))?;
            let known = sections.iter().position(|s| s.name == name && s.label == label);
            current = known.or(Some(sections.len()));
            sections.extend(known.is_none().then(|| Section { name, label, values: Map::new() }));
            continue;
        }
        let (key, rest) = line.split_at(line.find(['=', ';', '#']).unwrap_or(line.len()));
        let key = key.trim().to_ascii_lowercase().replace('_', "-");
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(refuse("expected key = value"));
        }
        let value = match rest.strip_prefix('=') {
            Some(raw) => unquote(raw.trim_start(), &mut lines.by_ref().map(|(line, _)| line))
                .ok_or_else(|| refuse(&format!("a quote in the value of {key} is not closed")))?,
            None => "true".to_owned(),
        };
        let section = current.ok_or_else(|| refuse("a [Section] must come first"))?;
        sections[section].values.insert(key, value);
    }
    Ok(sections)
}

/// The name, in lower case, and the label of the section that `line` begins.
pub(crate) fn header(line: &str) -> Option<(String, String)> {
    let inside = line.trim().strip_prefix('[')?.trim_start();
    let (name, rest) = inside.split_at(inside.find([' ', '\t', '"', ']'])?);
    let rest = unquote(rest, &mut std::iter::empty())?;
    Some((name.to_ascii_lowercase(), rest.strip_suffix(']')?.trim().to_owned()))
}

/// Drops quotes and any comment. A backslash at the end of a line continues it in `more`.
fn unquote<'a>(raw: &'a str, more: &mut dyn Iterator<Item = &'a str>) -> Option<String> {
    let (mut value, mut kept, mut quoted) = (String::new(), 0, false);
    let mut rest = raw.chars();
    while let Some(c) = rest.next() {
        match c {
            '"' => quoted = !quoted,
            ';' | '#' if !quoted => break,
            '\\' => match rest.next() {
                None => rest = more.next().unwrap_or_default().chars(),
                Some(escaped @ ('\\' | '"')) => value.push(escaped),
                Some('n') if quoted => value.push('\n'),
                Some('t') if quoted => value.push('\t'),
                // As in DOMAIN\user.
                Some(other) => value.extend(['\\', other]),
            },
            _ => value.push(c),
        }
        if quoted || !c.is_whitespace() {
            kept = value.len();
        }
    }
    value.truncate(kept);
    (!quoted).then_some(value)
}

/// A switch, in any of the spellings that these files use.
pub(crate) fn switch(setting: &str, value: Option<&str>) -> Result<Option<bool>> {
    match value.map(|value| value.trim().to_ascii_lowercase()).as_deref() {
        None | Some("") => Ok(None),
        Some("true" | "yes" | "on" | "1") => Ok(Some(true)),
        Some("false" | "no" | "off" | "0") => Ok(Some(false)),
        Some(other) => Err(Error::invalid(format!("{setting} is {other:?}, not true or false"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_the_vendors_drivers_read_them() {
        for (written, meant) in [
            ("plain ; comment", "plain"),
            (r#""p#a;ss \"x\" \\ " # comment"#, r#"p#a;ss "x" \ "#),
            (r"LAB\nick", r"LAB\nick"),
            ("a=b==", "a=b=="),
            ("'kept'", "'kept'"),
            ("one\\\r\n two", "onetwo"),
            ("", ""),
        ] {
            let sections = parse(&format!("# top\r\n[Global]\r\n\tPass_Word = {written}\r\n"));
            assert_eq!(sections.unwrap()[0].values["pass-word"], meant);
        }
    }

    #[test]
    fn sections_are_told_apart_by_label_and_merged_when_repeated() {
        let all =
            parse("[VC \"[::1]\"] ; x\na=1\n[ vc \"b\" ]\n[vc \"[::1]\"]\nflag # on").unwrap();
        let shape: Vec<_> = all.iter().map(|s| (&*s.name, &*s.label, s.values.len())).collect();
        assert_eq!(shape, [("vc", "[::1]", 2), ("vc", "b", 0)]);
        assert_eq!(all[0].values["flag"], "true");
    }

    #[test]
    fn a_header_needs_no_spaces_and_bears_any() {
        for line in [r#"[Global "a"]"#, r#"[global"a"]"#, "\t[ GLOBAL\t\"a\" ] # x ] "] {
            assert_eq!(header(line), Some(("global".into(), "a".into())), "{line}");
        }
        assert_eq!(
            [header("[Global"), header("[Global \"a]"), header("[a] b")],
            [None, None, None]
        );
    }

    #[test]
    fn an_error_names_the_line_and_keeps_its_text_to_itself() {
        for text in ["[G]\npassword = \"hunter2", "[G]\npassword: hunter2", "\npassword=hunter2"] {
            let message = parse(text).err().unwrap().message;
            assert!(message.starts_with("line 2: ") && !message.contains("hunter2"), "{message}");
        }
    }
}
