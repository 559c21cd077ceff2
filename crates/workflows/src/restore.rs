//! Bringing a cluster back from a backup.

use anyhow::{Result, bail};
use keelson_execute::backup::Backup;
use keelson_pki::Keyring;
use keelson_plan::Goal;
use keelson_problem::Problem;

use crate::Session;

pub async fn restore(session: &mut Session, backup: &Backup) -> Result<()> {
    let settings = match &backup.keys {
        Some((manifest, saved)) => {
            session.note(format!(
                "the backup is of {}; all that has changed since is undone",
                keelson_pki::date(manifest.created)
            ));
            let live = Some(&*session.keyring).filter(|live| live.cluster_id == saved.cluster_id);
            session.use_keyring(live.map_or(saved.clone(), |live| with_keys_of(live, saved)));
            Some(manifest.settings.clone())
        }
        None if session.has_keys => None,
        None => bail!(Problem::new("the file is a bare snapshot, and the hosts no longer have its keys")),
    };
    session.reach(Goal::Restore { snapshot: backup.snapshot.path().into(), settings }).await.map(drop)
}

/// The hosts keep the CAs that they have now, and learn any older key that the backup's Secrets need.
fn with_keys_of(live: &Keyring, saved: &Keyring) -> Keyring {
    let mut keyring = live.clone();
    let older = saved.encryption_keys.iter().filter(|key| !live.encryption_keys.contains(key));
    keyring.encryption_keys.splice(1..1, older.cloned());
    keyring.generation += u64::from(keyring != *live);
    keyring
}
