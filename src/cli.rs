//! The list of commands.

use anyhow::Result;
use clap::Parser;

use crate::commands::*;

/// Installs and operates highly available Kubernetes over SSH.
#[derive(Parser)]
#[command(name = "keelson", version)]
pub enum Cli {
    /// Report every problem in the inventory, offline
    Validate(validate::Args),
    /// Print an Ansible or reclass inventory as its own tool would
    Inventory(inventory::Args),
    /// Show a variable's value and every place that set it
    Explain(explain::Args),
    /// Print the inventory as cluster.yaml
    Convert(convert::Args),
    /// Test the pod network, Services and DNS
    Check(check::Args),
    /// List, fetch, lock, bundle or push programs and images
    Artifacts(artifacts::Args),
    /// Run throwaway hosts on this machine
    Lab(lab::Args),
    /// Print the JSON Schema of cluster.yaml
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Validate(args) => validate::run(args),
            Self::Inventory(args) => inventory::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Convert(args) => convert::run(args),
            Self::Check(args) => check::run(args),
            Self::Artifacts(args) => artifacts::run(args),
            Self::Lab(args) => lab::run(args),
            Self::Schema => crate::output::json(&keelson_spec::schema()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut <Self as clap::CommandFactory>::command(),
                    "keelson",
                    &mut script,
                );
                crate::output::data(script)
            }
        }
    }
}
