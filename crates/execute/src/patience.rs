//! Waiting, always with a deadline, for what gives no event.

use std::sync::{Arc, Mutex};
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

tokio::task_local! {
    /// The latest failure of the innermost wait, for an outer one whose time runs out in the middle of it.
    static LATEST: Arc<Mutex<Option<String>>>;
}

/// Repeats `attempt` until it succeeds. The pauses grow with the time waited, so they add about a fortieth.
pub async fn keep_trying<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let (start, outer, inner) = (Instant::now(), LATEST.try_with(Arc::clone).ok(), Arc::default());
    let tell_outer =
        |failure| outer.iter().for_each(|outer| outer.lock().expect("no holder panics").clone_from(&failure));
    let mut last = None;
    while let Ok(result) = timeout_at(start + limit, LATEST.scope(Arc::clone(&inner), attempt())).await {
        inner.lock().expect("no holder panics").take();
        match result {
            Ok(value) => {
                tell_outer(None);
                return Ok(value);
            }
            Err(error) if error.is::<Final>() => return Err(error),
            Err(error) => tell_outer(Some(format!("{:#}", last.insert(error)))),
        }
        if start.elapsed() >= limit {
            break;
        }
        sleep((start.elapsed() / 40).clamp(Duration::from_millis(25), Duration::from_millis(500))).await;
    }
    let cut_short = inner.lock().expect("no holder panics").take().map(Error::msg);
    let cause = cut_short.or(last).unwrap_or_else(|| anyhow!("no answer"));
    Err(cause.context(format!("gave up after {} s", limit.as_secs())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wait_that_runs_out_inside_another_names_the_cause() {
        let inner =
            || keep_trying(Duration::from_secs(60), || async { Err::<(), _>(anyhow!("the disk is full")) });
        let error = keep_trying(Duration::from_millis(100), inner).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "gave up after 0 s: the disk is full");
    }
}
