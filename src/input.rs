//! The options that name the user's files, and reading those into a spec.

use std::path::PathBuf;

use anyhow::Result;
use keelson_problem::{Place, Problem};
use keelson_spec::{Draft, Spec};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct Input {
    /// A cluster.yaml, a Kubespray inventory or a reclass model
    #[arg(short, long, env = "KEELSON_INVENTORY", value_name = "PATH")]
    pub inventory: Vec<PathBuf>,
    /// Override a field of the spec, with the value read as YAML
    #[arg(long, value_name = "FIELD=VALUE")]
    pub set: Vec<String>,
    /// The cluster to use, where a reclass model has several
    #[arg(long, env = "KEELSON_CLUSTER", value_name = "NAME")]
    pub cluster: Option<String>,
    /// Go on without a Kubespray variable or reclass parameter that Keelson does not implement
    #[arg(long, value_name = "NAME")]
    pub ignore: Vec<String>,
    /// The SSH user
    #[arg(short, long)]
    pub user: Option<String>,
    /// The SSH key
    #[arg(long, value_name = "FILE")]
    pub private_key: Option<PathBuf>,
    /// Ask for the SSH password
    #[arg(short = 'k', long)]
    pub ask_pass: bool,
    /// Ask for the sudo password
    #[arg(short = 'K', long)]
    pub ask_become_pass: bool,
    /// Use sudo, as Keelson does anyway for every user but root
    #[arg(short, long = "become")]
    pub become_root: bool,
}

impl Input {
    /// The input with the command line's overrides, not yet validated.
    pub fn draft(&self) -> Result<Draft> {
        let [path] = self.inventory.as_slice() else {
            return Err(Problem::new("no inventory is named").hint("give -i cluster.yaml").into());
        };
        let mut draft = Draft::from_yaml(&keelson_yaml::read_text(path)?, path)?;
        if let Some(user) = &self.user {
            draft.set("ssh.user", user.as_str(), Place::whole("--user"));
        }
        if let Some(key) = &self.private_key {
            draft.set(
                "ssh.privateKey",
                std::path::absolute(key)?.to_string_lossy(),
                Place::whole("--private-key"),
            );
        }
        for (asked, field, prompt) in [
            (self.ask_pass, "ssh.password", "SSH password: "),
            (self.ask_become_pass, "ssh.sudoPassword", "sudo password: "),
        ] {
            if asked {
                draft.set(field, rpassword::prompt_password(prompt)?, None);
            }
        }
        for assignment in remembered("KEELSON_SET").iter().chain(&self.set) {
            draft.assign(assignment);
        }
        Ok(draft)
    }

    /// The spec, for offline commands. Prints the input's notes.
    pub fn spec(&self) -> Result<Spec> {
        let draft = self.draft()?;
        draft.notes.iter().for_each(crate::output::note);
        Ok(draft.build()?)
    }

    /// The spec, for commands that may ask the hosts for facts that the inventory refers to.
    pub async fn connected_spec(&self) -> Result<Spec> {
        self.spec()
    }
}

/// Options that the environment holds one to a line, as `lab exec` sets them.
fn remembered(variable: &str) -> Vec<String> {
    std::env::var(variable)
        .unwrap_or_default()
        .lines()
        .filter(|line| !line.is_empty())
        .map(Into::into)
        .collect()
}
