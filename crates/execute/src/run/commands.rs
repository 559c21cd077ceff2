//! Running the user's shell on a host or on this machine, within its time limit.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_plan::{Command, script};
use keelson_spec::{Name, Site};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};

use super::schedule::tell;
use crate::Clients;
use crate::ssh::{Connection, Lost, Unreachable};

/// Between asking a command to end and killing it.
const GRACE: Duration = Duration::from_secs(10);
/// For the last output of a command that has ended, since a daemon that it started may keep the pipe open.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub async fn run(clients: &Clients, host: &Name, command: &Command) -> Result<()> {
    let text = as_text(command)?;
    if command.site == Site::Operator {
        return run_here(&text, command.limit).await;
    }
    let Some(away) = clients.spec.host(host).filter(|host| host.maintenance) else {
        return run_on(clients.connections.get(host)?, &text, command.limit).await;
    };
    // The run has no connection to a host in maintenance. This one lasts as long as its first session.
    let visit = async {
        let connection =
            Connection::new(host, away.ssh.over(&clients.spec.ssh), away.address.to_string(), &[])?;
        let (session, _) = connection.log_in(&script!("stay", [""; 0])).await?;
        Ok((connection, session))
    };
    match visit.await {
        Ok((connection, _session)) => run_on(&connection, &text, command.limit).await,
        Err(Unreachable::Refused(problem)) => bail!("{problem}"),
        Err(Unreachable::Down(cause)) => {
            tell(format!("the hook is skipped, since the host is out of reach: {cause}"));
            Ok(())
        }
    }
}

pub async fn await_earlier(connection: &Connection) -> Result<()> {
    connection.run(&script!("await-command", [""; 0])).await.map(drop)
}

fn as_text(command: &Command) -> Result<String> {
    let mut text = String::new();
    for (name, value) in &command.variables {
        text += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    let arguments = shlex::try_join(command.script.arguments.iter().map(String::as_str))?;
    Ok(format!("{text}set -- {arguments}\n{}", command.script.text))
}

async fn run_on(connection: &Connection, text: &str, limit: Duration) -> Result<()> {
    let id = format!("{}-{}", std::process::id(), time::OffsetDateTime::now_utc().unix_timestamp_nanos());
    let script = script!("command", [&id, &limit.as_secs().to_string(), text]);
    let mut tries_left = super::MOST_TRIES;
    loop {
        let mut session = connection.start(&script).await?;
        while let Some(line) = session.line().await {
            tell(line);
        }
        tries_left -= 1;
        match session.finish().await {
            // The command goes on without the connection, and the script then only fetches its result.
            Err(error) if error.is::<Lost>() && tries_left > 0 => sleep(Duration::from_millis(500)).await,
            result => return result.map(drop),
        }
    }
}

/// Kills a command and all that it started, unless it has ended by itself.
struct Group(Option<Pid>);

impl Group {
    fn signal(&self, signal: Signal) {
        if let Some(leader) = self.0 {
            // One that has just ended is no failure.
            let _ = killpg(leader, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

async fn run_here(text: &str, limit: Duration) -> Result<()> {
    let (output, input) = std::io::pipe()?;
    // In the environment, no process list shows the text. Its own group keeps Ctrl-C from cutting it off.
    let mut child = tokio::process::Command::new("sh")
        .args(["-c", r#"text=$keelson_text; unset keelson_text; eval "$text""#])
        .env("keelson_text", text)
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input)
        .process_group(0)
        .spawn()
        .context("cannot run sh")?;
    let mut group = Group(child.id().map(|id| Pid::from_raw(id.cast_signed())));
    let (sender, mut lines) = unbounded_channel();
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
        }
    });
    let mut show = std::pin::pin!(async {
        while let Some(line) = lines.recv().await {
            tell(line);
        }
    });
    let (mut deadline, mut has_shown_all) = (std::pin::pin!(sleep(limit)), false);
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            () = &mut show, if !has_shown_all => has_shown_all = true,
            () = &mut deadline => {
                group.signal(Signal::SIGTERM);
                let _ = timeout(GRACE, child.wait()).await;
                bail!("it did not end within {} s", limit.as_secs());
            }
        }
    };
    group.0 = None;
    if !has_shown_all {
        let _ = timeout(LAST_WORDS, show).await;
    }
    let how = status.code().map_or(status.to_string(), |code| format!("status {code}"));
    ensure!(status.success(), "it ended with {how}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use keelson_plan::Script;

    use super::*;

    fn text(script: &'static str, argument: &str, variable: &str) -> String {
        let script = Script { name: "test", text: script, arguments: vec![argument.into()] };
        let variables = vec![("TOLD", variable.into())];
        as_text(&Command { site: Site::Operator, script, variables, limit: GRACE }).unwrap()
    }

    #[tokio::test]
    async fn values_stay_text() {
        let dir = tempfile::tempdir().unwrap();
        let (file, value) = (dir.path().join("a b"), "it's $(exit 1) `exit 1` \"\n%s\\");
        run_here(&text(r#"printenv TOLD >"$1""#, file.to_str().unwrap(), value), GRACE).await.unwrap();
        assert_eq!(std::fs::read_to_string(file).unwrap(), format!("{value}\n"));
        assert_eq!(run_here("exit 3", GRACE).await.unwrap_err().to_string(), "it ended with status 3");
    }

    #[tokio::test]
    async fn the_time_limit_ends_all_that_a_command_started() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("late");
        let slow = text(r#"(sleep 1; touch "$1") & wait"#, file.to_str().unwrap(), "");
        let error = run_here(&slow, Duration::from_millis(100)).await.unwrap_err();
        assert!(error.to_string().starts_with("it did not end within"));
        sleep(Duration::from_millis(1200)).await;
        assert!(!file.exists());
    }
}
