//! The Kubernetes API, through whichever control plane answers.

mod bridge;
mod discovery;
mod drain;
mod forecast;
mod leases;
mod nodes;
mod objects;
mod secrets;
#[cfg(test)]
mod tests;
mod workloads;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use keelson_plan::Probe;
use keelson_spec::{Name, Spec};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::bridge::Bridge;
use crate::http::{Http, send};
use crate::patience::{Final, keep_trying};

const ANY: &str = "*/*";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Api {
    http: Arc<Http>,
    service: Probe,
    servers: Mutex<Vec<Name>>,
    /// The one that was last seen ready.
    chosen: Mutex<Option<Name>>,
    pub(crate) limit: Duration,
}

/// The API's answer to a request that it understood.
pub struct Answer {
    pub status: StatusCode,
    pub body: Value,
}

impl Answer {
    async fn of(response: Response) -> Result<Self> {
        Ok(Self {
            status: response.status(),
            body: serde_json::from_slice(&response.bytes().await?).unwrap_or_default(),
        })
    }

    pub fn ok(self) -> Result<Value> {
        match self.status.is_success() {
            true => Ok(self.body),
            false => Err(anyhow!("{}", self.body["message"].as_str().unwrap_or(self.status.as_str()))),
        }
    }

    /// None for an object that is not there.
    pub fn found(self) -> Result<Option<Value>> {
        if self.status == StatusCode::NOT_FOUND { Ok(None) } else { self.ok().map(Some) }
    }
}

/// Nothing reads these, and they are most of a Node.
fn without_bulk(mut item: Value) -> Value {
    for (part, field) in [("metadata", "managedFields"), ("status", "images")] {
        item.get_mut(part).and_then(Value::as_object_mut).and_then(|part| part.swap_remove(field));
    }
    item
}

impl Api {
    pub(crate) fn new(http: Arc<Http>, spec: &Spec, ready: Option<Name>) -> Self {
        let servers = spec.hosts_with(keelson_spec::Role::ControlPlane).map(|host| host.name.clone());
        let servers = servers.filter(|name| http.connections.get(name).is_ok()).collect::<Vec<_>>().into();
        let limit = Duration::from_secs(spec.rollout.health_timeout_seconds.into());
        Self { http, service: Probe::api(spec), servers, chosen: Mutex::new(ready), limit }
    }

    pub(crate) fn choose(&self, server: Option<&Name>) {
        *self.chosen.lock().expect("no holder panics") = server.cloned();
    }

    /// Asks these servers no more.
    pub(crate) fn shun(&self, servers: &[Name]) {
        self.servers.lock().expect("no holder panics").retain(|server| !servers.contains(server));
    }

    async fn server(&self) -> Result<Name> {
        if let Some(server) = self.chosen.lock().expect("no holder panics").clone() {
            return Ok(server);
        }
        let servers = self.servers.lock().expect("no holder panics").clone();
        anyhow::ensure!(!servers.is_empty(), Final(anyhow!("no control plane is within reach")));
        let probes = servers.iter().map(|name| {
            Box::pin(async move { self.http.probe(name, self.service).await.map(|()| name.clone()) })
        });
        let (server, _) = futures_util::future::select_ok(probes)
            .await
            .map_err(|error| error.context("no API server is ready"))?;
        self.choose(Some(&server));
        Ok(server)
    }

    /// One try. A server that fails it is not asked again before it is seen ready.
    pub async fn try_once(
        &self,
        method: Method,
        path: &str,
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let server = self.server().await?;
        let response = match self.http.request(&server, self.service, method, path).await {
            Ok(request) => send(&server, build(request.timeout(REQUEST_TIMEOUT))).await,
            Err(error) => Err(error),
        };
        let is_unwell = |response: &Response| {
            response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS
        };
        if response.as_ref().map_or(true, is_unwell) {
            self.choose(None);
        }
        response
    }

    /// One short try, at this server or else at any. It fails unless the API says yes.
    pub(crate) async fn ask(
        &self,
        server: Option<&Name>,
        method: Method,
        path: &str,
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value> {
        let build = |request: RequestBuilder| build(request.timeout(crate::http::PROBE_TIMEOUT));
        let response = match server {
            None => self.try_once(method, path, build).await?,
            Some(server) => {
                send(server, build(self.http.request(server, self.service, method, path).await?)).await?
            }
        };
        Answer::of(response).await?.ok()
    }

    /// Tries until some server gives an answer of its own, which may be a refusal.
    pub async fn call(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Answer> {
        self.call_for(ANY, method, path, body).await
    }

    async fn call_for(
        &self,
        accept: &str,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Answer> {
        keep_trying(self.limit, || async {
            let build = |request: RequestBuilder| match (request.header("accept", accept), body) {
                (request, Some((kind, body))) => request.header("content-type", kind).body(body.to_string()),
                (request, None) => request,
            };
            let answer = Answer::of(self.try_once(method.clone(), path, build).await?).await?;
            let status = answer.status;
            // An eviction that a budget forbids is a 429 too, but one with a cause.
            let is_busy =
                status == StatusCode::TOO_MANY_REQUESTS && answer.body["details"]["causes"].is_null();
            if status.is_server_error() || is_busy {
                Err(answer.ok().expect_err("it is no success"))
            } else {
                Ok(answer)
            }
        })
        .await
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.call(Method::GET, path, None).await?.found()
    }

    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        Ok(self.get(path).await?.map(serde_json::from_value).transpose()?)
    }

    /// Every item, page by page. `path` may hold a query.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.list_for(ANY, path).await
    }

    async fn list_for<T: DeserializeOwned>(&self, accept: &str, path: &str) -> Result<Vec<T>> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let separator = if path.contains('?') { '&' } else { '?' };
            let mut page = self
                .call_for(accept, Method::GET, &format!("{path}{separator}limit=1000&continue={next}"), None)
                .await?
                .ok()?;
            let found = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
            for item in found {
                items.push(serde_json::from_value(without_bulk(item))?);
            }
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => next = token.into(),
                None => return Ok(items),
            }
        }
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Answer> {
        self.call(Method::POST, path, Some(("application/json", object))).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Answer> {
        self.call(Method::PATCH, path, Some(("application/merge-patch+json", patch))).await
    }

    pub async fn delete(&self, path: &str) -> Result<Option<Value>> {
        self.call(Method::DELETE, &format!("{path}?propagationPolicy=Background"), None).await?.found()
    }

    /// Watches one object until `lag` has no more to say about it.
    pub async fn watch<T: DeserializeOwned>(
        &self,
        path: &str,
        lag: impl Fn(&T) -> Option<String>,
    ) -> Result<()> {
        let (collection, name) = path.rsplit_once('/').expect("a path has a name");
        let query = format!("{collection}?watch=true&fieldSelector=metadata.name={name}");
        // What was last seen of the object, for as long as the API answers.
        let last = Mutex::new(None);
        let see = |state: Option<String>| *last.lock().expect("no holder panics") = state;
        let watched = keep_trying(self.limit, || async {
            let opened = self.try_once(Method::GET, &query, |request| request).await;
            let mut response =
                opened.and_then(|response| Ok(response.error_for_status()?)).inspect_err(|_| see(None))?;
            last.lock().expect("no holder panics").get_or_insert("it does not exist".into());
            let mut buffer = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                buffer.extend_from_slice(&chunk);
                while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                    let event: Value = serde_json::from_slice(buffer.drain(..=end).as_slice())?;
                    if event["type"] == "ADDED" || event["type"] == "MODIFIED" {
                        let Some(lag) = lag(&T::deserialize(&event["object"])?) else { return Ok(()) };
                        see(Some(lag));
                    }
                }
            }
            Err(anyhow!("the watch ended"))
        });
        watched.await.map_err(|failure| match last.lock().expect("no holder panics").take() {
            Some(lag) => anyhow!("gave up after {} s: {lag}", self.limit.as_secs()),
            None => failure,
        })
    }
}
