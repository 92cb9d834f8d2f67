//! The layout of `kubectl describe`: indented keys, and values that may go on for lines.

use crate::pattern::pattern;

pub struct Entry {
    pub indent: usize,
    /// Empty on a line that continues a value, or in a table.
    pub key: String,
    pub value: String,
    pub text: String,
}

impl Entry {
    pub fn of(line: &str) -> Self {
        let text = line.trim_start();
        let key = pattern!(r"^[A-Za-z][\w ./()-]{0,60}:(?:\s|$)")
            .find(text)
            .map(|key| key.as_str().trim_end());
        let key = key.filter(|key| !key.contains("  ")).unwrap_or_default();
        Self {
            indent: line.len() - text.len(),
            key: key.trim_end_matches(':').into(),
            value: text[key.len()..].trim().into(),
            text: text.into(),
        }
    }
}

/// A description, or one section of it.
#[derive(Clone, Copy)]
pub struct Section<'a>(pub &'a [Entry]);

impl<'a> Section<'a> {
    pub fn has(self, key: &str) -> bool {
        self.0.iter().any(|entry| entry.key == key)
    }

    /// Every value of a key, at any depth.
    pub fn all(self, key: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |entry| entry.key == key).map(|entry| entry.value.as_str())
    }

    fn position(self, key: &str) -> Option<usize> {
        let found = self.0.iter().enumerate().filter(|(_, entry)| entry.key == key);
        found.min_by_key(|(_, entry)| entry.indent).map(|(index, _)| index)
    }

    /// The outermost value of a key; empty if there is none.
    pub fn get(self, key: &str) -> &'a str {
        let value = self.position(key).map_or("", |index| &self.0[index].value);
        if matches!(value, "<none>" | "<unset>") { "" } else { value }
    }

    /// The lines below a key: those indented further, or with no key where indentation was lost.
    pub fn below(self, key: &str) -> Self {
        let Some(index) = self.position(key) else { return Self(&[]) };
        let rest = &self.0[index + 1..];
        let length = rest
            .iter()
            .take_while(|entry| entry.indent > self.0[index].indent || entry.key.is_empty())
            .count();
        Self(&rest[..length])
    }

    /// A value and its further lines.
    pub fn lines(self, key: &str) -> impl Iterator<Item = &'a str> {
        let further = self.below(key).0.iter().map(|entry| entry.text.as_str());
        [self.get(key)].into_iter().chain(further).filter(|line| !line.is_empty())
    }

    /// The elements of a list of maps, which is printed with nothing between them but keys in order.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        self.0.chunk_by(|a, b| a.key < b.key || a.key.is_empty() || b.key.is_empty()).map(Self)
    }
}
