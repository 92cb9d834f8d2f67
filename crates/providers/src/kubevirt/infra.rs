//! Requests to the infrastructure cluster.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use http::Method;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::is_name;
use super::objects::{Guest, Host, Kind, VMIS, VMS, Vm, Vmi};
use crate::shared::kube::discreetly;
use crate::shared::{Calls, Repeat, choose_cryptography, lock, read_config};
use crate::{Error, ErrorKind, Result, Settings};

/// For more machines than this, listing them all is cheaper than asking for each.
const FEW: usize = 4;

pub struct Infra {
    pub namespace: String,
    file: PathBuf,
    client: Mutex<Client>,
    calls: Calls,
}

async fn configure(file: &Path) -> Result<Client> {
    choose_cryptography();
    let unusable =
        |why: String| Error::invalid(format!("--cloud-config {}: {why}", file.display()));
    read_config("--cloud-config", file)?;
    // The parser's own message would quote the file, token and all.
    let kubeconfig =
        Kubeconfig::read_from(file).map_err(|_| unusable("this is no kubeconfig".into()))?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    let mut config = config.map_err(|error| unusable(error.to_string()))?;
    config.default_retry = false;
    config.connect_timeout = Some(std::time::Duration::from_secs(5));
    Client::try_from(config).map_err(|error| unusable(discreetly(&error)))
}

impl Infra {
    pub async fn connect(settings: &Settings) -> Result<Arc<Self>> {
        let file = settings.required_config("the infrastructure cluster's kubeconfig")?.to_owned();
        let client = configure(&file).await?;
        let namespace = settings
            .kubevirt
            .infra_cluster_namespace
            .clone()
            .unwrap_or_else(|| client.default_namespace().into());
        if !is_name(&namespace) {
            return Err(Error::invalid(format!(
                "--infra-cluster-namespace {namespace:?} is no namespace's name"
            )));
        }
        Ok(Arc::new(Self { namespace, file, client: client.into(), calls: Calls::new("kubevirt") }))
    }

    pub fn client(&self) -> Client {
        lock(&self.client).clone()
    }

    /// Reads the kubeconfig again, whose token may have been replaced.
    pub async fn renew(&self) -> Result<()> {
        let client = configure(&self.file).await?;
        *lock(&self.client) = client;
        Ok(())
    }

    fn collection(&self, Kind(version, plural): Kind) -> String {
        let root = if version.contains('/') { "apis" } else { "api" };
        format!("/{root}/{version}/namespaces/{}/{plural}", self.namespace)
    }

    fn path(&self, kind: Kind, name: &str) -> Result<String> {
        match is_name(name) {
            true => Ok(format!("{}/{name}", self.collection(kind))),
            false => Err(Error::not_found(format!("{} cannot be named {name:?}", kind.1))),
        }
    }

    /// Every request here is safe to repeat, since objects are named by their creator.
    async fn send(
        &self,
        operation: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String> {
        let media = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let once = || async {
            let request =
                http::Request::builder().method(&method).uri(path).header("content-type", media);
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
            let request = request.map_err(|error| Error::invalid(error.to_string()))?;
            self.client()
                .request_text(request)
                .await
                .map_err(|error| explain(&error).context(operation))
        };
        let attempt = || async {
            match once().await {
                Err(error) if error.code == "401" => {
                    self.renew().await?;
                    once().await
                }
                result => result,
            }
        };
        self.calls.run(operation, Repeat::Safe, attempt).await
    }

    async fn read<T: DeserializeOwned>(
        &self,
        operation: &str,
        path: Result<String>,
    ) -> Result<Option<T>> {
        match async { self.send(operation, Method::GET, &path?, None).await }.await {
            Err(error) if error.is(ErrorKind::NotFound) => Ok(None),
            text => serde_json::from_str(&text?)
                .map_err(|error| Error::failed(format!("{operation}: unexpected reply: {error}"))),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Result<Option<T>> {
        self.read(&format!("get {}", kind.1), self.path(kind, name)).await
    }

    pub async fn host(&self, name: &str) -> Result<Option<Host>> {
        self.read("get nodes", Ok(format!("/api/v1/nodes/{name}"))).await
    }

    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, labels: &str) -> Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
            metadata: Value,
        }
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let query = [("limit", "500"), ("labelSelector", labels), ("continue", &next)];
            let query =
                url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            let page = self
                .read(&format!("list {}", kind.1), Ok(format!("{}?{query}", self.collection(kind))))
                .await?;
            let page: List<T> = page.ok_or_else(|| {
                Error::failed(format!("the list of {} expired while it was read", kind.1))
            })?;
            items.extend(page.items);
            next = page.metadata["continue"].as_str().unwrap_or_default().to_owned();
            if next.is_empty() {
                return Ok(items);
            }
        }
    }

    /// Succeeds if the name is taken already: read the object to see whose it is.
    pub async fn create(&self, kind: Kind, object: &Value) -> Result<()> {
        match self
            .send(&format!("create {}", kind.1), Method::POST, &self.collection(kind), Some(object))
            .await
        {
            Err(error) if error.code == "409" => Ok(()),
            result => result.map(drop),
        }
    }

    pub async fn patch(&self, kind: Kind, name: &str, patch: &Value) -> Result<()> {
        self.send(&format!("patch {}", kind.1), Method::PATCH, &self.path(kind, name)?, Some(patch))
            .await
            .map(drop)
    }

    pub async fn delete(&self, kind: Kind, name: &str, uid: &str) -> Result<()> {
        let options = serde_json::json!({"preconditions": {"uid": uid}});
        match self
            .send(
                &format!("delete {}", kind.1),
                Method::DELETE,
                &self.path(kind, name)?,
                Some(&options),
            )
            .await
        {
            Err(error) if error.is(ErrorKind::NotFound) => Ok(()),
            result => result.map(drop),
        }
    }

    /// One of KubeVirt's verbs, such as `stop` or `addvolume`.
    pub async fn command(&self, kind: Kind, name: &str, verb: &str, body: &Value) -> Result<()> {
        let path = self.path(Kind("subresources.kubevirt.io/v1", kind.1), name)?;
        self.send(verb, Method::PUT, &format!("{path}/{verb}"), Some(body)).await.map(drop)
    }

    pub async fn guest(&self, name: &str) -> Result<Guest> {
        // In this order, so that a VM seen as stopped is not paired with the absence before its start.
        Ok(Guest { vm: self.get(VMS, name).await?, vmi: self.get(VMIS, name).await? })
    }

    /// At least those of `names` that exist.
    pub async fn guests(&self, names: &[String]) -> Result<HashMap<String, Guest>> {
        if names.len() > FEW {
            return self.all_guests().await;
        }
        let reads: Vec<_> = names.iter().map(|name| self.guest(name)).collect();
        Ok(names.iter().cloned().zip(try_join_all(reads).await?).collect())
    }

    pub async fn all_guests(&self) -> Result<HashMap<String, Guest>> {
        let mut guests = HashMap::<String, Guest>::new();
        for vm in self.list::<Vm>(VMS, "").await? {
            let guest = guests.entry(vm.metadata.name.clone()).or_default();
            guest.vm = Some(vm);
        }
        for vmi in self.list::<Vmi>(VMIS, "").await? {
            let guest = guests.entry(vmi.metadata.name.clone()).or_default();
            guest.vmi = Some(vmi);
        }
        Ok(guests)
    }
}

pub fn explain(error: &kube::Error) -> Error {
    let why = discreetly(error);
    match error {
        kube::Error::Api(status) => {
            let error = Error::from_status(status.code, &status.message);
            match status.code {
                401 => error.context(
                    "the infrastructure cluster refuses the credentials in --cloud-config",
                ),
                403 if status.message.contains("exceeded quota") => {
                    error.with_kind(ErrorKind::Exhausted)
                }
                // A missing object is named in the reply; a missing API is not.
                404 if status.details.as_ref().is_none_or(|details| details.name.is_empty()) => {
                    error
                        .with_kind(ErrorKind::Failed)
                        .context("the infrastructure cluster does not serve this API")
                }
                _ => error,
            }
        }
        _ if why.contains("invalid peer certificate") => Error::unauthenticated(format!(
            "the infrastructure cluster's certificate is not trusted; check certificate-authority in --cloud-config: {why}"
        )),
        kube::Error::Auth(_) => {
            Error::unauthenticated(format!("no credentials from --cloud-config: {why}"))
        }
        _ if why.contains("(Connect)") => {
            Error::unreachable(format!("cannot reach the infrastructure cluster: {why}"))
        }
        _ => Error::unresolved(format!("no reply from the infrastructure cluster: {why}")),
    }
}
