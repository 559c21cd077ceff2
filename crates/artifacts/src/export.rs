//! Everything that an inventory needs, taken somewhere: the cache, a lock file, a bundle or a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use futures_util::future::{FutureExt, join};
use keelson_spec::Arch;

use crate::cache::{Blob, replace};
use crate::catalogue::{File, Image};
use crate::checksum::{parse_line, typed};
use crate::folder::SUMS;
use crate::pins::Pins;
use crate::store::{Store, all};

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub files: BTreeSet<File>,
    pub images: BTreeSet<(Image, Arch)>,
}

impl Store {
    /// Brings everything to this machine, and gives each blob by its checksum.
    async fn gather(&self, needs: &Needs) -> Result<BTreeMap<String, Blob>> {
        let files = needs.files.iter().map(|file| async { Ok(vec![self.blob(file).await?]) }.left_future());
        let images = needs.images.iter().map(|(image, arch)| {
            async { Ok(self.0.pull(image, *arch).await?.blobs().cloned().collect()) }.right_future()
        });
        let blobs = all(files.chain(images).collect()).await?;
        Ok(blobs.into_iter().flatten().map(|blob| (blob.sha256.clone(), blob)).collect())
    }

    /// Gives the size of it all.
    pub async fn fetch_all(&self, needs: &Needs) -> Result<u64> {
        Ok(self.gather(needs).await?.values().map(|blob| blob.size).sum())
    }

    async fn pins(&self, needs: &Needs) -> Result<Pins> {
        let files =
            needs.files.iter().map(|file| async { Ok((file.path.clone(), self.checksum(file).await?)) });
        let images = (needs.images.iter()).map(|(image, _)| async {
            Ok((image.upstream.clone(), typed(&self.0.root(image).await?.sha256)))
        });
        let (files, images) = join(all(files.collect()), all(images.collect())).await;
        let mut pins = Pins::default();
        pins.files.extend(files?);
        pins.images.extend(images?);
        Ok(pins)
    }

    pub async fn write_lock(&self, needs: &Needs, path: &Path) -> Result<()> {
        self.pins(needs).await?.write(path)
    }

    pub async fn write_bundle(&self, needs: &Needs, path: &Path) -> Result<()> {
        let blobs = self.gather(needs).await?;
        crate::bundle::write(path, &self.pins(needs).await?, blobs.values())
    }

    /// Adds to a folder that `artifacts.folder` reads, or that a file server offers as `artifacts.mirror`.
    pub async fn write_folder(&self, needs: &Needs, root: &Path) -> Result<()> {
        self.gather(needs).await?;
        for file in &needs.files {
            let (blob, path) = (self.blob(file).await?, root.join(&file.path));
            replace(&path, |to| Ok(std::io::copy(&mut blob.open()?, to).map(drop)?))?;
            list(&root.join(SUMS), &file.path, &blob.sha256)?;
            // A Keelson that does not know this version asks the mirror, as it would ask upstream.
            let name = file.path.rsplit('/').next().unwrap_or_default();
            if let Some(sums) = file.sums_beside(name) {
                list(&path.with_file_name(sums), name, &blob.sha256)?;
            }
        }
        for (image, arch) in &needs.images {
            let payload = self.0.layout(image, *arch, vec![image.upstream.to_string()]).await?;
            let name = format!("images/{}_{arch}.tar", image.upstream.replace(['/', ':', '@'], "_"));
            let mut sha256 = String::new();
            replace(&root.join(&name), |file| {
                let mut hashing = std::io::BufWriter::with_capacity(
                    crate::checksum::CHUNK,
                    crate::checksum::Hashing::new(file),
                );
                payload.write_tar(&mut hashing)?;
                hashing.flush()?;
                sha256 = hashing.get_ref().sha256();
                Ok(())
            })?;
            list(&root.join(SUMS), &name, &sha256)?;
        }
        Ok(())
    }
}

/// Sets one line of a checksum list, and keeps the others.
pub(crate) fn list(path: &Path, name: &str, sha256: &str) -> Result<()> {
    replace(path, |file| {
        let text = if path.exists() { std::fs::read_to_string(path)? } else { String::new() };
        let mut lines: BTreeMap<_, _> =
            text.lines().filter_map(parse_line).map(|(sum, name)| (name, sum)).collect();
        lines.remove("");
        lines.insert(name, sha256);
        let text: String = lines.iter().map(|(name, sum)| format!("{sum}  {name}\n")).collect();
        Ok(file.write_all(text.as_bytes())?)
    })
}
