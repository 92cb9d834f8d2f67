//! Keeping our secrets out of what another program says.

use std::cmp::Reverse;

/// Also hides a secret that comes back without the spaces or quotes around it.
pub fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let cores = secrets.into_iter().map(|secret| secret.trim().trim_matches('"'));
    let mut cores: Vec<_> = cores.filter(|core| !core.is_empty()).collect();
    // Hiding one that is part of another would leave the rest of the other.
    cores.sort_by_key(|core| Reverse(core.len()));
    cores.into_iter().fold(text.to_owned(), |text, core| text.replace(core, "***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_is_left() {
        let secrets = ["", "hunter", "hunter2-private", "spaced ", "\"quoted\""];
        assert_eq!(redact("hunter2-private,hunter,spaced,quoted", secrets), "***,***,***,***");
    }
}
