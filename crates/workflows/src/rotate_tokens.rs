//! Replacing the key that signs service-account tokens.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use keelson_pki::Rotation;
use keelson_plan::{Goal, tokens};

use crate::{Question, Session};

/// Kubernetes' clients read their token file again after a minute.
const TOKEN_RELOAD: Duration = Duration::from_secs(65);

/// Each phase is an ordinary rollout of the next keyring. A rotation that was cut short goes on where it stood.
pub async fn rotate_service_account_key(session: &mut Session) -> Result<()> {
    const FIRST: Rotation = Rotation::AcceptNewTokens;
    session.require_cluster()?;
    if let Some(other) = session.keyring.rotation.filter(|phase| phase.first() != FIRST) {
        bail!("another rotation is in its phase to {other}\n  hint: run its command again to finish it");
    }
    require_every_node(session).await?;
    session.reach(Goal::Converge).await?;
    loop {
        session.look_again().await?;
        require_every_node(session).await?;
        if session.keyring.rotation == Some(Rotation::SignNewTokens) {
            renew_tokens(session).await?;
        }
        let mut next = session.keyring.advance(FIRST, session.observed.now)?;
        if next.rotation == Some(FIRST) {
            next = next.with_service_account_key(session.spec.certificates.service_account_key)?;
        }
        let phase = next.rotation;
        session.use_keyring(next);
        session.note(format!(
            "next phase: {}",
            phase.map_or("drop the old key".into(), |phase| phase.to_string())
        ));
        session.reach(Goal::Converge).await?;
        if phase.is_none() {
            session.note("earlier tokens are refused now; restart any pod that reads its token only once");
            session.note("earlier backups hold the old key; make a new one with `keelson backup`");
            return Ok(());
        }
    }
}

/// The pods of any other would be left with tokens that are refused.
async fn require_every_node(session: &mut Session) -> Result<()> {
    session.observe_cluster(&tokens::paths()).await?;
    if let Some((name, cause)) = session.observed.unreachable.first_key_value() {
        bail!(
            "cannot reach {name}: {cause}\n  hint: its pods would lose the API, so bring it back or remove it"
        );
    }
    let mut nodes = session.observed.api.iter().flat_map(|api| api.nodes.keys());
    if let Some(name) = nodes.find(|name| session.spec.host(name).is_none()) {
        bail!("{name} is not in the inventory, and its pods would lose the API\n  hint: list it");
    }
    Ok(())
}

async fn renew_tokens(session: &Session) -> Result<()> {
    let api = session.observed.api.as_ref().context("the API does not answer")?;
    let mut plan = tokens::renewal(&session.keyring, api);
    if session.show(&mut plan) {
        session.console.confirm(Question::YesOrNo).await?;
    }
    session.execute(&plan).await?;
    session.note(format!("waiting {} s for pods to read their new tokens", TOKEN_RELOAD.as_secs()));
    tokio::time::sleep(TOKEN_RELOAD).await;
    Ok(())
}
