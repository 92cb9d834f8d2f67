//! One address for all the services, each under its own name, as many clouds have it.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::services::Ports;
use crate::simulator::{Exchange, Platform, lock};
use crate::{Fault, Traffic};

pub struct Gateway {
    pub traffic: Traffic,
    pub client: reqwest::Client,
    pub ports: Ports,
    /// The tokens that the product was given, and whether each is still to work.
    pub tokens: Mutex<HashMap<String, bool>>,
}

#[async_trait]
impl Platform for Gateway {
    fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    fn operation(&self, request: &Exchange) -> (String, bool) {
        let path = request.path.split('?').next().unwrap_or_default();
        // Ids are longer than any fixed part of a path.
        let shape: Vec<_> = path.split('/').filter(|part| part.len() < 32).collect();
        let mutates = request.method != Method::GET && !path.ends_with("/auth/tokens");
        (format!("{} {}", request.method, shape.join("/")), mutates)
    }

    async fn answer(&self, request: &Exchange) -> Result<Response> {
        let (service, rest) =
            request.path[1..].split_once('/').context("no service in the path")?;
        ensure!(self.ports.0.contains_key(service), "no service {service}");
        let mut headers = request.headers.clone();
        let token = headers.get("x-auth-token").and_then(|token| token.to_str().ok());
        if token.is_some_and(|token| lock(&self.tokens).get(token) == Some(&false)) {
            // The services remember a good token for minutes, so revoking it would not be enough.
            headers.insert("x-auth-token", "expired".parse()?);
        }
        let passed = Exchange {
            method: request.method.clone(),
            path: String::new(),
            headers,
            body: request.body.clone(),
        };
        let reply =
            passed.forward(&self.client, &format!("{}/{rest}", self.ports.url(service))).await?;
        if let Some(token) = reply.1.get("x-subject-token") {
            lock(&self.tokens).insert(token.to_str()?.to_owned(), true);
        }
        Ok(reply.into_response())
    }

    fn refusal(&self, fault: Fault) -> Response {
        let (status, message) = match fault {
            Fault::Deny => (StatusCode::FORBIDDEN, "Policy doesn't allow this to be performed."),
            Fault::Throttle => (StatusCode::TOO_MANY_REQUESTS, "Too many requests."),
            Fault::ServerError | Fault::LoseReply => {
                (StatusCode::SERVICE_UNAVAILABLE, "Try again later.")
            }
        };
        (status, Json(json!({"fault": {"code": status.as_u16(), "message": message}})))
            .into_response()
    }
}

/// One of the lab's own accounts, which goes round the gateway.
pub struct Account {
    client: reqwest::Client,
    token: String,
    nova: String,
    cinder: String,
}

impl Account {
    pub async fn sign_in(gateway: &Gateway, user: &str, project: &str) -> Result<Self> {
        let domain = json!({"id": "default"});
        let user = json!({"name": user, "domain": domain, "password": format!("{user}-secret")});
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        let auth = json!({"auth": {"identity": identity, "scope": {"project": {"name": project, "domain": domain}}}});
        let request = gateway.client.post(gateway.ports.url("keystone") + "/v3/auth/tokens");
        let reply = request.json(&auth).send().await?.error_for_status()?;
        Ok(Self {
            client: gateway.client.clone(),
            token: reply.headers().get("x-subject-token").context("no token")?.to_str()?.to_owned(),
            nova: gateway.ports.url("nova") + "/v2.1",
            cinder: gateway.ports.url("cinder") + "/v3",
        })
    }

    /// `request` is a method and a path, such as `GET servers/ID`. What is not found is null.
    pub async fn call(&self, request: &str, body: Value) -> Result<Value> {
        let (method, path) = request.split_once(' ').context("no method")?;
        let (base, version) = match path.starts_with("servers") || path.starts_with("os-services") {
            true => (&self.nova, "compute 2.85"),
            false => (&self.cinder, "volume 3.0"),
        };
        let mut http = self.client.request(method.parse()?, format!("{base}/{path}"));
        http = http.header("x-auth-token", &self.token).header("openstack-api-version", version);
        let reply = if body.is_null() { http } else { http.json(&body) }.send().await?;
        let (status, text) = (reply.status(), reply.text().await?);
        if status == StatusCode::NOT_FOUND && method == "GET" {
            return Ok(Value::Null);
        }
        ensure!(status.is_success(), "{request}: {status} {text}");
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(&format!("GET {path}"), Value::Null).await
    }

    /// Every page of Cinder's `volumes` or `snapshots`.
    pub async fn all(&self, kind: &str) -> Result<Vec<Value>> {
        let mut all: Vec<Value> = Vec::new();
        loop {
            let marker =
                all.last().and_then(|last| last["id"].as_str()).map(|id| format!("?marker={id}"));
            let page = self.get(&format!("{kind}/detail{}", marker.unwrap_or_default())).await?;
            all.extend(page[kind].as_array().into_iter().flatten().cloned());
            if page[format!("{kind}_links")].is_null() {
                return Ok(all);
            }
        }
    }
}
