//! A backup: an etcd snapshot with the keys that make it usable, in one tar file that age may encrypt.

#![allow(deprecated, reason = "most age keys in use are classic ones")]

mod bolt;
mod bucket;
mod contents;
mod sealed;
mod snapshot;
pub mod stored;

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use keelson_pki::{Keyring, Time};
use keelson_plan::Settings;
use keelson_spec::Version;
use ring::digest::SHA256;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

pub use bucket::Bucket;
pub use contents::Contents;
pub use sealed::Sealed;
pub use snapshot::snapshot;

const LONGEST_SILENCE: std::time::Duration = std::time::Duration::from_secs(60);
/// Large enough to make system calls cheap.
const CHUNK: usize = 256 * 1024;
const DAMAGED: &str = "its etcd snapshot is damaged, cut short or none at all";
const FORMAT: u32 = 1;
const MANIFEST: &str = "backup.json";
const KEYRING: &str = "keyring.json";
const SNAPSHOT: &str = "etcd.db";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub created: Time,
    #[serde(flatten)]
    pub about: About,
    keyring_sha256: String,
}

/// The cluster as it ran. The first release recorded only the settings.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct About {
    pub name: Option<String>,
    pub kubernetes: Option<Version>,
    pub etcd: Option<Version>,
    pub settings: Settings,
}

/// An age public key. One file cannot be for keys of both kinds.
#[derive(Clone)]
pub enum Recipient {
    Classic(age::x25519::Recipient),
    PostQuantum(Box<age::pq::Recipient>),
}

impl std::str::FromStr for Recipient {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let post_quantum = text.parse().map(|key| Self::PostQuantum(Box::new(key)));
        post_quantum.or(text.parse().map(Self::Classic)).map_err(|_| "it is not an age public key")
    }
}

pub struct Backup {
    pub snapshot: NamedTempFile,
    /// None for a bare snapshot, such as those that the hosts keep.
    pub keys: Option<Keys>,
}

type Keys = (Manifest, Keyring);

fn sha256(text: &str) -> String {
    hex::encode(ring::digest::digest(&SHA256, text.as_bytes()))
}

/// Writes the archive, not encrypted. It works out the keyring's checksum itself.
pub fn pack(
    sink: impl Write,
    manifest: &Manifest,
    keyring: &Keyring,
    snapshot: &NamedTempFile,
) -> Result<()> {
    let keys = keyring.to_json();
    let manifest =
        serde_json::to_string_pretty(&Manifest { keyring_sha256: sha256(&keys), ..manifest.clone() })?;
    let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK, sink));
    let entries: [(_, _, &mut dyn Read); 3] = [
        (MANIFEST, manifest.len() as u64, &mut manifest.as_bytes()),
        (KEYRING, keys.len() as u64, &mut keys.as_bytes()),
        (
            SNAPSHOT,
            snapshot.as_file().metadata()?.len(),
            &mut BufReader::with_capacity(CHUNK, snapshot.reopen()?),
        ),
    ];
    for (name, size, content) in entries {
        crate::observe::support::append(&mut archive, name, size, content)?;
    }
    Ok(archive.into_inner()?.flush()?)
}

/// Writes the backup into `file`, and reads all of it back.
pub fn write(
    mut file: &File,
    snapshot: &NamedTempFile,
    keyring: &Keyring,
    about: About,
    recipients: &[Recipient],
) -> Result<()> {
    let keyring_sha256 = String::new();
    let manifest = Manifest { format: FORMAT, created: crate::now(), about, keyring_sha256 };
    // A key that exists only for the check below, since the recipients' own are not at hand.
    let (classic, post_quantum) = (age::x25519::Identity::generate(), age::pq::Identity::generate());
    if recipients.is_empty() {
        pack(&mut file, &manifest, keyring, snapshot)?;
    } else {
        let checker = match recipients[0] {
            Recipient::Classic(_) => Recipient::Classic(classic.to_public()),
            Recipient::PostQuantum(_) => Recipient::PostQuantum(Box::new(post_quantum.to_public())),
        };
        let all = recipients.iter().chain([&checker]).map(|recipient| match recipient {
            Recipient::Classic(key) => key as &dyn age::Recipient,
            Recipient::PostQuantum(key) => key.as_ref(),
        });
        let mut sink = age::Encryptor::with_recipients(all)?.wrap_output(&mut file)?;
        pack(&mut sink, &manifest, keyring, snapshot)?;
        sink.finish()?;
    }
    file.sync_all()?;
    file.rewind()?;
    open(file, &[&classic, &post_quantum], std::io::sink()).context("it does not read back")?;
    Ok(file.rewind()?)
}

/// `-` is standard input.
pub fn read(path: &Path, identity_file: Option<&Path>) -> Result<Backup> {
    match path == Path::new("-") {
        true => read_from(std::io::stdin().lock(), identity_file),
        false => read_from(File::open(path)?, identity_file),
    }
}

fn read_from(source: impl Read, identity_file: Option<&Path>) -> Result<Backup> {
    let load = |file: &Path| {
        anyhow::Ok(age::IdentityFile::from_buffer(BufReader::new(File::open(file)?))?.into_identities()?)
    };
    let identities = identity_file
        .map(|file| load(file).with_context(|| format!("cannot read the key {}", file.display())));
    let identities = identities.transpose()?.unwrap_or_default();
    let identities =
        Vec::from_iter(identities.iter().map(|identity| identity.as_ref() as &dyn age::Identity));
    let mut snapshot = NamedTempFile::new()?;
    let keys = open(source, &identities, &mut snapshot)?;
    Ok(Backup { snapshot, keys })
}

/// Checks all of it, and gives the snapshot to `sink`.
fn open(mut source: impl Read, identities: &[&dyn age::Identity], sink: impl Write) -> Result<Option<Keys>> {
    // A pipe may give its first bytes one at a time.
    let mut start = Vec::new();
    source.by_ref().take(32).read_to_end(&mut start)?;
    let source = BufReader::with_capacity(CHUNK, start.as_slice().chain(source));
    if start.starts_with(b"age-encryption.org/") {
        ensure!(!identities.is_empty(), "it is encrypted; name the key with --identity");
        unpack(age::Decryptor::new_buffered(source)?.decrypt(identities.iter().copied())?, sink).map(Some)
    } else if start.starts_with(MANIFEST.as_bytes()) {
        unpack(source, sink).map(Some)
    } else {
        ensure!(snapshot::copy_is_whole(source, sink)?, DAMAGED);
        Ok(None)
    }
}

fn unpack(source: impl Read, mut sink: impl Write) -> Result<Keys> {
    let (mut manifest, mut keys, mut is_whole) = (String::new(), String::new(), None);
    for entry in tar::Archive::new(source).entries()? {
        let mut entry = entry?;
        match entry.path()?.to_str() {
            Some(MANIFEST) => drop(entry.read_to_string(&mut manifest)?),
            Some(KEYRING) => drop(entry.read_to_string(&mut keys)?),
            Some(SNAPSHOT) if is_whole.is_none() => {
                is_whole = Some(snapshot::copy_is_whole(entry, &mut sink)?)
            }
            _ => {}
        }
    }
    let manifest: serde_json::Value = serde_json::from_str(&manifest).context("its manifest is damaged")?;
    if let Some(format) = manifest["format"].as_u64().filter(|format| *format > FORMAT.into()) {
        bail!("it has format {format}, which needs a newer Keelson");
    }
    let manifest: Manifest = serde_json::from_value(manifest).context("its manifest is damaged")?;
    ensure!(manifest.keyring_sha256 == sha256(&keys), "its keys are damaged");
    let keyring = Keyring::parse(&keys).context("cannot use its keys")?;
    ensure!(is_whole == Some(true), DAMAGED);
    Ok((manifest, keyring))
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;

    fn snapshot() -> NamedTempFile {
        let (mut file, data) = (NamedTempFile::new().unwrap(), [7; 100_000]);
        file.write_all(&[&data, ring::digest::digest(&SHA256, &data).as_ref()].concat()).unwrap();
        file
    }

    fn refusal(path: &Path, identity: Option<&Path>) -> String {
        read(path, identity).err().unwrap().to_string()
    }

    #[test]
    fn an_encrypted_backup_opens_only_with_its_key() {
        let (dir, keyring) = (tempfile::tempdir().unwrap(), Keyring::generate(0).unwrap());
        let (path, key, identity) =
            (dir.path().join("b"), dir.path().join("key"), age::x25519::Identity::generate());
        write(
            &File::create_new(&path).unwrap(),
            &snapshot(),
            &keyring,
            About::default(),
            &[identity.to_public().to_string().parse().unwrap()],
        )
        .unwrap();
        assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("PRIVATE KEY"));
        assert_eq!(refusal(&path, None), "it is encrypted; name the key with --identity");
        std::fs::write(&key, identity.to_string().expose_secret()).unwrap();
        assert_eq!(read(&path, Some(&key)).unwrap().keys.unwrap().1, keyring);
    }

    #[test]
    fn damage_anywhere_is_found() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("b");
        write(
            &File::create_new(&path).unwrap(),
            &snapshot(),
            &Keyring::generate(0).unwrap(),
            About::default(),
            &[],
        )
        .unwrap();
        let whole = std::fs::read(&path).unwrap();
        for (at, expected) in [(2000, "its keys are damaged"), (50_000, "its etcd snapshot is damaged")] {
            let mut damaged = whole.clone();
            damaged[at] ^= 1;
            std::fs::write(&path, damaged).unwrap();
            assert!(refusal(&path, None).starts_with(expected));
        }
        std::fs::write(&path, &whole[..60_000]).unwrap();
        assert!(read(&path, None).is_err());
        assert!(read(snapshot().path(), None).unwrap().keys.is_none());
    }
}
