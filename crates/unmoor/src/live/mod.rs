//! Reads a live cluster for the doctor and for `collect`.
