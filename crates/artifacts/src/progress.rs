//! What the store tells whoever draws the progress.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Moved { done: u64, total: Option<u64> },
    Retrying { cause: &'a str, after: Duration },
    Ended { ok: bool },
}

/// Called with the transfer's name, from any thread.
pub type Watcher = Arc<dyn Fn(&str, Progress) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Reporter(pub OnceLock<Watcher>);

impl Reporter {
    pub fn tell(&self, name: &str, progress: Progress) {
        if let Some(watcher) = self.0.get() {
            watcher(name, progress);
        }
    }
}
