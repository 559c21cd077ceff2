//! Bringing programs and images to a host.

use anyhow::Result;
use keelson_artifacts::Payload;
use keelson_plan::Script;
use keelson_plan::delivery::Delivery;
use keelson_spec::Name;

use crate::Run;

pub(crate) async fn deliver(run: &Run, host: &Name, delivery: &Delivery) -> Result<()> {
    match delivery {
        Delivery::Programs(programs) => {
            for program in programs {
                let payload = run.store.payload(program).await?;
                let text = r#"set -e; rm -rf "$1" "$1.part"; mkdir -p "$1.part"; tar -xC "$1.part"; : >"$1.part/.complete-$2"; mv "$1.part" "$1""#;
                let arguments = vec![program.folder(), payload.size().to_string()];
                send(run, host, Script { name: "stage", text, arguments }, payload).await?;
            }
        }
        Delivery::Images { images, arch, ctr } => {
            for image in images {
                let text = r#""$1" -n k8s.io images import -"#;
                let script = Script { name: "import", text, arguments: vec![ctr.clone()] };
                send(run, host, script, run.store.image_archive(image, *arch).await?).await?;
            }
        }
    }
    Ok(())
}

async fn send(run: &Run, host: &Name, script: Script, payload: Payload) -> Result<()> {
    let mut session = run.connections.get(host)?.start(&script).await?;
    let mut input = std::fs::File::from(session.take_input().into_owned_fd()?);
    let sent = tokio::task::spawn_blocking(move || payload.write_tar(&mut input)).await?;
    session.finish().await.and(sent)
}
