//! Talking to a registry: where to ask, and answering its challenge to log in.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use keelson_spec::{Artifacts, Capability, ImageName, registry_host};
use reqwest::header::{HeaderMap, HeaderName, WWW_AUTHENTICATE};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use url::{Position, Url};

use super::login::login;
use crate::http::{Failure, Request, Response};
use crate::store::Shared;

/// One repository on one server.
#[derive(Clone)]
pub struct Endpoint {
    /// Ends with the repository's path and a slash.
    pub base: Url,
    path: String,
    /// Tells a mirror which registry is meant.
    namespace: Option<String>,
    skip_verify: bool,
    headers: HeaderMap,
    pub resolves: bool,
}

impl Endpoint {
    pub fn new(server: &str, is_api_root: bool, path: &str, skip_verify: bool) -> Result<Self> {
        let server = server.trim_end_matches('/');
        let api = if is_api_root || server.ends_with("/v2") { "" } else { "/v2" };
        let base: Url = format!("{server}{api}/{path}/").parse()?;
        let path = base.path().trim_start_matches("/v2").trim_matches('/').to_owned();
        Ok(Self { base, path, namespace: None, skip_verify, headers: HeaderMap::new(), resolves: true })
    }

    /// Where to look for an image, in containerd's order: the mirrors, then the registry itself.
    pub fn all_for(name: &ImageName, settings: &Artifacts) -> Result<Vec<Self>> {
        let entry = settings.route_to(name.registry());
        let mut endpoints = Vec::new();
        for mirror in
            entry.iter().flat_map(|entry| &entry.mirrors).filter(|mirror| mirror.can(Capability::Pull))
        {
            let mut endpoint =
                Self::new(mirror.url.expose(), mirror.override_path, name.path(), mirror.skip_verify)?;
            for (name, value) in &mirror.headers {
                endpoint.headers.insert(HeaderName::try_from(name.as_str())?, value.expose().parse()?);
            }
            let (namespace, resolves) = (Some(name.registry().to_owned()), mirror.can(Capability::Resolve));
            endpoints.push(Self { namespace, resolves, ..endpoint });
        }
        let insecure = entry.is_some_and(|entry| entry.insecure);
        let host = registry_host(name.registry());
        let servers = match entry.and_then(|entry| entry.server.as_ref()) {
            Some(server) => vec![server.expose().to_owned()],
            None if insecure => vec![format!("https://{host}"), format!("http://{host}")],
            None => vec![format!("https://{host}")],
        };
        for server in servers {
            endpoints.push(Self::new(&server, false, name.path(), insecure)?);
        }
        Ok(endpoints)
    }

    pub fn request(&self, method: Method, relative: &str) -> Result<Request> {
        let mut url = self.base.join(relative)?;
        if let Some(namespace) = &self.namespace {
            url.query_pairs_mut().append_pair("ns", namespace);
        }
        Ok(Request {
            private: self.headers.clone(),
            skip_verify: self.skip_verify,
            ..Request::new(method, url)
        })
    }
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

/// The `key="value"` pairs of a challenge. A quoted value may hold commas.
fn parameters(mut challenge: &str) -> HashMap<String, &str> {
    let mut found = HashMap::new();
    while let Some((key, rest)) = challenge.split_once('=') {
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        found.insert(key.trim_matches([',', ' ']).to_lowercase(), value);
        challenge = rest;
    }
    found
}

impl Shared {
    /// One try. A refusal is answered with a login or a fresh token, which also covers one that has expired.
    pub(super) async fn ask(&self, endpoint: &Endpoint, request: Request) -> Result<Response, Failure> {
        // An upload may be sent on to another server, which must not see the login.
        if request.url.origin() != endpoint.base.origin() {
            return self.http.send(request).await;
        }
        let known = self.images.tokens.lock().unwrap().get(&endpoint.base).cloned();
        let response = self.http.send(request.clone().authorized(known.as_deref())?).await?;
        let challenged =
            response.status == StatusCode::UNAUTHORIZED && response.url.origin() == endpoint.base.origin();
        let Some(challenge) = response.header(WWW_AUTHENTICATE).filter(|_| challenged) else {
            return Ok(response);
        };
        let login =
            login(&self.http.settings, &endpoint.base[Position::BeforeHost..Position::AfterPort]).await?;
        let header = match challenge.split_once(' ') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("bearer") => {
                Some(self.token(endpoint, rest, login).await?)
            }
            _ => login,
        };
        let Some(header) = header else { return Ok(response) };
        self.images.tokens.lock().unwrap().insert(endpoint.base.clone(), header.clone());
        self.http.send(request.authorized(Some(&header))?).await
    }

    async fn token(
        &self,
        endpoint: &Endpoint,
        challenge: &str,
        login: Option<String>,
    ) -> Result<String, Failure> {
        let parameters = parameters(challenge);
        let mut url: Url = parameters.get("realm").context("the registry names no token service")?.parse()?;
        if url.scheme() != "https" && url.scheme() != endpoint.base.scheme() {
            return Err(anyhow!("the registry's token service {url} is not encrypted").into());
        }
        let pull = format!("repository:{}:pull", endpoint.path);
        let scopes =
            parameters.get("scope").copied().unwrap_or(&pull).split(' ').map(|scope| ("scope", scope));
        let query: Vec<_> = parameters
            .get("service")
            .map(|service| ("service", *service))
            .into_iter()
            .chain(scopes)
            .collect();
        url.query_pairs_mut().extend_pairs(query);
        let request = Request { skip_verify: endpoint.skip_verify, ..Request::new(Method::GET, url) };
        let answer =
            self.http.send(request.authorized(login.as_deref())?).await?.success()?.document().await?;
        let token = serde_json::from_slice(&answer)
            .ok()
            .and_then(|answer: Token| answer.token.or(answer.access_token));
        Ok(format!("Bearer {}", token.context("the registry's token service gave no token")?))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_challenge_with_commas_in_a_value() {
        let found = super::parameters(r#"realm="https://a/t?x=1", Service=b,scope="repository:c:pull,push""#);
        assert_eq!(
            [found["realm"], found["service"], found["scope"]],
            ["https://a/t?x=1", "b", "repository:c:pull,push"]
        );
    }
}
