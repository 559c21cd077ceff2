//! What names content: checksums and image references.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Arch;
use crate::values::written_as_text;

/// 64 hexadecimal digits, written with or without `sha256:`. It derefs to the digits alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sha256(String);

impl FromStr for Sha256 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        match digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Ok(Self(digits.to_ascii_lowercase())),
            false => Err(format!("{text:?} is not a SHA-256 checksum of 64 hexadecimal digits")),
        }
    }
}

impl Deref for Sha256 {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

written_as_text!(Sha256, {"type": "string", "pattern": "^(sha256:)?[0-9a-fA-F]{64}$"});

/// One checksum, or one for each architecture.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Checksums {
    One(Sha256),
    Each(BTreeMap<Arch, Sha256>),
}

impl Checksums {
    pub fn of(&self, arch: Arch) -> Option<&Sha256> {
        match self {
            Self::One(sum) => Some(sum),
            Self::Each(sums) => sums.get(&arch),
        }
    }
}

// An untagged derive would hide the cause of a mistake.
impl<'de> Deserialize<'de> for Checksums {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            value if value.is_object() => serde_json::from_value(value).map(Self::Each),
            value => serde_json::from_value(value).map(Self::One),
        }
        .map_err(D::Error::custom)
    }
}

/// An image reference, completed as containerd does: `busybox` is `docker.io/library/busybox:latest`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageName(String);

impl ImageName {
    /// The registry and the path in it.
    pub fn repository(&self) -> &str {
        split(&self.0).0
    }

    pub fn registry(&self) -> &str {
        self.repository().split_once('/').map_or("", |(registry, _)| registry)
    }

    pub fn path(&self) -> &str {
        self.repository().split_once('/').map_or("", |(_, path)| path)
    }

    pub fn tag(&self) -> Option<&str> {
        split(&self.0).1
    }

    pub fn digest(&self) -> Option<Sha256> {
        split(&self.0).2?.parse().ok()
    }

    pub fn from_parts(repository: &str, tag: Option<&str>, digest: Option<&Sha256>) -> Result<Self, String> {
        let tag = tag.map(|tag| format!(":{tag}")).unwrap_or_default();
        format!("{repository}{tag}{}", digest.map(|digest| format!("@{digest}")).unwrap_or_default()).parse()
    }
}

fn split(text: &str) -> (&str, Option<&str>, Option<&str>) {
    let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
    match name.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag), digest),
        _ => (name, None, digest),
    }
}

/// A host name or address, with a port or without.
pub(super) fn is_registry(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
        && url::Url::parse(&format!("https://{text}")).is_ok()
}

impl FromStr for ImageName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (repository, tag, digest) = split(text);
        let (registry, path) = match repository.split_once('/') {
            Some(("index.docker.io", path)) => ("docker.io", path),
            Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => (first, path),
            _ => ("docker.io", repository),
        };
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let is_path = path.split('/').all(is_word) && path == path.to_lowercase();
        if !is_registry(registry) || !is_path || !tag.is_none_or(|tag| is_word(tag) && tag.len() <= 128) {
            return Err(format!("{text:?} is not an image reference such as registry.example.com/name:tag"));
        }
        let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
        let mut name = format!("{registry}/{library}{path}");
        if let Some(tag) = tag.or(digest.is_none().then_some("latest")) {
            name += &format!(":{tag}");
        }
        if let Some(digest) = digest {
            name += &format!("@{}", digest.parse::<Sha256>()?);
        }
        Ok(Self(name))
    }
}

impl Deref for ImageName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

written_as_text!(ImageName, {"type": "string"});

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn completes_references_as_containerd_does() {
        for (short, full) in [
            ("busybox", "docker.io/library/busybox:latest"),
            ("calico/node:v3", "docker.io/calico/node:v3"),
            ("localhost/a", "localhost/a:latest"),
            ("[fd00::1]:5000/a/b:1", "[fd00::1]:5000/a/b:1"),
        ] {
            assert_eq!(&*short.parse::<ImageName>().unwrap(), full);
        }
        for wrong in ["", "a b", "Busybox", "a.io/../b", "https://a.io/b", "a:", "a@sha256:12", "-a"] {
            assert!(wrong.parse::<ImageName>().is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]
        #[test]
        fn a_reference_is_the_sum_of_its_parts(text in "[ab1./:_-]{1,12}(@sha256:[0-9a-f]{64})?") {
            if let Ok(name) = text.parse::<ImageName>() {
                let again = ImageName::from_parts(name.repository(), name.tag(), name.digest().as_ref());
                prop_assert_eq!(again, Ok(name));
            }
        }
    }
}
