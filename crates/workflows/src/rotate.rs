//! Replacing the CAs or the encryption key.

use anyhow::{Result, bail};
use keelson_pki::Rotation;
use keelson_plan::Goal;

use crate::{Session, count};

/// Each phase is an ordinary rollout of the next keyring. A rotation that was cut short goes on where it stood.
pub async fn rotate(session: &mut Session, first: Rotation) -> Result<()> {
    session.require_cluster()?;
    if let Some(other) = session.keyring.rotation.filter(|phase| phase.first() != first) {
        bail!("another rotation is in its phase to {other}\n  hint: run its command again to finish it");
    }
    loop {
        if let Some((name, cause)) = session.observed.unreachable.first_key_value() {
            bail!(
                "cannot reach {name}: {cause}\n  hint: a host that misses a phase is locked out, so bring it back or remove it"
            );
        }
        if session.reach(Goal::Converge).await? {
            session.look_again().await?;
            session.observe_cluster(&[]).await?;
        }
        if session.keyring.rotation == Some(Rotation::WriteWithNewKey) {
            session.note(format!("stored {} again", count(session.fleet.rewrite_secrets().await?, "Secret")));
        }
        let nodes = session.observed.api.iter().flat_map(|api| api.nodes.keys());
        if let Some(name) = nodes
            .filter(|_| first == Rotation::TrustNewAuthorities)
            .find(|name| session.spec.host(name).is_none())
        {
            bail!(
                "{name} is not in the inventory, and would be locked out\n  hint: list it, or `keelson remove {name}`"
            );
        }
        let mut next = session.keyring.advance(first, session.observed.now)?;
        if next.rotation == Some(Rotation::TrustNewAuthorities) {
            next = session.supplies.authorities(&session.spec, next).await?;
        }
        session.use_keyring(next);
        let phase = session.keyring.rotation.map_or("drop the old keys".into(), |phase| phase.to_string());
        session.note(format!("next phase: {phase}"));
        session.reach(Goal::Converge).await?;
        if session.keyring.rotation.is_none() {
            break;
        }
        session.look_again().await?;
    }
    if first == Rotation::TrustNewAuthorities {
        session.note("earlier kubeconfigs no longer work; get a new one with `keelson kubeconfig`");
    }
    session.note("earlier backups hold the old keys; make a new one with `keelson backup`");
    Ok(())
}
