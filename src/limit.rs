//! `--limit`, with Ansible's patterns.

use std::collections::BTreeSet;

use anyhow::Result;
use keelson_spec::{Name, Spec};

use crate::input::Input;

#[derive(clap::Args)]
pub struct Limit {
    /// Change only these hosts: names, roles, groups or wildcards, with `,` between, `!` to exclude, `&` to intersect, or @FILE
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
}

impl Limit {
    pub fn hosts(&self, input: &Input, spec: &Spec) -> Result<Option<BTreeSet<Name>>> {
        self.limit.as_ref().map(|pattern| input.select(pattern, spec)).transpose()
    }
}
