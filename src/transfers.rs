//! The store's transfers: bars in a terminal, and plain lines in a pipe.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};
use keelson_artifacts::{Progress, Store};

/// Every bar is drawn here, so that a run's bars and its downloads' do not overwrite each other.
pub static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn show(store: &Store) {
    let style = ProgressStyle::with_template(
        "{bar:24} {bytes:>10} of {total_bytes:<10} {bytes_per_sec:>12} {wide_msg}",
    );
    let style = style.expect("a valid template");
    let running: Mutex<HashMap<String, ProgressBar>> = Mutex::default();
    store.watch(Arc::new(move |name, progress| {
        let mut running = running.lock().unwrap();
        let say = |line: String| SCREEN.suspend(|| say!("{line}"));
        match progress {
            Progress::Moved { done, total } => {
                let bar = running.entry(name.to_owned()).or_insert_with(|| {
                    let short = name.rsplit('/').next().unwrap_or(name).to_owned();
                    SCREEN.add(ProgressBar::no_length().with_style(style.clone()).with_message(short))
                });
                bar.set_length(total.unwrap_or(done));
                bar.set_position(done);
            }
            Progress::Retrying { cause, after } => {
                say(format!("{name}: {cause}; trying again in {:.1} s", after.as_secs_f32()));
            }
            Progress::Ended { ok } => {
                let Some(bar) = running.remove(name) else { return };
                bar.finish_and_clear();
                SCREEN.remove(&bar);
                if ok {
                    let size = HumanBytes(bar.length().unwrap_or_default());
                    say(format!("{name}: {size} in {:.1} s", bar.elapsed().as_secs_f32()));
                }
            }
        }
    }));
}
