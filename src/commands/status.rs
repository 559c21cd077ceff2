//! `keelson status` and `support-bundle`

use std::path::PathBuf;

use anyhow::Result;
use console::style;
use keelson_pki::{Authority, Certificate, Time, date, embedded_pair};
use keelson_plan::{Facts, Observed, is_ready, paths};
use keelson_spec::{Host, Role};
use serde::Serialize;

use crate::input::Input;
use crate::operator::{Operator, Reach};
use crate::output::{self, Exit, Output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args)]
pub struct SupportArgs {
    #[arg(long, value_name = "FILE", default_value = "keelson-support.tar")]
    out: PathBuf,
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    name: String,
    healthy: bool,
    api_answers: bool,
    etcd_members: Option<usize>,
    authorities_expire: Option<String>,
    rotation: Option<keelson_pki::Rotation>,
    hosts: Vec<HostStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HostStatus {
    name: String,
    address: String,
    roles: Vec<Role>,
    version: Option<String>,
    /// The earliest date among its certificates.
    certificates_expire: Option<String>,
    faults: Vec<String>,
}

/// Fails only if the cluster as a whole does not answer.
pub async fn run(args: Args) -> Result<()> {
    let status = Status::of(&Operator::visit(args.input.connected_spec().await?, Reach::Everything).await?);
    if args.output.is_json() { output::json(&status) } else { output::data(status.render()) }?;
    if status.api_answers { Ok(()) } else { Err(Exit::FAILED.into()) }
}

pub async fn support_bundle(args: SupportArgs) -> Result<()> {
    // A first install that failed has no cluster to show, but it has logs.
    let mut operator =
        Operator::connect(args.input.connected_spec().await?, Reach::Everything, None, None).await?;
    operator.run.observe_cluster(&operator.spec, &mut operator.observed, &[]).await?;
    let own = vec![
        ("status.json".into(), serde_json::to_string_pretty(&Status::of(&operator))?),
        ("spec.yaml".into(), keelson_yaml::to_string(&operator.spec)?),
        ("version.txt".into(), env!("CARGO_PKG_VERSION").into()),
    ];
    let mut archive = Vec::new();
    operator.run.support_bundle(&operator.observed, own, crate::secrets::hide, &mut archive).await?;
    output::private_file(&args.out, archive)?;
    operator.say_done(format!("Wrote {}", args.out.display()));
    Ok(())
}

impl Status {
    fn of(operator: &Operator) -> Self {
        let Operator { spec, observed, keyring, .. } = operator;
        let hosts: Vec<_> = spec.hosts.iter().map(|host| HostStatus::of(host, observed)).collect();
        let authorities = Authority::ALL
            .map(|authority| Certificate::parse(&keyring.authority(authority).signer.certificate));
        Self {
            name: spec.name.to_string(),
            healthy: observed.api.is_some() && hosts.iter().all(|host| host.faults.is_empty()),
            api_answers: observed.api.is_some(),
            etcd_members: observed.members.as_ref().map(Vec::len),
            authorities_expire: authorities
                .iter()
                .flatten()
                .map(|authority| authority.not_after)
                .min()
                .map(date),
            rotation: keyring.rotation,
            hosts,
        }
    }

    fn render(&self) -> String {
        let dash = |cell: &Option<String>| cell.clone().unwrap_or("-".into());
        let rows = self.hosts.iter().map(|host| {
            let roles: Vec<_> = host.roles.iter().map(Role::to_string).collect();
            let state = if host.faults.is_empty() {
                style("ok".into()).green()
            } else {
                style(host.faults.join("; ")).red()
            };
            vec![
                host.name.clone(),
                host.address.clone(),
                roles.join(","),
                dash(&host.version),
                dash(&host.certificates_expire),
                state.to_string(),
            ]
        });
        let header =
            ["HOST", "ADDRESS", "ROLES", "VERSION", "CERTIFICATES END", "STATE"].map(String::from).into();
        let state = match (self.healthy, self.api_answers) {
            (true, _) => "healthy",
            (_, true) => "serving, with faults",
            _ => "down: no API server is ready",
        };
        let etcd = self.etcd_members.map_or("no quorum".into(), |members| output::count(members, "member"));
        let rotation =
            self.rotation.map_or(String::new(), |phase| format!(" A rotation is in its phase to {phase}."));
        let table = output::table(std::iter::once(header).chain(rows).collect());
        format!(
            "{table}\n{} is {state}. etcd has {etcd}. The authorities end on {}.{rotation}\n",
            self.name,
            dash(&self.authorities_expire)
        )
    }
}

impl HostStatus {
    fn of(host: &Host, observed: &Observed) -> Self {
        let facts = observed.hosts.get(&host.name);
        let node = observed.api.as_ref().and_then(|api| api.nodes.get(host.name.as_str()));
        let expiry = facts.and_then(earliest_expiry);
        let mut faults: Vec<_> = observed
            .unreachable
            .get(&host.name)
            .map(|cause| format!("unreachable: {cause}"))
            .into_iter()
            .collect();
        if let Some(facts) = facts {
            let stopped = facts.started.iter().filter(|unit| !facts.is_active(unit));
            faults
                .extend(stopped.map(|unit| format!("{} is not running", unit.trim_end_matches(".service"))));
            let checks = [
                (facts.started.is_empty(), "not installed"),
                (!facts.pending.is_empty(), "an apply did not finish"),
                (facts.is_active(keelson_plan::ETCD) && !facts.etcd_is_healthy, "etcd is not healthy"),
                (
                    facts.is_active(keelson_plan::API_SERVER) && !facts.api_is_healthy,
                    "the API server is not ready",
                ),
                (expiry.is_some_and(|expiry| expiry <= observed.now), "a certificate has expired"),
                (
                    host.is_node() && observed.api.is_some() && !node.is_some_and(is_ready),
                    "the node is not ready",
                ),
                (node.is_some_and(|node| node["spec"]["unschedulable"] == true), "cordoned"),
            ];
            faults.extend(checks.into_iter().filter(|(is_so, _)| *is_so).map(|(_, fault)| fault.into()));
        }
        let version = facts.and_then(|facts| facts.version_in(keelson_plan::KUBELET, "kubelet"));
        Self {
            name: host.name.to_string(),
            address: host.address.to_string(),
            roles: host.roles.iter().copied().collect(),
            version: version.map(|version| version.to_string()),
            certificates_expire: expiry.map(date),
            faults,
        }
    }
}

fn earliest_expiry(facts: &Facts) -> Option<Time> {
    let admin = facts
        .text(paths::ADMIN_KUBECONFIG)
        .and_then(|text| embedded_pair(&keelson_yaml::load(text, "").ok()?.to_json()));
    let files = facts.files.iter().filter(|(path, _)| path.ends_with(".crt") || path.ends_with(".pem"));
    let texts =
        files.map(|(_, file)| file.text.expose()).chain(admin.iter().map(|pair| pair.certificate.as_str()));
    texts.filter_map(|text| Certificate::parse(text).ok()).map(|certificate| certificate.not_after).min()
}
