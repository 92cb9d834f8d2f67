//! Rules that join facts into findings.
