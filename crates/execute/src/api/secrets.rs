//! Encrypting the cluster's Secrets again. Only their metadata leaves the API server.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::Api;

const LIST_OF_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const AT_ONCE: usize = 16;

#[derive(Deserialize)]
struct Secret {
    metadata: Named,
}

#[derive(Deserialize)]
struct Named {
    namespace: String,
    name: String,
}

impl Api {
    /// Stores every Secret again, which encrypts it with the key that is now the first. Returns their number.
    pub async fn rewrite_secrets(&self) -> Result<usize> {
        let secrets: Vec<Secret> = self.list_for(LIST_OF_METADATA, "/api/v1/secrets").await?;
        let count = secrets.len();
        let rewrites = stream::iter(secrets).map(|secret| self.rewrite(secret.metadata));
        rewrites.buffer_unordered(AT_ONCE).try_collect::<()>().await.map(|()| count)
    }

    async fn rewrite(&self, Named { namespace, name }: Named) -> Result<()> {
        let path = format!("/api/v1/namespaces/{namespace}/secrets/{name}");
        let no_change = ("application/merge-patch+json", &json!({}));
        let answer = self.call_for(METADATA, Method::PATCH, &path, Some(no_change)).await?;
        answer.found().map(drop).with_context(|| format!("cannot rewrite the Secret {namespace}/{name}"))
    }
}
