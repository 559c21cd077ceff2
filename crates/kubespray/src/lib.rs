//! Ansible's inventory language, and Kubespray's variables as a spec.
//!
//! [`Sources`] reads the files, `inventory` settles which definition of a variable wins, and `jinja`
//! evaluates it. `mapping` then walks the `table`, which says what each of Kubespray's variables means here.

mod explain;
mod facts;
mod inventory;
mod jinja;
mod known;
mod listing;
mod mapping;
mod run_time;
mod secrets;
mod table;

pub use explain::{Explanation, Source};
pub use facts::ansible_facts;
pub use inventory::vault::Password;
pub use inventory::{Options, Sources, select};
pub use listing::Listing;
pub use mapping::{DraftOptions, Mapped};
pub use secrets::{has_secret_name, hide_secrets};
pub use table::compatibility_page;

/// Replaces a leading `~/`, as Ansible does in paths on the operator's machine.
fn expand_home(path: &str) -> String {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).display().to_string(),
        _ => path.to_owned(),
    }
}
