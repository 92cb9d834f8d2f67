//! Installs what the lab and the checks need into a cache folder.
