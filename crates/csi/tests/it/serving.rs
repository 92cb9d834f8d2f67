//! The sockets, registration, deadlines and shutdown.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use tonic::{Code, Request};
use unmoor_proto::registration::{
    InfoRequest, RegistrationStatus, registration_client::RegistrationClient,
};

use crate::support::*;

const REGISTRY: &str = "registry/local.csi.unmoor.io-reg.sock";

/// Makes a call with an empty request, frame by frame, and returns the answer's message.
fn call_with_authority(socket: &Path, method: &str, authority: &str) -> String {
    let frame = |kind, flags, stream, body: &[u8]| {
        [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], body].concat()
    };
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", method),
        (":authority", authority),
        ("content-type", "application/grpc"),
    ];
    let literal = |(name, value): (&str, &str)| {
        [&[0x40, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()]
            .concat()
    };
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let opening = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, &[])];
    let request = [frame(1, 4, 1, &headers.map(literal).concat()), frame(0, 1, 1, &[0; 5])];
    stream.write_all(&[opening, request].concat().concat()).unwrap();
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).unwrap();
        let mut body = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        stream.read_exact(&mut body).unwrap();
        match head[3] {
            0 => return String::from_utf8_lossy(&body).into_owned(),
            3 | 7 => panic!("{authority} was turned away"),
            _ => {}
        }
    }
}

#[test]
fn both_sockets_take_every_authority_that_a_kubelet_sends() {
    let driver = Driver::start();
    for (socket, method) in [
        ("csi.sock", "/csi.v1.Identity/GetPluginInfo"),
        (REGISTRY, "/pluginregistration.Registration/GetInfo"),
    ] {
        let raw = format!("/var/lib/kubelet/{socket}");
        for authority in ["localhost", &raw, &raw.replace('/', "%2F"), ""] {
            let answer = call_with_authority(&driver.sandbox.path(socket), method, authority);
            assert!(answer.contains("local.csi.unmoor.io"), "{answer:?}");
        }
    }
}

#[test]
fn the_driver_registers_and_exits_if_the_kubelet_refuses_it() {
    let driver = Driver::start();
    let channel =
        driver.runtime.block_on(unmoor_proto::connect(driver.sandbox.path(REGISTRY))).unwrap();
    let mut kubelet = RegistrationClient::new(channel);
    let info = driver.call(kubelet.get_info(InfoRequest {})).unwrap();
    assert_eq!(
        (&info.r#type[..], Path::new(&info.endpoint)),
        ("CSIPlugin", &*driver.sandbox.path("csi.sock"))
    );
    driver
        .call(kubelet.notify_registration_status(RegistrationStatus {
            plugin_registered: false,
            error: "no".into(),
        }))
        .unwrap();
    wait_until("the driver exits", || driver.exit_status().is_some());
    assert_eq!(driver.exit_status().unwrap().code(), Some(2));
    assert!(
        driver.log().contains("refused to register") && !driver.sandbox.path(REGISTRY).exists()
    );
}

/// Makes the staging of a blank volume block in the kernel, as a hung disk would, until the file is dropped.
fn hang(volume: &Volume<'_>) -> File {
    let device = File::open(&volume.device).unwrap();
    device.lock().unwrap();
    device
}

fn is_waiting(driver: &Driver) -> bool {
    let pid = format!(" {} ", driver.pid().as_raw_nonzero());
    std::fs::read_to_string("/proc/locks")
        .unwrap()
        .lines()
        .any(|line| line.contains("->") && line.contains(&pid))
}

#[test]
fn a_hung_disk_blocks_only_its_own_volume_and_its_calls_are_answered() {
    let driver = Driver::start();
    let (hung, well) = (
        driver.volume("a", 16 * MIB, filesystem("")),
        driver.volume("b", 16 * MIB, filesystem("")),
    );
    let cause = hang(&hung);
    for code in [Code::DeadlineExceeded, Code::Aborted] {
        let mut request = Request::new(hung.stage_request());
        request.set_timeout(Duration::from_millis(1500));
        let status = driver.call(driver.node().node_stage_volume(request)).unwrap_err();
        // Under load, the client's own timer may be first.
        assert!([code, Code::Cancelled].contains(&status.code()), "{status:?}");
    }
    well.mounted();
    assert!(is_waiting(&driver));
    drop(cause);
    hung.stage().unwrap();
    assert_eq!(
        (driver.sandbox.mounts_at(&hung.staging), driver.log().matches("formatting").count()),
        (1, 2)
    );
}

#[test]
fn sigterm_finishes_the_calls_in_flight() {
    let driver = Driver::start();
    let volume = driver.volume("a", 16 * MIB, filesystem(""));
    let cause = hang(&volume);
    let (mut node, request) = (driver.node(), volume.stage_request());
    let terminate = async {
        while !is_waiting(&driver) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        kill_process(driver.pid(), Signal::TERM).unwrap();
        while driver.sandbox.path(REGISTRY).exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        drop(cause);
    };
    driver.call(async { tokio::join!(node.node_stage_volume(request), terminate).0 }).unwrap();
    wait_until("the driver exits", || driver.exit_status().is_some());
    assert!(driver.exit_status().unwrap().success() && !driver.sandbox.path("csi.sock").exists());
    assert_eq!(driver.sandbox.mounts_at(&volume.staging), 1);
}

#[test]
fn a_live_socket_or_another_file_is_not_replaced() {
    let driver = Driver::start();
    let _runtime = driver.runtime.enter();
    for (name, words) in [("csi.sock", "another process"), ("log", "no socket")] {
        let error = unmoor_proto::Socket::bind(driver.sandbox.path(name)).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
