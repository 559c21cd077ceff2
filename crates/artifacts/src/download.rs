//! One download into the cache: hashed as it arrives, resumed where it stopped.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};

use crate::cache::{Blob, mismatch};
use crate::checksum::Hashing;
use crate::http::{Failure, Request, Response};
use crate::progress::Progress;
use crate::store::{Shared, blocking};

/// How far the network may run ahead of the disk, in chunks of at most 400 KiB.
const CHUNKS_IN_FLIGHT: usize = 8;

pub(crate) struct Wanted<'a> {
    /// For the progress display.
    pub name: &'a str,
    pub request: Request,
    pub sha256: Option<&'a str>,
    /// Stops a server that never ends, where the size is known.
    pub size: Option<u64>,
}

impl Shared {
    /// `send` makes one try, adding whatever login the server needs.
    pub async fn download<F>(
        self: &Arc<Self>,
        wanted: Wanted<'_>,
        send: impl Fn(Request) -> F,
    ) -> Result<Blob>
    where
        F: Future<Output = Result<Response, Failure>>,
    {
        let _slot = self.transfers.acquire().await?;
        let key = wanted.sha256.unwrap_or(wanted.request.url.as_str()).to_owned();
        let partial = self.cache.partial(&key)?;
        let (_lock, finished) =
            blocking(self, move |store| Ok((store.cache.lock(&key)?, store.cache.get(&key)))).await?;
        if let Some(blob) = finished {
            return Ok(blob);
        }
        let result = self.http.persist(wanted.name, || self.attempt(&wanted, &partial, &send)).await;
        self.http.reporter.tell(wanted.name, Progress::Ended { ok: result.is_ok() });
        result
    }

    async fn attempt<F>(
        &self,
        wanted: &Wanted<'_>,
        partial: &Path,
        send: &impl Fn(Request) -> F,
    ) -> Result<Blob, Failure>
    where
        F: Future<Output = Result<Response, Failure>>,
    {
        // Without a checksum, nothing would show that two parts belong to one file.
        let mut held = wanted.sha256.and_then(|_| fs::metadata(partial).ok()).map_or(0, |file| file.len());
        loop {
            let mut request = wanted.request.clone();
            if held > 0 {
                request = request.header(RANGE, &format!("bytes={held}-"))?;
            }
            let response = send(request).await?;
            let continues = response
                .header(CONTENT_RANGE)
                .is_some_and(|range| range.starts_with(&format!("bytes {held}-")));
            match response.status {
                StatusCode::PARTIAL_CONTENT if continues => {}
                StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if held > 0 => {
                    held = 0;
                    continue;
                }
                _ => held = 0,
            }
            let found = self.receive(wanted, response.success()?, partial, held).await?;
            let Some(expected) = wanted.sha256.filter(|expected| *expected != found) else {
                return Ok(self.cache.adopt(partial, &found)?);
            };
            fs::remove_file(partial)?;
            if held == 0 {
                return Err(anyhow!(mismatch(expected, &found)).into());
            }
            // The part that was kept may be the damaged one.
            held = 0;
        }
    }

    /// Adds the body to the `held` bytes of the partial file, and gives the checksum of the whole.
    async fn receive(
        &self,
        wanted: &Wanted<'_>,
        mut response: Response,
        partial: &Path,
        held: u64,
    ) -> Result<String, Failure> {
        let unwritable = || format!("cannot write {}", partial.display());
        let file = fs::File::options().create(true).read(true).append(true).open(partial);
        let file = file.and_then(|file| file.set_len(held).map(|()| file)).with_context(unwritable)?;
        let (chunks, mut arrived) = tokio::sync::mpsc::channel::<Bytes>(CHUNKS_IN_FLIGHT);
        let writer = tokio::task::spawn_blocking(move || {
            let mut writer = Hashing::resume(&file, &file)?;
            while let Some(chunk) = arrived.blocking_recv() {
                writer.write_all(&chunk)?;
            }
            std::io::Result::Ok(writer.sha256())
        });
        let total =
            response.header(CONTENT_LENGTH).and_then(|size| size.parse::<u64>().ok()?.checked_add(held));
        let read = async move {
            let mut done = held;
            while let Some(chunk) = response.chunk().await? {
                done += chunk.len() as u64;
                if let Some(size) = wanted.size.filter(|size| done > *size) {
                    return Err(
                        anyhow!("the server sent more than the {size} bytes that it announced").into()
                    );
                }
                if chunks.send(chunk).await.is_err() {
                    break;
                }
                self.http.reporter.tell(wanted.name, Progress::Moved { done, total });
            }
            Ok::<(), Failure>(())
        }
        .await;
        let sha256 = writer.await?.with_context(unwritable)?;
        read.map(|()| sha256)
    }
}
