//! Bringing programs, images and the user's downloads to a host: from the operator, a peer or the web.

mod parcel;
mod peers;
mod swarm;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_artifacts::{Image, Needs, Payload, Progress, Remote, Store};
use keelson_plan::delivery::{CONTAINERD_ENVIRONMENT, Delivery, NO_PROXY_ENVIRONMENT, image_mark};
use keelson_plan::{Action, Observed, Plan, Script};
use keelson_spec::{Artifacts, DownloadMode, Name, Role, Spec};

use self::parcel::{Parcel, Source};
use self::peers::Peers;
use self::swarm::{OPERATOR_COPIES, Sender, Swarm};
use crate::{Connections, Run};

/// Leaves a host's other sessions free to start what has arrived.
const PARCELS_AT_ONCE: usize = 4;
/// If this many peers fail a host, the fault is likely its own.
const PEERS_TO_TRY: usize = 2;

pub(crate) struct Deliveries {
    settings: Artifacts,
    peers: Peers,
    /// The hosts that are sent their programs compressed.
    with_zstd: HashSet<Name>,
    swarms: Mutex<HashMap<String, Arc<Swarm>>>,
}

impl Deliveries {
    pub fn new(spec: &Spec, observed: &Observed) -> Self {
        let able = observed
            .hosts
            .iter()
            .filter(|(_, facts)| spec.artifacts.compress > 0 && facts.commands.contains("zstd"));
        let with_zstd = able.map(|(name, _)| name.clone()).collect();
        Self {
            with_zstd,
            settings: spec.artifacts.clone(),
            peers: Peers::new(spec),
            swarms: Mutex::default(),
        }
    }

    /// Finds the artifacts that more hosts need than the operator is to serve.
    pub fn expect(&self, plan: &Plan) {
        let mut receivers: HashMap<String, usize> = HashMap::new();
        for parcel in parcels(plan).filter(|_| self.settings.pass_on) {
            *receivers.entry(parcel.key()).or_default() += 1;
        }
        let shared = receivers.into_iter().filter(|(_, count)| *count > OPERATOR_COPIES);
        *self.swarms.lock().unwrap() =
            shared.map(|(key, count)| (key, Arc::new(Swarm::new(count)))).collect();
    }

    pub async fn close(&self) {
        self.peers.close().await;
    }
}

fn parcels(plan: &Plan) -> impl Iterator<Item = Parcel<'_>> {
    plan.steps.iter().flat_map(|step| match &step.action {
        Action::Deliver(delivery) => Parcel::all_in(delivery),
        _ => Vec::new(),
    })
}

impl Run {
    /// Fails, before any host is changed, if an image does not exist or a bundle lacks something.
    pub(crate) async fn resolve(&self, plan: &Plan) -> Result<()> {
        let mut needs = Needs::default();
        for parcel in parcels(plan) {
            match parcel {
                Parcel::Image { image, arch, .. } => drop(needs.images.insert((image.clone(), arch))),
                _ => needs.files.extend(parcel.file().cloned()),
            }
        }
        if self.hosts_download() {
            needs.images.clear();
        }
        self.store.resolve(&needs).await
    }

    fn hosts_download(&self) -> bool {
        self.deliveries.settings.mode == DownloadMode::Hosts && !self.store.is_local()
    }
}

/// Outside `operator` mode, has a host make the requests for whatever the operator itself must download.
pub fn choose_delegate(store: &Store, spec: &Spec, observed: &Observed, connections: &Connections) {
    if spec.artifacts.mode == DownloadMode::Operator || store.is_local() {
        return;
    }
    let has_curl =
        |name: &&Name| observed.hosts.get(*name).is_some_and(|facts| facts.commands.contains("curl"));
    let candidates = || spec.hosts_with(Role::ControlPlane).chain(&spec.hosts).map(|host| &host.name);
    let answered = || candidates().find(|name| observed.hosts.contains_key(*name));
    let Some(host) =
        spec.artifacts.delegate.as_ref().or_else(|| candidates().find(has_curl)).or_else(answered)
    else {
        return;
    };
    let connection = connections.get(host).ok().cloned();
    store.download_through(Remote {
        host: host.to_string(),
        run: Box::new(move |text, arguments, mut output| {
            let connection = connection.clone();
            Box::pin(async move {
                let script = Script { name: "curl", text, arguments };
                connection.context("it is out of reach")?.start(&script).await?.finish_into(&mut output).await
            })
        }),
    });
}

pub(crate) async fn deliver(run: &Run, host: &Name, delivery: &Delivery) -> Result<()> {
    let each = Parcel::all_in(delivery).into_iter().map(|parcel| Courier { run, host, parcel }.bring());
    stream::iter(Vec::from_iter(each)).buffer_unordered(PARCELS_AT_ONCE).try_collect::<()>().await?;
    if let Delivery::Images { ctr, replaced, .. } = delivery
        && !replaced.is_empty()
    {
        let arguments = [ctr].into_iter().chain(replaced).cloned().collect();
        run.connections
            .get(host)?
            .run(&Script { name: "unpin", text: include_str!("unpin.sh"), arguments })
            .await?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Courier<'a> {
    run: &'a Run,
    host: &'a Name,
    parcel: Parcel<'a>,
}

impl Courier<'_> {
    async fn bring(self) -> Result<()> {
        let Deliveries { settings, swarms, with_zstd, .. } = &self.run.deliveries;
        if self.run.hosts_download() {
            let failed = || format!("cannot download {}", self.parcel.origin());
            match self.parcel {
                // `ctr` would show a password in the process list, so the operator pulls those.
                Parcel::Image { image, .. } if settings.has_login_for(image.name().registry()) => {}
                Parcel::Image { image, ctr, .. } => return self.pull(image, ctr).await.with_context(failed),
                _ => return self.download().await.with_context(failed),
            }
        }
        let payload = self.parcel.payload(&self.run.store, with_zstd.contains(self.host)).await?;
        let swarm = swarms.lock().unwrap().get(&self.parcel.key()).cloned();
        let placed = match swarm {
            Some(swarm) => self.join(&swarm, &payload).await,
            None => self.send(&payload, &self.parcel.target(false)).await,
        };
        placed.with_context(|| format!("cannot install {}", self.parcel.origin()))
    }

    async fn on_host(self, script: &Script) -> Result<()> {
        self.run.connections.get(self.host)?.run(script).await.map(drop)
    }

    async fn pull(self, image: &Image, ctr: &str) -> Result<()> {
        let tries = self.run.deliveries.settings.retries.saturating_add(1).to_string();
        // The name with the digest, if there is one, says what to pull.
        let names = image.names_on_host().into_iter().rev();
        let arguments = [
            ctr.into(),
            tries,
            format!("{CONTAINERD_ENVIRONMENT} {NO_PROXY_ENVIRONMENT}"),
            image_mark(image).unwrap_or_default(),
        ]
        .into_iter()
        .chain(names)
        .collect();
        self.on_host(&Script { name: "pull", text: include_str!("pull.sh"), arguments }).await
    }

    async fn download(self) -> Result<()> {
        let (settings, file) =
            (&self.run.deliveries.settings, self.parcel.file().context("it is not a file")?);
        let sha256 = file.sha256.as_ref().context("its checksum is not known")?;
        let source = Source {
            kind: "web",
            files: format!("{}::{sha256}", self.parcel.file_name()),
            curl_config: self.run.store.curl_config(file)?,
            secret: settings.authorities.join("\n"),
            tries: settings.retries.saturating_add(1),
        };
        self.on_host(&self.parcel.script(source, &self.parcel.target(false))).await
    }

    async fn send(self, payload: &Payload, target: &str) -> Result<()> {
        let source = Source::operator(payload);
        let mut session =
            self.run.connections.get(self.host)?.start(&self.parcel.script(source, target)).await?;
        let (mut input, payload) =
            (std::fs::File::from(session.take_input().into_owned_fd()?), payload.clone());
        let writer = tokio::task::spawn_blocking(move || payload.write(&mut input));
        // If the script gave up, its reason explains the broken pipe.
        let (written, ended) = tokio::join!(writer, session.finish());
        ended.and(written?)
    }

    /// Takes the next free sender, and then becomes one.
    async fn join(self, swarm: &Swarm, payload: &Payload) -> Result<()> {
        let Run { connections, deliveries: Deliveries { peers, .. }, store, .. } = self.run;
        let mut turn = swarm.turn().await;
        let mut passes_on = swarm.is_needed_after_one();
        if passes_on && matches!(self.parcel, Parcel::Image { .. }) {
            passes_on = peers.tell(connections, self.host, None).await.is_ok();
        }
        let target = self.parcel.target(passes_on);
        let mut peers_left = PEERS_TO_TRY;
        loop {
            let (Sender::Peer { host, path }, true) =
                (&turn.sender, peers_left > 0 && peers.are_worth_trying())
            else {
                break self.send(payload, &target).await?;
            };
            let copied = self.copy_from(host, path, payload, &target).await;
            peers.count(copied.is_ok());
            let Err(error) = copied else { break };
            let cause = format!("{} did not get it from {host}: {error:#}", self.host);
            store.report(
                &self.parcel.origin(),
                Progress::Retrying { cause: &cause, after: Default::default() },
            );
            peers_left -= 1;
            turn.sender_failed();
            turn = swarm.turn().await;
        }
        turn.done(passes_on.then(|| Sender::Peer { host: self.host.clone(), path: target }));
        Ok(())
    }

    async fn copy_from(self, peer: &Name, path: &str, payload: &Payload, target: &str) -> Result<()> {
        let Deliveries { settings, peers, .. } = &self.run.deliveries;
        let offer = peers.offer(&self.run.connections, peer, path, self.parcel.is_private()).await?;
        let curl_config = format!(
            "url = \"{}\"\nsilent\nshow-error\ngloboff\nconnect-timeout = 4\nspeed-limit = 1\nspeed-time = {}\n",
            offer.url, settings.stall_seconds
        );
        let source = Source { curl_config, secret: offer.key, ..Source::peer(payload) };
        self.on_host(&self.parcel.script(source, target)).await
    }
}
