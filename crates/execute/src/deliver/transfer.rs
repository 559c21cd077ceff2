//! Getting one artifact to one host.

use anyhow::{Context, Result};
use keelson_artifacts::{Image, Payload, Progress};
use keelson_plan::delivery::{CONTAINERD_ENVIRONMENT, NO_PROXY_ENVIRONMENT, image_mark};
use keelson_plan::{Script, script};
use keelson_spec::Name;

use super::Deliveries;
use super::artifact::{Artifact, Source};
use super::swarm::{Sender, Swarm};
use crate::ssh::Session;

/// If this many peers fail a host, the fault is likely its own.
const PEERS_TO_TRY: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Transfer<'a> {
    pub deliveries: &'a Deliveries,
    pub host: &'a Name,
    pub artifact: Artifact<'a>,
}

/// A host that has the whole artifact, and may still be importing it.
struct Received(Option<Session>);

impl Received {
    async fn wait_for(mut session: Session) -> Result<Self> {
        if session.line().await.is_some() {
            return Ok(Self(Some(session)));
        }
        session.finish().await.map(|_| Self(None))
    }

    async fn finish(self) -> Result<()> {
        let Some(session) = self.0 else { return Ok(()) };
        session.finish().await.map(drop)
    }
}

impl Transfer<'_> {
    pub async fn run(self) -> Result<()> {
        let Deliveries { settings, swarms, with_zstd, .. } = self.deliveries;
        if self.deliveries.hosts_download() {
            let failed = || format!("cannot download {}", self.artifact.origin());
            match self.artifact {
                // `ctr` would show a password in the process list, so the operator pulls those.
                Artifact::Image { image, .. } if settings.has_login_for(image.name().registry()) => {}
                Artifact::Image { image, ctr, .. } => {
                    return self.pull(image, ctr).await.with_context(failed);
                }
                _ => return self.download().await.with_context(failed),
            }
        }
        let payload = self.artifact.payload(&self.deliveries.store, with_zstd.contains(self.host)).await?;
        let swarm = swarms.lock().unwrap().get(&self.artifact.key()).cloned();
        let place = async {
            let received = match swarm {
                Some(swarm) => self.join(&swarm, &payload).await?,
                None => self.send(&payload, &self.artifact.target(false)).await?,
            };
            received.finish().await
        };
        place.await.with_context(|| format!("cannot install {}", self.artifact.origin()))
    }

    async fn on_host(self, script: &Script) -> Result<()> {
        self.deliveries.connections.get(self.host)?.run(script).await.map(drop)
    }

    async fn pull(self, image: &Image, ctr: &str) -> Result<()> {
        let tries = self.deliveries.settings.retries.saturating_add(1).to_string();
        // The name with the digest, if there is one, says what to pull.
        let names = image.names_on_host().into_iter().rev();
        let arguments = [
            ctr.into(),
            tries,
            format!("{CONTAINERD_ENVIRONMENT} {NO_PROXY_ENVIRONMENT}"),
            image_mark(image).unwrap_or_default(),
        ]
        .into_iter()
        .chain(names);
        self.on_host(&script!("pull", arguments)).await
    }

    async fn download(self) -> Result<()> {
        let (settings, file) = (&self.deliveries.settings, self.artifact.file().context("it is not a file")?);
        let sha256 = file.sha256.as_ref().context("its checksum is not known")?;
        let source = Source {
            kind: "web",
            files: format!("{}::{sha256}", self.artifact.file_name()),
            curl_config: self.deliveries.store.curl_config(file)?,
            secret: settings.authorities.join("\n"),
            tries: settings.retries.saturating_add(1),
        };
        self.on_host(&self.artifact.script(source, &self.artifact.target(false))).await
    }

    async fn send(self, payload: &Payload, target: &str) -> Result<Received> {
        let source = Source::direct(payload);
        let mut session =
            self.deliveries.connections.get(self.host)?.start(&self.artifact.script(source, target)).await?;
        let (mut input, payload) =
            (std::fs::File::from(session.take_input().into_owned_fd()?), payload.clone());
        let writer = tokio::task::spawn_blocking(move || payload.write(&mut input));
        // If the script gave up, its reason explains the broken pipe.
        let (written, received) = tokio::join!(writer, Received::wait_for(session));
        let received = received?;
        written?.map(|()| received)
    }

    /// Takes the next free sender, and then becomes one.
    async fn join(self, swarm: &Swarm, payload: &Payload) -> Result<Received> {
        let Deliveries { connections, peers, store, .. } = self.deliveries;
        let mut turn = swarm.turn().await;
        let mut passes_on = swarm.is_needed_after_one();
        if passes_on && matches!(self.artifact, Artifact::Image { .. }) {
            passes_on = peers.tell(connections, self.host, None).await.is_ok();
        }
        let target = self.artifact.target(passes_on);
        let mut peers_left = PEERS_TO_TRY;
        let received = loop {
            let (Sender::Peer { host, path }, true) =
                (&turn.sender, peers_left > 0 && peers.are_worth_trying())
            else {
                break self.send(payload, &target).await?;
            };
            let copied = self.copy_from(host, path, payload, &target).await;
            peers.count(copied.is_ok());
            let error = match copied {
                Ok(received) => break received,
                Err(error) => error,
            };
            let cause = format!("{} did not get it from {host}: {error:#}", self.host);
            store.report(
                &self.artifact.origin(),
                Progress::Retrying { cause: &cause, after: Default::default() },
            );
            peers_left -= 1;
            turn.sender_failed();
            turn = swarm.turn().await;
        };
        turn.done(passes_on.then(|| Sender::Peer { host: self.host.clone(), path: target }));
        Ok(received)
    }

    async fn copy_from(self, peer: &Name, path: &str, payload: &Payload, target: &str) -> Result<Received> {
        let Deliveries { connections, settings, peers, .. } = self.deliveries;
        let offer = peers.offer(connections, peer, path, self.artifact.is_private()).await?;
        let curl_config = format!(
            "url = \"{}\"\nsilent\nshow-error\ngloboff\nconnect-timeout = 4\nspeed-limit = 1\nspeed-time = {}\n",
            offer.url, settings.stall_seconds
        );
        let source = Source { curl_config, secret: offer.key, ..Source::peer(payload) };
        let script = self.artifact.script(source, target);
        Received::wait_for(connections.get(self.host)?.start(&script).await?).await
    }
}
