//! Prints the facts that the readers find in the given files, one to a line.

use std::fmt::Debug;

fn show<T: Debug>(items: impl IntoIterator<Item = T>) {
    items.into_iter().for_each(|item| println!("{item:?}"));
}

fn main() -> Result<(), unmoor_evidence::Error> {
    let mut reader = unmoor_evidence::Reader::new();
    for path in std::env::args_os().skip(1) {
        reader.read_path(path.as_ref())?;
    }
    let facts = reader.finish();
    show(&facts.pods);
    show(&facts.nodes);
    show(&facts.claims);
    show(&facts.volumes);
    show(&facts.attachments);
    show(&facts.leases);
    show(&facts.csi_nodes);
    show(&facts.workloads);
    show(&facts.machines);
    show(&facts.mount_tables);
    show(&facts.block_devices);
    show(&facts.device_aliases);
    show(facts.symptoms.iter());
    show(&facts.listed);
    show(&facts.notes);
    println!("recognised: {}, now: {}", facts.recognised, facts.clock.now());
    Ok(())
}
