//! Pulling images into the cache, blob by blob.

mod login;
mod oci;
pub mod push;
mod registry;
mod saved;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use keelson_spec::{Arch, ImageName, Sha256};
use reqwest::Method;
use reqwest::header::ACCEPT;
use url::Url;

use self::oci::{Descriptor, Manifest, Platform};
use self::registry::Endpoint;
use crate::cache::Blob;
use crate::checksum::typed;
use crate::download::Wanted;
use crate::http::Failure;
use crate::store::{Memo, Shared, all, blocking};
use keelson_catalogue::Image;

#[derive(Default)]
pub(crate) struct State {
    roots: Memo<Blob>,
    /// The `Authorization` header that last worked, by repository.
    tokens: Mutex<HashMap<Url, String>>,
    /// The server that answered for a repository, so that dead ones are not tried for every layer.
    answering: Mutex<HashMap<String, Url>>,
}

/// An image's content for one architecture.
pub(crate) struct Pulled {
    /// What the tag points to: an index, or the manifest itself.
    pub root: Blob,
    pub manifest: Blob,
    /// The config and the layers.
    pub content: Vec<Blob>,
}

impl Pulled {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        [&self.root, &self.manifest].into_iter().chain(&self.content)
    }
}

impl Shared {
    /// The manifest or index that the image's digest, or else its tag, names.
    pub async fn root(self: &Arc<Self>, image: &Image) -> Result<Blob> {
        let found = self.images.roots.once(&image.reference, self.find_root(image)).await;
        found.with_context(|| format!("cannot pull {}", image.reference))
    }

    async fn find_root(self: &Arc<Self>, image: &Image) -> Result<Blob> {
        let name = image.name();
        let names = [name.clone(), image.upstream.clone()];
        let saved = move |store: &Self| {
            store.dir.as_ref().map_or(Ok(None), |dir| saved::load(dir, &names, &store.cache))
        };
        if let Some(root) = blocking(self, saved).await? {
            if let Some(digest) = image.digest.as_ref().filter(|digest| ***digest != root.sha256) {
                bail!("it is pinned to {digest}, and the artifacts directory holds sha256:{}", root.sha256);
            }
            return Ok(root);
        }
        if let Some(bundle) = &self.bundle {
            let digest = image.digest.as_ref().or(bundle.pins.images.get(&image.upstream));
            let lacking =
                || format!("the bundle {} lacks it; make it again for this inventory", bundle.path.display());
            return self.image_blob(&name, digest.with_context(lacking)?, None).await;
        }
        let key = format!("tag {name}");
        let recorded = || self.cache.recall(&key).filter(|_| !self.http.settings.always_pull);
        if let Some(digest) = image.digest.clone().or_else(recorded) {
            return self.image_blob(&name, &digest, None).await;
        }
        let root = self.ask_each(&name, |endpoint| self.fetch_manifest(endpoint, name.tag(), None)).await?;
        self.cache.record(&key, &typed(&root.sha256))?;
        Ok(root)
    }

    /// Asks the image's mirrors and registry in turn, until one has it.
    async fn ask_each<F>(&self, name: &ImageName, ask: impl Fn(Endpoint) -> F) -> Result<Blob>
    where
        F: Future<Output = Result<Blob>>,
    {
        let mut endpoints = Endpoint::all_for(name, &self.http.settings)?;
        let answering = self.images.answering.lock().unwrap().get(name.repository()).cloned();
        endpoints.sort_by_key(|endpoint| Some(&endpoint.base) != answering.as_ref());
        let mut failures = Vec::new();
        for endpoint in endpoints {
            let base = endpoint.base.clone();
            match ask(endpoint).await {
                Ok(blob) => {
                    self.images.answering.lock().unwrap().insert(name.repository().to_owned(), base);
                    return Ok(blob);
                }
                Err(error) => failures.push(format!("{base}: {error:#}")),
            }
        }
        bail!(failures.join("; "))
    }

    async fn fetch_manifest(
        &self,
        endpoint: Endpoint,
        tag: Option<&str>,
        digest: Option<&Sha256>,
    ) -> Result<Blob> {
        ensure!(endpoint.resolves || digest.is_some(), "it is not trusted to resolve tags");
        let which = digest.map(Sha256::to_string).or(tag.map(str::to_owned)).unwrap_or_default();
        let request =
            endpoint.request(Method::GET, &format!("manifests/{which}"))?.header(ACCEPT, oci::ACCEPTED)?;
        let _slot = self.transfers.acquire().await?;
        let attempt = || async {
            let document = self.ask(&endpoint, request.clone()).await?.success()?.document().await?;
            Ok::<_, Failure>(self.cache.put(&document[..], digest.map(|digest| &**digest))?)
        };
        let blob = self.http.persist(endpoint.base.as_str(), attempt).await?;
        ensure!(
            oci::read::<Manifest>(&blob)?.schema_version == 2,
            "the answer is not a manifest of schema 2"
        );
        Ok(blob)
    }

    /// A config or layer if its `size` is given, or else a manifest.
    async fn image_blob(
        self: &Arc<Self>,
        name: &ImageName,
        digest: &Sha256,
        size: Option<u64>,
    ) -> Result<Blob> {
        let work = async {
            let sum = digest.clone();
            let local = move |store: &Self| match (store.cache.get(&sum), &store.bundle) {
                (None, Some(bundle)) => bundle.extract(&sum, &store.cache).map(Some),
                (cached, _) => Ok(cached),
            };
            if let Some(blob) = blocking(self, local).await? {
                return Ok(blob);
            }
            let shown = format!("{} {}", name.repository(), &digest[..12]);
            let shown = &shown;
            let ask = |endpoint: Endpoint| async move {
                if size.is_none() {
                    return self.fetch_manifest(endpoint, None, Some(digest)).await;
                }
                let request = endpoint.request(Method::GET, &format!("blobs/{digest}"))?;
                let wanted = Wanted { name: shown, request, sha256: Some(digest), size };
                self.download(wanted, |request| self.ask(&endpoint, request)).await
            };
            self.ask_each(name, ask).await
        };
        self.blobs.once(digest, work).await
    }

    async fn content(self: &Arc<Self>, name: &ImageName, manifest: &Manifest) -> Result<Vec<Blob>> {
        let parts = manifest.config.iter().chain(&manifest.layers).filter(|part| part.is_distributable());
        all(parts.map(|part| self.image_blob(name, &part.digest, Some(part.size))).collect()).await
    }

    /// The archive of a Helm chart. Its tag has `_` in place of `+`, and may start with `v`.
    pub async fn chart(self: &Arc<Self>, repository: &str, version: &str) -> Result<Blob> {
        let tag = version.replace('+', "_");
        let name = ImageName::from_parts(repository, Some(&tag), None).map_err(anyhow::Error::msg)?;
        let with_v = format!("v{tag}");
        let manifest = match self.ask_each(&name, |at| self.fetch_manifest(at, Some(&tag), None)).await {
            Ok(manifest) => manifest,
            Err(error) => self
                .ask_each(&name, |at| self.fetch_manifest(at, Some(&with_v), None))
                .await
                .or(Err(error))?,
        };
        let layers = oci::read::<Manifest>(&manifest)?.layers;
        let layer = layers.iter().find(|layer| layer.media_type == oci::CHART);
        let layer = layer.with_context(|| format!("{name} is not a Helm chart"))?;
        // The caller holds this digest's place among the work that is done once, so `image_blob` would wait for ever.
        let ask = |endpoint: Endpoint| async move {
            let request = endpoint.request(Method::GET, &format!("blobs/{}", layer.digest))?;
            let wanted =
                Wanted { name: repository, request, sha256: Some(&layer.digest), size: Some(layer.size) };
            self.download(wanted, |request| self.ask(&endpoint, request)).await
        };
        self.ask_each(&name, ask).await
    }

    pub async fn pull(self: &Arc<Self>, image: &Image, arch: Arch) -> Result<Pulled> {
        let root = self.root(image).await?;
        self.pull_below(&image.name(), root, arch)
            .await
            .with_context(|| format!("cannot pull {}", image.reference))
    }

    async fn pull_below(self: &Arc<Self>, name: &ImageName, root: Blob, arch: Arch) -> Result<Pulled> {
        let mut blob = root.clone();
        let mut manifest: Manifest = oci::read(&root)?;
        if manifest.config.is_none() {
            let suits =
                |entry: &&Descriptor| entry.platform.as_ref().is_none_or(|platform| platform.suits(arch));
            let entry = manifest.manifests.iter().filter(suits).min_by_key(|entry| entry.platform.is_none());
            blob = self
                .image_blob(
                    name,
                    &entry.with_context(|| format!("it is not built for linux/{arch}"))?.digest,
                    None,
                )
                .await?;
            manifest = oci::read(&blob)?;
        }
        let config = manifest.config.as_ref().context("its index leads to another index")?;
        let platform: Platform = oci::read(&self.image_blob(name, &config.digest, Some(config.size)).await?)?;
        ensure!(
            platform.suits(arch),
            "it is built for {}/{}, not linux/{arch}",
            platform.os,
            platform.architecture
        );
        Ok(Pulled { root, manifest: blob, content: self.content(name, &manifest).await? })
    }

    /// An OCI layout in a tar archive, with the image under each of these names.
    pub async fn archive(self: &Arc<Self>, image: &Image, arch: Arch, names: Vec<String>) -> Result<Blob> {
        // The root's digest stands for all below it, so only the archive itself is read and checked again.
        let key = format!("archive of {} for {arch} as {names:?}", self.root(image).await?.sha256);
        let recalled = key.clone();
        let made = move |store: &Self| {
            Ok(store.cache.recall(&recalled).and_then(|sum: Sha256| store.cache.get(&sum)))
        };
        if let Some(archive) = blocking(self, made).await? {
            return Ok(archive);
        }
        let pulled = self.pull(image, arch).await?;
        let root = Descriptor::of(&pulled.root, oci::read::<Manifest>(&pulled.root)?.media_type());
        let named =
            |name| Descriptor { annotations: [(oci::CONTAINERD_NAME.into(), name)].into(), ..root.clone() };
        let index = Manifest::index(names.into_iter().map(named).collect());
        let mut files = BTreeMap::from([
            ("oci-layout".to_owned(), self.cache.put(&br#"{"imageLayoutVersion":"1.0.0"}"#[..], None)?),
            ("index.json".to_owned(), saved::put_manifest(&index, &self.cache)?),
        ]);
        files.extend(pulled.blobs().map(|blob| (format!("blobs/sha256/{}", blob.sha256), blob.clone())));
        blocking(self, move |store| {
            let blob = store.cache.build(None, |to| crate::archive::pack(&files, to))?;
            store.cache.record(&key, &typed(&blob.sha256))?;
            Ok(blob)
        })
        .await
    }
}
