//! A lab that stays up in the background, with its API on the host's loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Command as Shell, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lab_rig::{Lab, Provider, Spec, isolation, tools};
use tokio::net::{TcpStream, UnixListener};

use crate::output_dir;
use crate::table::Run;

const KUBECONFIG: &str = "kubeconfig";
/// Held for as long as the lab is up.
const LOCK: &str = "up.lock";
/// Any connection to it ends the lab.
const OFF_SWITCH: &str = "up.sock";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start it in the background, with the guard, the agents and a StatefulSet
    Up {
        #[arg(long)]
        vm: bool,
    },
    /// End it
    Down {
        /// Makes no difference
        #[arg(long)]
        vm: bool,
    },
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        vm: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<bool> {
        fs::create_dir_all(output_dir())?;
        match self {
            Self::Up { vm } => up(vm)?,
            Self::Down { .. } => down()?,
            Self::Serve { vm } => return crate::isolated("up", Provider::Aws, vm, serve),
        }
        Ok(true)
    }
}

fn lock() -> Result<File> {
    Ok(File::create(output_dir().join(LOCK))?)
}

fn up(vm: bool) -> Result<()> {
    ensure!(lock()?.try_lock().is_ok(), "a lab is up already: end it with `cargo xtask lab down`");
    let (kubeconfig, log) = (output_dir().join(KUBECONFIG), output_dir().join("up.log"));
    let _ = fs::remove_file(&kubeconfig);
    let output = File::create(&log)?;
    let mut command = Shell::new(tools::own_binary()?);
    command.args(["lab", "serve"]).args(vm.then_some("--vm")).process_group(0);
    let mut lab =
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?;
    eprintln!("starting; the timeline is in {}", log.display());
    while !kubeconfig.exists() {
        if lab.try_wait()?.is_some() {
            bail!("the lab ended:\n{}", fs::read_to_string(&log)?);
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    eprintln!("kubectl is in {}", tools::kubernetes()?.display());
    println!("export KUBECONFIG={}", kubeconfig.display());
    Ok(())
}

fn down() -> Result<()> {
    if lock()?.try_lock().is_ok() {
        eprintln!("no lab is up");
        return Ok(());
    }
    // A socket's path is limited to about 100 bytes.
    std::env::set_current_dir(output_dir())?;
    std::os::unix::net::UnixStream::connect(OFF_SWITCH).context("cannot reach the lab")?;
    Ok(lock()?.lock()?)
}

async fn serve(run: Run) -> Result<bool> {
    let held = lock()?;
    held.try_lock().context("a lab is up already")?;
    // The lock must last until the process ends.
    std::mem::forget(held);
    tools::unmoor()?;
    let off_switch = isolation::outside(|| {
        std::env::set_current_dir(output_dir())?;
        let _ = fs::remove_file(OFF_SWITCH);
        let listener = std::os::unix::net::UnixListener::bind(OFF_SWITCH)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    });
    let off_switch = UnixListener::from_std(off_switch.await?)?;
    let lab = Lab::start(run.config()).await?;
    let result = tokio::select! {
        result = offer(&lab) => result,
        _ = off_switch.accept() => Ok(()),
    };
    lab.stop().await;
    let _ = [KUBECONFIG, OFF_SWITCH].map(|file| fs::remove_file(output_dir().join(file)));
    result.map(|()| true)
}

async fn offer(lab: &Lab) -> Result<()> {
    let _guard = lab.start_guard(&["--mode=recover"]).await?;
    for node in lab.nodes() {
        lab.start_agent(&node, &["--mode=recover"]).await?;
    }
    lab.run_workload(Spec::new("db")).await?;

    let listener = isolation::outside(|| Ok(TcpListener::bind("127.0.0.1:0")?)).await?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let (plane, url) = (&lab.control_plane, format!("https://{}", listener.local_addr()?));
    let draft = output_dir().join("kubeconfig.new");
    let mut private = File::options();
    std::os::unix::fs::OpenOptionsExt::mode(private.create(true).write(true).truncate(true), 0o600);
    let text = plane.kubeconfig_text(&url, plane.admin_token(), "default");
    std::io::Write::write_all(&mut private.open(&draft)?, text.as_bytes())?;
    fs::rename(draft, output_dir().join(KUBECONFIG))?;
    loop {
        let (mut client, _) = listener.accept().await?;
        let mut server = TcpStream::connect(lab.api.url().trim_start_matches("https://")).await?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    }
}
