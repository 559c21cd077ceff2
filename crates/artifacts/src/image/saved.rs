//! Image archives in a directory: OCI layouts, and what `docker save` writes.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use keelson_spec::{ImageName, Sha256};
use serde::Deserialize;

use super::oci::{self, Descriptor, Manifest, Platform};
use crate::archive::{inside, is_gzip};
use crate::cache::{Blob, Cache};
use crate::checksum::typed;
use crate::dir::Dir;
use crate::http::LARGEST_DOCUMENT;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// What an archive says that it holds.
#[derive(Default)]
struct Contents {
    index: Manifest,
    docker: Vec<DockerImage>,
}

fn is_one_of(name: &str, wanted: &[ImageName]) -> bool {
    name.parse().is_ok_and(|name: ImageName| {
        wanted.iter().any(|wanted| name.repository() == wanted.repository() && name.tag() == wanted.tag())
    })
}

impl Contents {
    /// Reads only the tar headers and the two lists.
    fn of(path: &Path) -> Result<Self> {
        let mut contents = Self::default();
        for entry in tar::Archive::new(fs::File::open(path)?).entries_with_seek()? {
            let entry = entry.ok().context("it is not a plain tar archive")?;
            let name = inside(&entry.path()?);
            let document = std::io::BufReader::new(entry.take(LARGEST_DOCUMENT as u64));
            match name.as_deref() {
                Some("index.json") => contents.index = serde_json::from_reader(document)?,
                Some("manifest.json") => contents.docker = serde_json::from_reader(document)?,
                _ => {}
            }
        }
        Ok(contents)
    }

    fn in_layout(&self, names: &[ImageName]) -> Option<&Descriptor> {
        self.index.manifests.iter().find(|root| {
            let mut given =
                [oci::CONTAINERD_NAME, oci::OCI_NAME].into_iter().filter_map(|key| root.annotations.get(key));
            // The second annotation is often a bare tag.
            given.any(|name| name.contains(['/', ':']) && is_one_of(name, names))
        })
    }

    fn in_docker(&self, names: &[ImageName]) -> Option<&DockerImage> {
        self.docker.iter().find(|image| image.repo_tags.iter().flatten().any(|tag| is_one_of(tag, names)))
    }
}

/// Copies an archive's files into the cache, and gives them by name.
fn ingest(path: &Path, cache: &Cache) -> Result<HashMap<String, Blob>> {
    let (mut blobs, mut links) = (HashMap::new(), Vec::new());
    for entry in tar::Archive::new(fs::File::open(path)?).entries()? {
        let entry = entry?;
        let name = inside(&entry.path()?).context("an entry reaches outside the archive's directory")?;
        if let Some(target) = entry.link_name()? {
            let from = Path::new(&name).parent().filter(|_| entry.header().entry_type().is_symlink());
            links.push((inside(&from.unwrap_or(Path::new("")).join(target)), name));
        } else if entry.header().entry_type().is_file() {
            let blob = cache.put(entry, name.strip_prefix("blobs/sha256/")).with_context(|| name.clone())?;
            blobs.insert(name, blob);
        }
    }
    for (target, name) in links {
        blobs.extend(target.and_then(|target| blobs.get(&target).cloned()).map(|blob| (name, blob)));
    }
    Ok(blobs)
}

/// The same for an archive with this checksum, whose files an earlier run may have left in the cache.
fn ingest_once(path: &Path, sum: &Sha256, cache: &Cache) -> Result<HashMap<String, Blob>> {
    let key = format!("files of {sum}");
    let cached = |sums: HashMap<String, Sha256>| {
        sums.into_iter().map(|(name, sum)| Some((name, cache.get(&sum)?))).collect()
    };
    if let Some(blobs) = cache.recall(&key).and_then(cached) {
        return Ok(blobs);
    }
    let blobs = ingest(path, cache)?;
    let sums: HashMap<_, _> = blobs.iter().map(|(name, blob)| (name, typed(&blob.sha256))).collect();
    cache.record(&key, &sums)?;
    Ok(blobs)
}

pub fn put_manifest(manifest: &Manifest, cache: &Cache) -> Result<Blob> {
    cache.put(&serde_json::to_vec(manifest)?[..], None)
}

/// Gives a saved Docker image the manifest that it lacks.
fn convert(image: &DockerImage, blobs: &HashMap<String, Blob>, cache: &Cache) -> Result<Blob> {
    let blob = |name: &String| {
        inside(Path::new(name)).and_then(|name| blobs.get(&name)).with_context(|| format!("it lacks {name}"))
    };
    let layer = |name| {
        let suffix = if is_gzip(&mut blob(name)?.open()?)? { "+gzip" } else { "" };
        Ok(Descriptor::of(blob(name)?, &format!("{}{suffix}", oci::LAYER)))
    };
    let manifest = Manifest {
        schema_version: 2,
        media_type: Some(oci::MANIFEST.into()),
        config: Some(Descriptor::of(blob(&image.config)?, oci::CONFIG)),
        layers: image.layers.iter().map(layer).collect::<Result<_>>()?,
        manifests: Vec::new(),
    };
    put_manifest(&manifest, cache)
}

fn load_archive(dir: &Dir, archive: &str, names: &[ImageName], cache: &Cache) -> Result<Option<Blob>> {
    let path = dir.root.join(archive);
    let contents = Contents::of(&path)?;
    let blobs = || match dir.sums.get(archive) {
        Some(sum) => dir.verified(archive, sum, cache).and_then(|_| ingest_once(&path, sum, cache)),
        None => ingest(&path, cache),
    };
    match (contents.in_layout(names), contents.in_docker(names)) {
        (Some(root), _) => {
            let name = format!("blobs/sha256/{}", &*root.digest);
            blobs()?.remove(&name).with_context(|| format!("it lacks {name}")).map(Some)
        }
        (None, Some(image)) => convert(image, &blobs()?, cache).map(Some),
        (None, None) => Ok(None),
    }
}

/// Puts the image that has one of these names in the cache, and gives its root.
pub fn load(dir: &Dir, names: &[ImageName], cache: &Cache) -> Result<Option<Blob>> {
    let mut roots = Vec::new();
    for archive in dir.archives()? {
        let unreadable = || format!("cannot read the image archive {}", dir.root.join(&archive).display());
        roots.extend(load_archive(dir, &archive, names, cache).with_context(unreadable)?);
    }
    roots.dedup();
    if roots.len() < 2 {
        return Ok(roots.pop());
    }
    // An archive for each architecture.
    let mut manifests = Vec::new();
    for root in roots {
        let manifest: Manifest = oci::read(&root)?;
        match manifest.config.as_ref().and_then(|config| cache.get(&config.digest)) {
            Some(config) => {
                let platform = Some(oci::read::<Platform>(&config)?);
                manifests.push(Descriptor { platform, ..Descriptor::of(&root, manifest.media_type()) });
            }
            None => manifests.extend(manifest.manifests),
        }
    }
    put_manifest(&Manifest::index(manifests), cache).map(Some)
}
