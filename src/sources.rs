//! The catalogue, the store behind it, and the release manifests that the planner reads.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use keelson_artifacts::{Catalogue, File, Store};
use keelson_spec::{Arch, Spec};

pub struct Sources {
    pub store: Store,
    pub catalogue: Catalogue,
    pub manifests: BTreeMap<String, String>,
}

impl Sources {
    pub fn open(spec: &Spec, bundle: Option<&Path>) -> Result<Self> {
        let (mut catalogue, store) = (Catalogue::new(spec)?, Store::open(spec, bundle)?);
        store.pin_offline(&mut catalogue);
        Ok(Self { store, catalogue, manifests: BTreeMap::new() })
    }

    pub fn manifest_files(&self, spec: &Spec) -> Vec<File> {
        keelson_plan::manifests_needed(spec)
            .into_iter()
            .map(|name| self.catalogue.file(name, Arch::default()))
            .collect()
    }

    pub async fn fetch_manifests(&mut self, spec: &Spec) -> Result<()> {
        let files = self.manifest_files(spec);
        self.store.pin(&mut self.catalogue, &files).await?;
        for file in self.manifest_files(spec) {
            let path = self.store.fetch(&file).await?;
            self.read(&file, &path)?;
        }
        Ok(())
    }

    /// Reads those that need no network, and returns the others.
    pub fn read_cached_manifests(&mut self, spec: &Spec) -> Result<Vec<File>> {
        let mut missing = Vec::new();
        for file in self.manifest_files(spec) {
            match self.store.cached(&file) {
                Some(path) => self.read(&file, &path)?,
                None => missing.push(file),
            }
        }
        Ok(missing)
    }

    fn read(&mut self, file: &File, path: &Path) -> Result<()> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.manifests.insert(file.name.clone(), text);
        Ok(())
    }
}
