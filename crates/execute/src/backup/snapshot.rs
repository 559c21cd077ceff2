//! etcd's snapshot: taking one, and checking it.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_plan::Probe;
use keelson_spec::Name;
use reqwest::Method;
use ring::digest::{Context as Digest, SHA256, SHA256_OUTPUT_LEN};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::time::timeout;

use super::{CHUNK, LONGEST_SILENCE};
use crate::Clients;
use crate::http::send;

/// One line of etcd's answer.
#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    result: Option<Part<'a>>,
    #[serde(default)]
    error: Value,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    blob: Cow<'a, str>,
}

/// Asks etcd itself for a snapshot, which needs no binary on the host and leaves nothing there.
pub async fn snapshot(clients: &Clients, member: &Name) -> Result<NamedTempFile> {
    let etcd = Probe::etcd(&clients.spec);
    let request = clients.http.request(member, etcd, Method::POST, "/v3/maintenance/snapshot").await?;
    let mut response =
        timeout(LONGEST_SILENCE, send(member, request.json(&json!({})))).await??.error_for_status()?;
    let (mut snapshot, mut line) = (NamedTempFile::new()?, Vec::new());
    while let Some(chunk) = timeout(LONGEST_SILENCE, response.chunk()).await?? {
        let mut rest = &chunk[..];
        while rest.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let Message { result, error } = serde_json::from_slice(&line)?;
            let part = result.with_context(|| format!("etcd on {member} says {error}"))?;
            snapshot.write_all(&BASE64_STANDARD.decode(&*part.blob)?)?;
            line.clear();
        }
    }
    Ok(snapshot)
}

/// Copies a snapshot, and says whether it ends with the SHA-256 of the rest, as etcd's do.
pub(super) fn copy_is_whole(source: impl Read, mut sink: impl Write) -> Result<bool> {
    let mut source = BufReader::with_capacity(CHUNK, source);
    let (mut digest, mut last, mut has_body) = (Digest::new(&SHA256), Vec::new(), false);
    while let chunk @ [_, ..] = source.fill_buf()? {
        sink.write_all(chunk)?;
        last.extend_from_slice(chunk);
        let length = chunk.len();
        source.consume(length);
        let body = last.len().saturating_sub(SHA256_OUTPUT_LEN);
        digest.update(last.drain(..body).as_slice());
        has_body |= body > 0;
    }
    Ok(has_body && digest.finish().as_ref() == last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_found_wherever_a_read_ends() {
        for size in [0, 1, CHUNK - 33, CHUNK - 32, CHUNK - 1, CHUNK, CHUNK * 2 + 5] {
            let body = vec![7; size];
            let whole = [&body, ring::digest::digest(&SHA256, &body).as_ref()].concat();
            let mut copy = Vec::new();
            assert_eq!(copy_is_whole(&whole[..], &mut copy).unwrap(), size > 0, "{size}");
            assert_eq!(copy, whole);
            assert!(!copy_is_whole(&whole[1..], std::io::sink()).unwrap(), "{size}");
        }
    }
}
