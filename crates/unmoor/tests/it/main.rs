//! The binary, run as a user would.

mod doctor;
mod live;
