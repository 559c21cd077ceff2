//! Making the cluster match the inventory.

use anyhow::Result;
use keelson_plan::Goal;

use crate::Session;
use crate::passes::Course;

/// Returns whether there was anything to do.
pub async fn apply(session: &mut Session) -> Result<bool> {
    if let Some(phase) = session.keyring.rotation {
        session.note(format!(
            "a rotation stopped in its phase to {phase}; its `keelson certs` command finishes it"
        ));
    }
    let has_new_authorities = !session.has_keys;
    if has_new_authorities {
        let algorithm = session.spec.certificates.service_account_key;
        let keyring = (*session.keyring).clone().with_service_account_key(algorithm)?;
        session.use_keyring(session.supplies.own_authorities(&session.spec, keyring)?);
    }
    session.steer(Goal::Converge, Course { has_new_authorities, ..Course::default() }).await
}
