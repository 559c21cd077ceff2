//! Verified files on their way to a host.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};

use crate::cache::Blob;

const BLOCK: u64 = 512;

/// The programs of one download, or an image as an OCI layout, each file under its relative path.
#[derive(Clone, Debug, Default)]
pub struct Payload {
    pub files: Vec<(String, Blob)>,
}

impl Payload {
    pub fn size(&self) -> u64 {
        self.files.iter().map(|(_, blob)| blob.size).sum()
    }

    /// Writes a tar archive of files with mode 755. It blocks; into a pipe, the kernel does the copying.
    pub fn write_tar(&self, to: &mut impl Write) -> Result<()> {
        for (name, blob) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_path(name)?;
            header.set_size(blob.size);
            header.set_mode(0o755);
            header.set_uid(0);
            header.set_gid(0);
            // GNU tar warns of a time of zero.
            header.set_mtime(1);
            header.set_cksum();
            to.write_all(header.as_bytes())?;
            let copied = io::copy(&mut blob.open()?.take(blob.size), to)
                .with_context(|| format!("cannot send {name}"))?;
            ensure!(copied == blob.size, "{} changed while it was being sent", blob.path.display());
            to.write_all(&[0; BLOCK as usize][..(blob.size.next_multiple_of(BLOCK) - blob.size) as usize])?;
        }
        Ok(to.write_all(&[0; 2 * BLOCK as usize])?)
    }
}
