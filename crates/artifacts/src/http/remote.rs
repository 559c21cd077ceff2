//! Requests made by `curl` on a host, for an operator who has no route to the servers.

use std::process::Stdio;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use url::Url;

use super::{Failure, Http};
use crate::checksum::CHUNK;

const LARGEST_HEAD: u64 = 256 * 1024;
const NOT_INSTALLED: i32 = 127;

/// A host that downloads for the operator.
pub struct Remote {
    pub host: String,
    pub command: RunScript,
}

/// Makes the command that runs a shell script on the host, with the given arguments.
type RunScript = Box<dyn Fn(&str, &[String]) -> Command + Send + Sync>;

/// One line of a curl config file, which keeps logins out of the host's process list.
pub(crate) fn option(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n").replace('\r', r"\r");
    format!("{name} = \"{value}\"\n")
}

impl Http {
    /// A request as the config of `curl` on a host.
    pub fn curl_config(&self, url: &Url, headers: &HeaderMap, skip_verify: bool) -> anyhow::Result<String> {
        let mut config = format!("silent\nshow-error\ngloboff\n{}", option("url", url.as_str()));
        for (name, value) in headers {
            config += &option("header", &format!("{name}: {}", value.to_str()?));
        }
        if let Some(proxy) = if url.scheme() == "https" { &self.proxy.https } else { &self.proxy.http } {
            let direct: Vec<&str> = self.proxy.no_proxy.iter().map(|name| name.as_str()).collect();
            config += &(option("proxy", proxy.expose()) + &option("noproxy", &direct.join(",")));
        }
        Ok(config + if skip_verify { "insecure\n" } else { "" })
    }
}

impl Remote {
    pub(super) async fn get(
        &self,
        config: String,
        authorities: &[String],
    ) -> Result<(StatusCode, HeaderMap, Body), Failure> {
        let config = config + "include\nsuppress-connect-headers\n";
        let mut command = (self.command)(include_str!("curl.sh"), &[authorities.join("\n")]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("cannot reach {}", self.host))?;
        // If the command has failed already, its exit status says why.
        let _ = child.stdin.take().expect("piped").write_all(config.as_bytes()).await;
        let output = BufReader::new(child.stdout.take().expect("piped"));
        let mut body = Body { host: self.host.clone(), child, output };
        loop {
            let (status, headers) = body.head().await?;
            if !status.is_informational() {
                return Ok((status, headers, body));
            }
        }
    }
}

pub(super) struct Body {
    host: String,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Body {
    async fn head(&mut self) -> Result<(StatusCode, HeaderMap), Failure> {
        let mut head = Vec::new();
        let mut limited = (&mut self.output).take(LARGEST_HEAD);
        while !(head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n")) {
            if limited.read_until(b'\n', &mut head).await? == 0 {
                self.ended().await?;
                return Err(Failure::passing(format!("{} got no answer", self.host)));
            }
        }
        let head = String::from_utf8_lossy(&head);
        // A login script may have printed something first.
        let mut lines = head.lines().skip_while(|line| !line.starts_with("HTTP/"));
        let status = lines.next().and_then(|line| line.split(' ').nth(1)?.parse().ok());
        let header = |line: &str| {
            let (name, value) = line.split_once(':')?;
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        };
        Ok((status.context("the answer is not HTTP")?, lines.filter_map(header).collect()))
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let mut chunk = Vec::with_capacity(CHUNK);
        match self.output.read_buf(&mut chunk).await? {
            0 => self.ended().await.map(|()| None),
            _ => Ok(Some(chunk.into())),
        }
    }

    async fn ended(&mut self) -> Result<(), Failure> {
        let mut said = Vec::new();
        if let Some(mut errors) = self.child.stderr.take() {
            errors.read_to_end(&mut said).await?;
        }
        let said = String::from_utf8_lossy(&said);
        match self.child.wait().await?.code() {
            Some(0) => Ok(()),
            Some(NOT_INSTALLED) => {
                Err(anyhow!("{} needs curl to download; install it there", self.host).into())
            }
            _ => Err(Failure::passing(format!(
                "on {}: {}",
                self.host,
                said.lines().next().unwrap_or_default()
            ))),
        }
    }
}
