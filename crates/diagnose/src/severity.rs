//! How bad a finding is, by what its own evidence shows.

use serde::Serialize;

use crate::cases::Case;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    DataLoss,
    /// The fault loses data, and the evidence shows only tries that were refused.
    DataAtRisk,
    Stuck,
}

impl Severity {
    pub(crate) fn of(case: &Case<'_>) -> Self {
        match (case.fault.loses_data(), case.is_averted) {
            (true, false) => Self::DataLoss,
            (true, true) => Self::DataAtRisk,
            (false, _) => Self::Stuck,
        }
    }

    pub fn heading(self) -> &'static str {
        match self {
            Self::DataLoss => "Data loss",
            Self::DataAtRisk => "Data at risk",
            Self::Stuck => "Stuck",
        }
    }
}
