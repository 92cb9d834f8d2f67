//! Keeps other people's text from acting on a terminal.

/// `text` with control characters and direction overrides written as escapes. Line breaks and
/// tabs stay.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(
            super::printable("é\x1b[2J\r\u{9b}\u{202e}\n"),
            "é\\u{1b}[2J\\r\\u{9b}\\u{202e}\n"
        );
    }
}
