//! The manifest of a bundle that `unmoor collect` writes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::sink::{self, Sink};

pub const KIND: &str = "Bundle";
pub const API_VERSION: &str = "unmoor.io/v1alpha1";
/// Goes up when an older doctor would misread a bundle.
pub const FORMAT: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Manifest {
    pub api_version: String,
    pub kind: String,
    pub format: u32,
    /// The version of unmoor that wrote it.
    pub writer: String,
    pub collected: Timestamp,
    /// The one namespace that was read, if not all were.
    pub namespace: Option<String>,
    /// What could not be read.
    pub notes: Vec<Note>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    pub source: String,
    pub text: String,
}

impl Manifest {
    pub(crate) fn apply(self, sink: &mut Sink) {
        if self.format > FORMAT {
            let (format, writer) = (self.format, &self.writer);
            sink.note(format!("is in bundle format {format}, and this unmoor knows {FORMAT}; use unmoor {writer} to see all of it"));
        }
        sink.collected(self.collected);
        sink.facts.whole_cluster = true;
        for note in self.notes {
            sink::note(sink.facts, &note.source, note.text);
        }
    }
}
