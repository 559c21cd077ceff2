//! Making the cluster match the inventory.

use anyhow::Result;
use keelson_plan::Goal;

use crate::Session;

/// Returns whether anything changed.
pub async fn apply(session: &mut Session) -> Result<bool> {
    if let Some(phase) = session.keyring.rotation {
        session.note(format!(
            "a rotation stopped in its phase to {phase}; its `keelson certs` command finishes it"
        ));
    }
    if !session.has_keys {
        let algorithm = session.spec.certificates.service_account_key;
        let keyring = (*session.keyring).clone().with_service_account_key(algorithm)?;
        let keyring = session.supplies.authorities(&session.spec, keyring).await?;
        session.use_keyring(keyring);
    }
    session.reach(Goal::Converge).await
}
