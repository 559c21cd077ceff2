//! Saving etcd's data with the cluster's keys.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use keelson_execute::backup::{self, Recipient};
use keelson_plan::{ETCD, Record, Settings};
use keelson_spec::Name;

use crate::Session;

/// Returns the member that gave the snapshot.
pub async fn back_up(session: &mut Session, path: &Path, recipients: &[Recipient]) -> Result<Name> {
    session.visit().await?;
    let record = session.observed.hosts.values().find_map(|facts| Record::of(facts).ok().flatten());
    save(session, record.map(|record| record.settings).unwrap_or_default(), path, recipients).await
}

/// Any running member will do, since a snapshot is needed most when the quorum is gone.
pub(crate) async fn save(
    session: &Session,
    settings: Settings,
    path: &Path,
    recipients: &[Recipient],
) -> Result<Name> {
    let hosts = session.observed.hosts.iter();
    let mut members: Vec<_> =
        hosts.filter(|(_, facts)| facts.etcd_is_healthy || facts.is_active(ETCD)).collect();
    members.sort_by_key(|(_, facts)| !facts.etcd_is_healthy);
    let mut failure = anyhow!("no etcd member is running");
    for (name, _) in members {
        match session.fleet.snapshot(name).await {
            Ok(snapshot) => {
                backup::write(path, &snapshot, &session.keyring, settings, recipients)
                    .with_context(|| format!("cannot write {}", path.display()))?;
                return Ok(name.clone());
            }
            Err(cause) => failure = cause.context(format!("{name} gives no snapshot")),
        }
    }
    Err(failure)
}
