//! A small Kubernetes client on plain JSON. It shares no code with the product that it judges.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::wait::{Task, secs};

pub const NODES: &str = "/api/v1/nodes";
/// The workloads' pods and claims live in the namespace `default`.
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";
pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
pub const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";
pub const STORAGE_CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
pub const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub const EVENTS: &str = "/api/v1/events";
pub const FENCES: &str = "/apis/unmoor.io/v1alpha1/fences";
pub const NODE_REPORTS: &str = "/apis/unmoor.io/v1alpha1/nodereports";

/// Reading JSON by pointer, where absent is as good as empty.
pub trait Json {
    fn text(&self, pointer: &str) -> &str;
    fn items(&self, pointer: &str) -> &[Value];
    fn strings(&self, pointer: &str) -> BTreeMap<String, String>;
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }
    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }
    fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }
}

impl Json for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn strings(&self, pointer: &str) -> BTreeMap<String, String> {
        let fields = self.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
        fields.map(|(key, value)| (key.clone(), value.text("").to_owned())).collect()
    }
}

/// The API server's refusal, for `anyhow::Error::downcast_ref`.
#[derive(Debug, thiserror::Error)]
#[error("{request}: {status}: {message}")]
pub struct Refused {
    pub request: String,
    pub status: StatusCode,
    pub message: String,
}

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Api {
    pub fn new(url: &str, ca_pem: &str, token: &str) -> Result<Self> {
        Ok(Self { http: http_client(Some(ca_pem))?, url: url.to_owned(), token: token.to_owned() })
    }

    /// The same server, as somebody else.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: &Value,
    ) -> Result<Value> {
        let name = format!("{method} {path}");
        let mut request = self.request(method, path).timeout(secs(60));
        if !body.is_null() {
            request = request.header("content-type", format!("application/{kind}"));
            request = request.body(body.to_string());
        }
        let response = request.send().await.with_context(|| name.clone())?;
        let status = response.status();
        let text = response.text().await?;
        let reply = serde_json::from_str(&text).unwrap_or(Value::String(text));
        if !status.is_success() {
            let message = reply.get("message").unwrap_or(&reply).text("").to_owned();
            bail!(Refused { request: name, status, message });
        }
        Ok(reply)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, "json", &Value::Null).await
    }

    /// None when there is no such object.
    pub async fn find(&self, path: &str) -> Result<Option<Value>> {
        unless(StatusCode::NOT_FOUND, self.get(path).await)
    }

    /// Empty when the server does not know the kind.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(self.find(path).await?.map(|list| list.items("/items").to_vec()).unwrap_or_default())
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(Method::POST, path, "json", body).await
    }

    /// A namespaced object must name its namespace.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.post(&collection_of(object), object).await
    }

    /// Creates or updates, by server-side apply.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager=lab&force=true", path_of(object));
        self.send(Method::PATCH, &path, "apply-patch+yaml", object).await
    }

    /// A JSON merge patch: lists are replaced whole.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, path, "merge-patch+json", patch).await
    }

    /// A strategic merge patch, for Kubernetes' own kinds.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, path, "strategic-merge-patch+json", patch).await
    }

    /// Reads, changes and writes back, again after each conflict.
    pub async fn edit(&self, path: &str, change: impl Fn(&mut Value)) -> Result<Value> {
        loop {
            let mut object = self.get(path).await?;
            change(&mut object);
            let written = self.send(Method::PUT, path, "json", &object).await;
            if let Some(object) = unless(StatusCode::CONFLICT, written)? {
                return Ok(object);
            }
        }
    }

    /// Already gone is success.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.delete_with(path, &json!({"propagationPolicy": "Background"})).await
    }

    pub async fn force_delete(&self, path: &str) -> Result<()> {
        self.delete_with(path, &json!({"gracePeriodSeconds": 0})).await
    }

    pub async fn delete_with(&self, path: &str, options: &Value) -> Result<()> {
        unless(StatusCode::NOT_FOUND, self.send(Method::DELETE, path, "json", options).await)?;
        Ok(())
    }

    /// Keeps a copy of a collection, which may carry a selector, up to date.
    pub fn mirror(&self, path: &str) -> Mirror {
        let (sender, objects) = watch::channel(None);
        let (api, path) = (self.clone(), path.to_owned());
        let task = Task::spawn(async move {
            loop {
                if api.follow(&path, &sender).await.is_err() {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        });
        Mirror { objects, _task: task }
    }

    async fn follow(&self, path: &str, copy: &watch::Sender<Option<Objects>>) -> Result<()> {
        let list = self.get(path).await?;
        let by_uid = list.items("/items").iter().map(|item| (item.uid().to_owned(), item.clone()));
        copy.send_replace(Some(by_uid.collect()));
        let query = [("watch", "1"), ("resourceVersion", list.text("/metadata/resourceVersion"))];
        let mut stream = self.request(Method::GET, path).query(&query).send().await?;
        let mut buffer = Vec::new();
        while let Some(chunk) = stream.chunk().await? {
            buffer.extend_from_slice(&chunk);
            while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&buffer[..end])?;
                buffer.drain(..=end);
                let object = event["object"].take();
                let uid = object.uid().to_owned();
                match event.text("/type") {
                    "ADDED" | "MODIFIED" => copy.send_modify(|objects| {
                        objects.get_or_insert_default().insert(uid, object);
                    }),
                    "DELETED" => copy.send_modify(|objects| {
                        objects.get_or_insert_default().remove(&uid);
                    }),
                    _ => bail!("the watch of {path} broke"),
                }
            }
        }
        Ok(())
    }
}

type Objects = BTreeMap<String, Value>;

pub struct Mirror {
    objects: watch::Receiver<Option<Objects>>,
    _task: Task,
}

impl Mirror {
    /// None until the first list has arrived.
    pub fn objects(&self) -> Option<Vec<Value>> {
        self.objects.borrow().as_ref().map(|objects| objects.values().cloned().collect())
    }

    pub async fn changed(&mut self) {
        let _ = self.objects.changed().await;
    }
}

/// Turns one kind of refusal into None.
pub fn unless<T>(status: StatusCode, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.downcast_ref::<Refused>().is_some_and(|e| e.status == status) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// The path of an object that has its `apiVersion` and `kind`.
pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), object.name())
}

fn collection_of(object: &Value) -> String {
    let root = match object.text("/apiVersion") {
        "v1" => "/api/v1".to_owned(),
        group => format!("/apis/{group}"),
    };
    let kind = object.text("/kind").to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    match object.text("/metadata/namespace") {
        "" => format!("{root}/{plural}"),
        namespace => format!("{root}/namespaces/{namespace}/{plural}"),
    }
}

/// A client that trusts `ca_pem` alone, and uses no proxy.
pub(crate) fn http_client(ca_pem: Option<&str>) -> Result<reqwest::Client> {
    let _ = crate::pki::ring().install_default();
    let roots = ca_pem.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes())).transpose()?;
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only(roots);
    Ok(builder.redirect(reqwest::redirect::Policy::none()).build()?)
}

/// Now, as Kubernetes writes it.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
