//! `unmoor collect`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use unmoor_model::text::printable;

use crate::live::Target;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the bundle, or - for standard output [default: unmoor-DATE-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE.tar.gz")]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let bundle = args.target.gather()?;
    for note in &bundle.manifest.notes {
        eprintln!("note: {}", printable(&format!("{} {}", note.source, note.text)));
    }
    let by_date =
        || bundle.manifest.collected.strftime("unmoor-%Y%m%d-%H%M%S.tar.gz").to_string().into();
    let path = args.file.unwrap_or_else(by_date);
    if path.as_os_str() == "-" {
        bundle.write(std::io::stdout().lock()).context("cannot write the bundle")?;
        return Ok(ExitCode::SUCCESS);
    }
    let name = printable(&path.display().to_string());
    // An earlier bundle of this name is not touched until the new one is whole.
    let mut archive = Vec::new();
    bundle.write(&mut archive)?;
    std::fs::write(&path, archive).with_context(|| format!("cannot write {name}"))?;
    eprintln!("Wrote {name}. `unmoor doctor` reads it.");
    Ok(ExitCode::SUCCESS)
}
