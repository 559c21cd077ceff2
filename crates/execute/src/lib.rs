//! Observes hosts and runs a plan's steps over SSH.

mod actions;
mod adopt;
mod api;
pub mod backup;
pub mod check;
mod deliver;
mod etcd;
mod facts;
mod http;
mod lock;
mod observe;
mod observe_cluster;
mod patience;
mod prove;
mod run;
mod schedule;
mod ssh;
mod support;
mod units;
mod vitals;

pub use api::Api;
pub use deliver::choose_delegate;
pub use observe::{Observer, ask_hosts, template_facts};
pub use observe_cluster::Look;
pub use run::Run;
pub use schedule::{Event, Outcome, Stop, schedule};
pub use ssh::{Connections, answer_password_prompt};
pub use vitals::Vitals;

/// Seconds since 1970.
pub fn now() -> keelson_pki::Time {
    time::OffsetDateTime::now_utc().unix_timestamp()
}

/// The script `scripts/NAME.sh` with these arguments.
macro_rules! script {
    ($name:literal, $arguments:expr) => {
        keelson_plan::Script {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/scripts/", $name, ".sh")),
            arguments: $arguments.into_iter().map(|argument| argument.to_string()).collect(),
        }
    };
}
pub(crate) use script;
