//! Checksums and digests by name: the content of a lock file, and the index of a bundle.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use keelson_spec::{ImageName, Sha256};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Pins {
    format: u32,
    /// By upstream's host and path.
    pub files: BTreeMap<String, Sha256>,
    pub images: BTreeMap<ImageName, Sha256>,
}

impl Pins {
    pub fn parse(text: &str) -> Result<Self> {
        let table: toml::Table = text.parse()?;
        match table.get("format").and_then(toml::Value::as_integer) {
            Some(format) if format == i64::from(FORMAT) => Ok(toml::from_str(text)?),
            Some(format) => bail!("it has format {format}, and this Keelson reads format {FORMAT}"),
            None => bail!("it has no `format`, so Keelson did not write it"),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let pins = std::fs::read_to_string(path).map_err(Into::into).and_then(|text| Self::parse(&text));
        pins.with_context(|| format!("cannot read the lock file {}", path.display()))
    }

    pub fn text(&self) -> Result<String> {
        let pins = toml::to_string(&Self { format: FORMAT, ..self.clone() })?;
        Ok(format!("# Written by `keelson artifacts lock`.\n{pins}"))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        crate::cache::replace(path, |file| Ok(file.write_all(self.text()?.as_bytes())?))
    }

    /// Takes in `other`'s pins, in place of its own.
    pub fn extend(&mut self, other: &Self) {
        self.files.extend(other.files.clone());
        self.images.extend(other.images.clone());
    }
}
