//! A light node's containers: plain processes that outlive the kubelet, listed over CRI.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tonic::{Request, Response, Status};
use unmoor_proto::cri::runtime_service_server::{RuntimeService, RuntimeServiceServer};
use unmoor_proto::{Socket, cri};

const RECORDS: &str = "/run/containers";
pub const SOCKET: &str = "/run/containerd/containerd.sock";

#[derive(Serialize, Deserialize)]
pub struct Container {
    pub pid: u32,
    pub name: String,
    pub pod: String,
    pub namespace: String,
    pub uid: String,
}

impl Container {
    fn path(uid: &str) -> PathBuf {
        Path::new(RECORDS).join(uid)
    }

    pub fn of_pod(uid: &str) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::path(uid)).ok()?).ok()
    }

    pub fn all() -> Vec<Self> {
        crate::names_in(RECORDS).iter().filter_map(|uid| Self::of_pod(uid)).collect()
    }

    pub fn record(&self) -> Result<()> {
        std::fs::create_dir_all(RECORDS)?;
        Ok(std::fs::write(Self::path(&self.uid), serde_json::to_vec(self)?)?)
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(Self::path(&self.uid));
    }

    /// A zombie has no executable.
    pub fn is_running(&self) -> bool {
        std::fs::read_link(format!("/proc/{}/exe", self.pid)).is_ok()
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.is_running()) {
            let _ = kill_process(pid, signal);
        }
    }

    fn labels(&self) -> BTreeMap<String, String> {
        [("uid", &self.uid), ("name", &self.pod), ("namespace", &self.namespace)]
            .map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value.clone()))
            .into()
    }
}

struct Runtime;

#[tonic::async_trait]
impl RuntimeService for Runtime {
    async fn list_pod_sandbox(
        &self,
        _: Request<cri::ListPodSandboxRequest>,
    ) -> Result<Response<cri::ListPodSandboxResponse>, Status> {
        use cri::PodSandboxState::{SandboxNotready, SandboxReady};
        let sandbox = |container: Container| cri::PodSandbox {
            id: container.uid.clone(),
            state: if container.is_running() { SandboxReady } else { SandboxNotready }.into(),
            labels: container.labels(),
            metadata: Some(cri::PodSandboxMetadata {
                name: container.pod,
                uid: container.uid,
                namespace: container.namespace,
            }),
        };
        let items = Container::all().into_iter().map(sandbox).collect();
        Ok(Response::new(cri::ListPodSandboxResponse { items }))
    }

    async fn list_containers(
        &self,
        _: Request<cri::ListContainersRequest>,
    ) -> Result<Response<cri::ListContainersResponse>, Status> {
        use cri::ContainerState::{ContainerExited, ContainerRunning};
        let listed = |container: Container| cri::Container {
            id: container.pid.to_string(),
            state: if container.is_running() { ContainerRunning } else { ContainerExited }.into(),
            labels: container.labels(),
            pod_sandbox_id: container.uid,
            metadata: Some(cri::ContainerMetadata { name: container.name }),
        };
        let containers = Container::all().into_iter().map(listed).collect();
        Ok(Response::new(cri::ListContainersResponse { containers }))
    }
}

pub async fn serve() -> Result<()> {
    let routes = tonic::service::Routes::new(RuntimeServiceServer::new(Runtime));
    Ok(Socket::bind(SOCKET)?.serve(routes, std::future::pending()).await?)
}
