//! Which programs and images each host still needs, and how they get there.

use std::collections::BTreeMap;

use keelson_artifacts::{File as Program, Image};
use keelson_spec::Arch;

use crate::changes::Changes;
use crate::{Action, Cluster, Facts, Plan, Step, StepId};

#[derive(Clone, Debug)]
pub enum Delivery {
    /// Puts each program in its folder, with an empty `.complete-BYTES` that states their total size.
    Programs(Vec<Program>),
    Images {
        images: Vec<Image>,
        arch: Arch,
        ctr: String,
    },
}

/// The step that fills each folder of programs on one host.
pub(crate) type Staged = BTreeMap<String, StepId>;

/// A power cut can leave files short, so their sizes must add up.
pub(crate) fn is_staged(facts: &Facts, program: &Program) -> bool {
    let folder = program.folder();
    let files = facts.staged.range(format!("{folder}/")..format!("{folder}0"));
    facts.staged.contains_key(&format!("{folder}/.complete-{}", files.map(|(_, size)| size).sum::<u64>()))
}

/// Adds the steps that bring programs, for each of `hosts` in order.
/// What starts first travels first, so that it starts while the rest is on its way.
pub(crate) fn stage(_: &Cluster, hosts: &[Changes], plan: &mut Plan) -> Vec<Staged> {
    let stage_host = |changes: &Changes| {
        let mut waves: BTreeMap<u8, Vec<Program>> = BTreeMap::new();
        for program in changes.wanted.all_programs().filter(|program| !is_staged(changes.facts, program)) {
            let wave = match program.name.as_str() {
                "etcd" => 0,
                "kube-apiserver" => 1,
                _ if changes.wanted.tools.contains(program) => 3,
                _ => 2,
            };
            waves.entry(wave).or_default().push(program.clone());
        }
        let (mut staged, mut previous) = (Staged::new(), None);
        for programs in waves.into_values() {
            let names: Vec<_> =
                programs.iter().map(|each| format!("{} {}", each.name, each.version)).collect();
            let action = Action::Deliver(Delivery::Programs(programs.clone()));
            let step = plan.add(
                Step::on(&changes.host.name, format!("copy {}", names.join(", ")), action).needing(previous),
            );
            staged.extend(programs.iter().map(|program| (program.folder(), step)));
            previous = Some(step);
        }
        staged
    };
    hosts.iter().map(stage_host).collect()
}

/// The step that loads the host's missing images. The caller makes it wait for containerd.
pub(crate) fn load_images(_: &Cluster, changes: &Changes) -> Option<Step> {
    let facts = changes.facts;
    let is_missing = |image: &&Image| !image.names_on_host().iter().all(|name| facts.images.contains(name));
    let images: Vec<_> = changes.wanted.images.iter().filter(is_missing).cloned().collect();
    let containerd = changes.wanted.all_programs().find(|program| program.name == "containerd")?;
    let title = format!(
        "load {}",
        images.iter().map(|image| image.reference.as_str()).collect::<Vec<_>>().join(", ")
    );
    // A stopped containerd lists no images, but has kept them.
    let is_unknown = facts.started.contains(crate::components::CONTAINERD)
        && !facts.is_active(crate::components::CONTAINERD);
    let delivery =
        Delivery::Images { images: images.clone(), arch: containerd.arch, ctr: containerd.program("ctr") };
    (!images.is_empty() && !is_unknown)
        .then(|| Step::on(&changes.host.name, title, Action::Deliver(delivery)))
}
