//! A file as a request's body, read a piece at a time.

use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::cache::Blob;
use crate::checksum::CHUNK;

/// A server says nothing during an upload, so its deadline follows from its size.
pub(super) const SLOWEST_BYTES_A_SECOND: u64 = 64 * 1024;

struct FileBody(std::io::Take<std::fs::File>);

impl http_body::Body for FileBody {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<std::io::Result<Frame<Bytes>>>> {
        let mut chunk = Vec::with_capacity(CHUNK);
        let read = self.0.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
        Poll::Ready(read.map(|size| (size > 0).then(|| Frame::data(chunk.into()))).transpose())
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.limit())
    }
}

pub(super) fn body(blob: &Blob) -> anyhow::Result<reqwest::Body> {
    Ok(reqwest::Body::wrap(FileBody(blob.open()?.take(blob.size))))
}
