//! Waiting, always with a deadline, for what gives no event.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// An error that trying again will not cure.
#[derive(Debug)]
pub struct Final(pub Error);

impl std::fmt::Display for Final {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Final {}

/// Repeats `attempt` until it succeeds. The pauses grow with the time waited, so they add about a fortieth.
pub async fn keep_trying<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let start = Instant::now();
    let mut last = anyhow!("no answer");
    while let Ok(result) = timeout_at(start + limit, attempt()).await {
        match result {
            Ok(value) => return Ok(value),
            Err(error) if error.is::<Final>() => return Err(error),
            Err(error) => last = error,
        }
        if start.elapsed() >= limit {
            break;
        }
        sleep((start.elapsed() / 40).clamp(Duration::from_millis(25), Duration::from_millis(500))).await;
    }
    Err(last.context(format!("gave up after {} s", limit.as_secs())))
}
