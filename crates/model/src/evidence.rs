//! What the doctor's readers found.
