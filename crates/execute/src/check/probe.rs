//! What is sent from where to where, and what came of it.
//!
//! Every probe is a DNS query, so that CoreDNS, which a cluster has anyway, can be the far end of each.

use std::collections::HashSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::Serialize;

/// Room for the longest name that a query can hold.
const SMALL_BYTES: u32 = 300;
const TIMED_OUT: &str = "124";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    Tcp,
    Udp,
    FullSize,
    Policy,
    PodToService,
    HostToService,
    NodePort,
    NodePortUdp,
    Dns,
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::FullSize => "full-size",
            Self::Policy => "policy",
            Self::PodToService => "pod to Service",
            Self::HostToService => "host to Service",
            Self::NodePort => "NodePort",
            Self::NodePortUdp => "UDP NodePort",
            Self::Dns => "DNS",
        })
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub test: Test,
    pub from: String,
    /// The node at the far end, except for DNS, where the Service chooses it.
    pub to: Option<String>,
    pub target: SocketAddr,
    /// The whole packet's size, for the full-size test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packet_bytes: Option<u32>,
    /// A process in the sending pod. Without one, the host sends.
    #[serde(skip)]
    pub(super) process: Option<u32>,
    /// What went wrong at the last try.
    pub failure: Option<String>,
    /// The quickest of three TCP handshakes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub microseconds: Option<u32>,
}

impl Probe {
    pub(super) fn new(
        test: Test,
        from: &str,
        process: Option<u32>,
        to: Option<&str>,
        target: SocketAddr,
    ) -> Self {
        Self {
            test,
            from: from.into(),
            to: to.map(Into::into),
            target,
            packet_bytes: None,
            process,
            failure: Some("not sent".into()),
            microseconds: None,
        }
    }

    pub fn failed(&self) -> bool {
        self.failure.is_some()
    }

    /// The probe as `probe.sh` takes it.
    pub(super) fn argument(&self, index: usize) -> String {
        let is_udp = matches!(self.test, Test::Udp | Test::FullSize | Test::NodePortUdp | Test::Dns);
        let protocol = if is_udp { "udp" } else { "tcp" };
        let headers = if self.target.is_ipv4() { 28 } else { 48 };
        let bytes = self.packet_bytes.map_or(SMALL_BYTES, |packet| packet - headers);
        let process = self.process.map(|process| process.to_string()).unwrap_or_default();
        format!("{index},{protocol},{},{},{bytes},{process}", self.target.ip(), self.target.port())
    }

    /// Takes in the status and output that `probe.sh` printed for it.
    pub(super) fn judge(&mut self, status: &str, output: &str, question: &Question) {
        let reply = match status {
            "0" => read_reply(output).ok_or_else(|| "the connection closed with no answer".to_owned()),
            TIMED_OUT => Err("no answer".to_owned()),
            _ => Err(output.rsplit(": ").next().unwrap_or(output).trim().to_lowercase()),
        };
        self.failure = match (self.test, reply) {
            (Test::Policy, Ok(_)) => Some("a connection that a NetworkPolicy forbids got through".into()),
            (Test::Policy, Err(cause)) if status == TIMED_OUT || cause == "connection refused" => None,
            (_, Err(cause)) => Some(cause),
            (Test::Dns, Ok((_, reply))) if !question.is_answered_by(&reply) => {
                Some(format!("{} did not resolve to {}", question.name, question.answer))
            }
            (test, Ok((microseconds, _))) => {
                self.microseconds = (test == Test::Tcp && microseconds > 0).then_some(microseconds);
                None
            }
        };
    }
}

/// How long a probe may take once others have failed for that long. A busy host needs over a second just to start them.
pub(super) fn limit(failing_for: Duration) -> Duration {
    (Duration::from_secs(1) + failing_for / 4).min(Duration::from_secs(10))
}

/// Those to send again. Silence proves a policy only beside answers to the host's other probes.
pub(super) fn unsettled(probes: &mut [Probe]) -> impl Iterator<Item = &mut Probe> {
    let failing: HashSet<String> =
        probes.iter().filter(|probe| probe.failed()).map(|probe| probe.from.clone()).collect();
    probes
        .iter_mut()
        .filter(move |probe| probe.failed() || probe.test == Test::Policy && failing.contains(&probe.from))
}

fn read_reply(output: &str) -> Option<(u32, Vec<u8>)> {
    let mut words = output.split_whitespace();
    let microseconds = words.next()?.parse().ok()?;
    let reply: Vec<u8> = words.map(|byte| u8::from_str_radix(byte, 16).ok()).collect::<Option<_>>()?;
    (!reply.is_empty()).then_some((microseconds, reply))
}

/// A name whose address is known beforehand.
pub(super) struct Question {
    pub name: String,
    pub answer: IpAddr,
}

impl Question {
    /// The query in DNS's wire format, as printf escapes.
    pub fn escaped(&self) -> String {
        let header = [0x6b, 0x65, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        let labels =
            self.name.split('.').flat_map(|label| std::iter::once(label.len() as u8).chain(label.bytes()));
        let (record_type, internet_class) = (if self.answer.is_ipv4() { 1 } else { 28 }, 1);
        let bytes = header.into_iter().chain(labels).chain([0, 0, record_type, 0, internet_class]);
        bytes.map(|byte| format!("\\x{byte:02x}")).collect()
    }

    /// The one record of a right answer ends with the address.
    fn is_answered_by(&self, reply: &[u8]) -> bool {
        match self.answer {
            IpAddr::V4(address) => reply.ends_with(&address.octets()),
            IpAddr::V6(address) => reply.ends_with(&address.octets()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(test: Test, status: &str, output: &str) -> Probe {
        let question = Question { name: "kubernetes".into(), answer: [10, 233, 0, 1].into() };
        let mut probe = Probe::new(test, "a", None, Some("b"), ([192, 0, 2, 1], 53).into());
        probe.judge(status, output, &question);
        probe
    }

    #[test]
    fn a_probe_passes_only_on_a_reply() {
        assert_eq!(judged(Test::Tcp, "0", "85 00 2a").microseconds, Some(85));
        assert!(judged(Test::Tcp, "0", "85").failed());
        assert_eq!(judged(Test::Udp, "124", "3").failure.unwrap(), "no answer");
        let refused = "probe: /dev/tcp/192.0.2.1/53: Connection refused";
        assert_eq!(judged(Test::Tcp, "1", refused).failure.unwrap(), "connection refused");
    }

    #[test]
    fn a_busy_host_gets_more_time_and_its_silence_proves_no_policy() {
        assert_eq!([0, 8, 600].map(|after| limit(Duration::from_secs(after)).as_secs()), [1, 3, 10]);
        let mut probes = [judged(Test::Policy, "124", ""), judged(Test::Tcp, "124", "")];
        assert_eq!(unsettled(&mut probes).count(), 2);
        probes[1] = judged(Test::Tcp, "0", "85 00 2a");
        assert_eq!(unsettled(&mut probes).count(), 0);
    }

    #[test]
    fn dns_must_give_the_right_address() {
        assert!(!judged(Test::Dns, "0", "3 6b 65 0a e9 00 01").failed());
        assert!(judged(Test::Dns, "0", "3 6b 65 00 01 00 01").failed());
    }

    #[test]
    fn a_probe_that_could_not_be_sent_proves_no_policy() {
        assert!(!judged(Test::Policy, "124", "").failed());
        assert!(judged(Test::Policy, "0", "85 00 2a").failed());
        assert!(judged(Test::Policy, "1", "nsenter: cannot open /proc/9/ns/net: No such file").failed());
    }
}
