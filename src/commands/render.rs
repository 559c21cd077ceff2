//! `keelson render`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelson_pki::Keyring;
use keelson_plan::{Cluster, Content, Goal, Inputs, Observed};
use keelson_problem::Problem;
use rayon::prelude::*;

use crate::input::Input;
use crate::output::{self, count};
use crate::sources::Sources;

/// Marks a folder as a rendering, which the next one may replace.
const MARK: &str = ".keelson-render";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<()> {
    let spec = args.input.spec()?;
    let mut sources = Sources::open(&spec, None)?;
    let missing = sources.read_cached_manifests(&spec)?;
    let now = keelson_execute::now();
    let (observed, keyring) = (Observed::assumed(&spec, now), Keyring::generate(now)?);
    let Sources { catalogue, manifests, .. } = &sources;
    let inputs = Inputs {
        spec: &spec,
        observed: &observed,
        keyring: &keyring,
        catalogue,
        manifests,
        limit: None,
        goal: &Goal::Converge,
    };
    let cluster = Cluster::new(inputs)?;
    let groups = cluster.groups()?;

    prepare(&args.out)?;
    for release in keelson_plan::releases(&cluster) {
        let Some(pin) = missing.iter().find(|file| file.name == release.manifest) else { continue };
        output::note(format!("{} is not in the cache, so its pin and patches stand in for it", pin.name));
        let text = keelson_yaml::to_string(&serde_json::json!({"pin": pin, "release": release}))?;
        write(&args.out.join(format!("manifests/{}.patches.yaml", release.name)), &text)?;
    }
    for (name, stand_in) in sources.addon_stand_ins(&spec) {
        output::note(format!(
            "what {name} needs is not in the cache, so its pins and settings stand in for it"
        ));
        write(
            &args.out.join(format!("manifests/{name}.patches.yaml")),
            &keelson_yaml::to_string(&stand_in)?,
        )?;
    }
    for group in &groups {
        let objects = group.objects.iter().map(|object| match object["kind"].as_str() {
            Some("Secret") => keelson_yaml::to_string(
                &serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": object["metadata"]}),
            ),
            _ => keelson_yaml::to_string(object),
        });
        write(
            &args.out.join(format!("manifests/{}.yaml", group.name)),
            &objects.collect::<Result<Vec<_>, _>>()?.join("---\n"),
        )?;
    }
    spec.hosts.par_iter().try_for_each(|host| {
        let (wanted, folder) = (cluster.wanted(host), args.out.join("hosts").join(host.name.as_str()));
        wanted.all_files().try_for_each(|file| match &file.content {
            Content::Text(text) => write(&folder.join(file.path.trim_start_matches('/')), text),
            _ => Ok(()),
        })
    })?;
    eprintln!(
        "Rendered {} and {} in {}",
        count(spec.hosts.len(), "host"),
        count(groups.len(), "manifest"),
        args.out.display()
    );
    Ok(())
}

/// Clears an earlier rendering, so that nothing stale is left in it, and touches nothing else.
fn prepare(out: &Path) -> Result<()> {
    for folder in ["hosts", "manifests"].map(|name| out.join(name)).iter().filter(|folder| folder.exists()) {
        if !out.join(MARK).exists() {
            let message = format!("{} exists, and is not from an earlier rendering", folder.display());
            return Err(Problem::new(message).hint("choose another folder for --out").into());
        }
        std::fs::remove_dir_all(folder).with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    write(&out.join(MARK), "")
}

fn write(path: &Path, text: &str) -> Result<()> {
    let text = &crate::secrets::hide(text);
    let with_folder =
        |_| std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| std::fs::write(path, text));
    std::fs::write(path, text)
        .or_else(with_folder)
        .with_context(|| format!("cannot write {}", path.display()))
}
