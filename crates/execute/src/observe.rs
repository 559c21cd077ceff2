//! Asking the hosts, etcd and the API what they hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{join_all, try_join_all};
use keelson_plan::{API_SERVER, ApiState, ETCD, Facts, Observed, Probe, Refusal, objects, survey};
use keelson_problem::{Problem, Problems};
use keelson_spec::{Host, Name, Role, Spec, Ssh};
use reqwest::Method;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::etcd::Etcd;
use crate::http::loopback;
use crate::ssh::{Connection, Session, Unreachable};
use crate::{Connections, Run, Stop, facts, lock, script};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const RECHECK: Duration = Duration::from_secs(2);

/// Holds the connections, and the cluster's lock if it was asked for, until it is dropped.
pub struct Observer {
    pub connections: Arc<Connections>,
    unreachable: BTreeMap<Name, String>,
    holders: Vec<JoinHandle<()>>,
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.holders.iter().for_each(JoinHandle::abort);
    }
}

/// How many logins may be under way. A jump host's sshd drops some beyond ten.
struct Logins {
    direct: Semaphore,
    jumped: Semaphore,
}

impl Logins {
    fn new() -> Self {
        // Each host takes a process and a few descriptors.
        use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most));
        Self { direct: Semaphore::new(64), jumped: Semaphore::new(8) }
    }

    /// Returns the script's first line with the session.
    async fn open(
        &self,
        name: &str,
        ssh: Ssh,
        address: String,
        script: &keelson_plan::Script,
        tunnels: &[std::net::SocketAddr],
    ) -> Result<(Connection, Session, String), Unreachable> {
        let is_jumped =
            ssh.jump.is_some() || ssh.args.iter().any(|arg| arg.contains("Proxy") || arg.starts_with("-J"));
        let _permit = if is_jumped { &self.jumped } else { &self.direct }.acquire().await;
        let destination = ssh.host.as_ref().map_or(address, ToString::to_string);
        let explain = |said: &str| Unreachable::explain(name, &destination, said);
        let opened = Connection::open(ssh, destination.clone(), script, tunnels).await;
        let (connection, mut session) = opened.map_err(|error| explain(&format!("{error:#}")))?;
        match timeout(ANSWER_TIMEOUT, session.line()).await {
            Ok(Some(line)) => Ok((connection, session, line)),
            Ok(None) => {
                let said = session.finish().await.err().map(|error| error.to_string()).unwrap_or_default();
                Err(explain(&format!("{}{said}", connection.log())))
            }
            Err(_) => Err(Unreachable::Down(format!("it gave no answer in {} s", ANSWER_TIMEOUT.as_secs()))),
        }
    }
}

impl Observer {
    /// Connects to `hosts` and asks for their facts, in one round trip each. With `lock`, the control planes are
    /// locked first, and losing one of those locks requests that stop.
    pub async fn connect(
        spec: &Spec,
        hosts: &[&Host],
        lock: Option<&Stop>,
    ) -> Result<(Self, Observed), Refusal> {
        let (logins, holder) = (Logins::new(), lock::holder());
        let visit = |host: &Host| {
            let holder = (lock.is_some() && host.has(Role::ControlPlane)).then_some(holder.as_str());
            let script = lock::first_session(facts::question(survey(spec, host)), holder);
            let tunnels = [spec.api.port, spec.etcd.client_port].map(|port| loopback(port.0));
            let (name, ssh, address, logins) =
                (host.name.clone(), host.ssh.over(&spec.ssh), host.address.to_string(), &logins);
            async move {
                let (connection, session, line) = logins.open(&name, ssh, address, &script, &tunnels).await?;
                if line.starts_with("locked by") {
                    let problem =
                        Problem::new(format!("the cluster is {line}")).hint("the lock ends with that run");
                    return Err(Unreachable::Refused(problem));
                }
                let facts = facts::parse(&line)
                    .map_err(|cause| Unreachable::Refused(Problem::new(format!("{name}: {cause}"))))?;
                connection.limit_sessions(facts.in_force.max_sessions);
                let stop = lock.filter(|_| holder.is_some()).cloned();
                let on_loss = move || {
                    stop.iter().for_each(|stop| {
                        stop.request(format!("the connection to {name}, and its lock, were lost"))
                    })
                };
                Ok((connection, facts, lock::hold(session, on_loss)))
            }
        };
        let visits = join_all(hosts.iter().map(|host| visit(host))).await;
        let (mut connections, mut observed, mut problems) =
            (Connections::default(), Observed::default(), Problems::default());
        let mut holders = Vec::new();
        for (host, visit) in hosts.iter().zip(visits) {
            match visit {
                Ok((connection, facts, holder)) => {
                    connections.0.insert(host.name.clone(), Arc::new(connection));
                    observed.hosts.insert(host.name.clone(), facts);
                    holders.push(holder);
                }
                Err(Unreachable::Down(cause)) => drop(observed.unreachable.insert(host.name.clone(), cause)),
                Err(Unreachable::Refused(problem)) if problems.0.contains(&problem) => {}
                Err(Unreachable::Refused(problem)) => problems.push(problem),
            }
        }
        observed.now = crate::now();
        let observer =
            Self { connections: Arc::new(connections), unreachable: observed.unreachable.clone(), holders };
        problems.or_ok((observer, observed)).map_err(Refusal::Hosts)
    }

    /// The hosts' facts once more, over the same connections.
    pub async fn look_again(&self, spec: &Spec) -> Result<Observed> {
        let connected =
            spec.hosts.iter().filter_map(|host| Some((host, self.connections.get(&host.name).ok()?)));
        let ask = |(host, connection): (&Host, &Arc<Connection>)| {
            let (name, question, connection) =
                (host.name.clone(), facts::question(survey(spec, host)), connection.clone());
            async move {
                let report =
                    timeout(ANSWER_TIMEOUT, connection.run(&question)).await.map_err(Into::into).flatten();
                (name, report.and_then(|report| facts::parse(&report)))
            }
        };
        let mut observed = Observed { unreachable: self.unreachable.clone(), ..Observed::default() };
        for (name, facts) in join_all(connected.map(ask)).await {
            match facts {
                Ok(facts) => drop(observed.hosts.insert(name, facts)),
                Err(cause) => drop(observed.unreachable.insert(name, format!("{cause:#}"))),
            }
        }
        Ok(Observed { now: crate::now(), ..observed })
    }
}

impl Run {
    /// Adds the health of etcd and the API servers, etcd's members, the Nodes, and the objects at `paths`.
    pub async fn observe_cluster(
        &self,
        spec: &Spec,
        observed: &mut Observed,
        paths: &[String],
    ) -> Result<()> {
        let running = |unit: &str| {
            let hosts = observed.hosts.iter().filter(|(_, facts)| {
                (facts.is_active(unit) && facts.managed.contains(&keelson_plan::paths::unit(unit)))
                    || facts.foreign.as_ref().is_some_and(|foreign| foreign.runs(unit))
            });
            hosts.map(|(name, _)| name.clone()).collect::<Vec<_>>()
        };
        let (members, servers) = (running(ETCD), running(API_SERVER));
        let passing = |hosts: Vec<Name>, probe| async move {
            let results = join_all(hosts.iter().map(|host| self.http.probe(host, probe))).await;
            hosts
                .into_iter()
                .zip(results)
                .filter(|(_, result)| result.is_ok())
                .map(|(host, _)| host)
                .collect::<Vec<_>>()
        };
        let ask_etcd = async {
            let healthy = passing(members, self.etcd).await;
            let members = Etcd { http: &self.http, service: self.etcd, hosts: &healthy }.members().await.ok();
            (healthy, members)
        };
        let ask_api = async {
            let healthy = passing(servers, Probe::api(spec)).await;
            self.api.choose(healthy.first());
            let is_upgrade = |facts: &Facts| {
                facts
                    .version_in(API_SERVER, "kube-apiserver")
                    .is_some_and(|running| running.minor < spec.kubernetes.version.minor)
            };
            let outdated: Vec<_> = healthy.iter().filter(|name| is_upgrade(&observed.hosts[*name])).collect();
            // A server counts as ready for a few seconds after etcd has lost its quorum.
            let all_fall = async {
                let mut ready = healthy.clone();
                while !ready.is_empty() {
                    tokio::time::sleep(RECHECK).await;
                    ready = passing(ready, Probe::api(spec)).await;
                }
            };
            tokio::select! {
                biased;
                () = all_fall => anyhow::Ok((Vec::new(), None)),
                state = self.observe_api(spec, paths, &outdated) => Ok((healthy.clone(), Some(state?))),
            }
        };
        // A closed port shows whether sshd allows tunnels at all, before anything comes to rely on one.
        let fresh = observed.hosts.iter().filter(|(_, facts)| facts.started.is_empty());
        let try_tunnels = join_all(fresh.map(|(name, _)| self.http.probe(name, Probe::api(spec))));
        let ((healthy_members, members), api, _) = tokio::join!(ask_etcd, ask_api, try_tunnels);
        let (healthy_servers, api) = api?;
        (observed.members, observed.api) = (members, api);
        for (name, facts) in &mut observed.hosts {
            self.connections.get(name)?.check_tunnels().map_err(|cause| anyhow!("{name}: {cause}"))?;
            (facts.etcd_is_healthy, facts.api_is_healthy) =
                (healthy_members.contains(name), healthy_servers.contains(name));
        }
        Ok(())
    }

    async fn observe_api(&self, spec: &Spec, paths: &[String], outdated: &[&Name]) -> Result<ApiState> {
        let paths = paths.iter().map(String::as_str).chain([objects::LEDGER]);
        let objects = try_join_all(paths.map(|path| async move {
            anyhow::Ok(self.api.get(path).await?.map(|object| (path.to_owned(), object)))
        }));
        let metrics = try_join_all(outdated.iter().map(|name| async {
            let request = self.http.request(name, Probe::api(spec), Method::GET, "/metrics").await?;
            anyhow::Ok(request.timeout(ANSWER_TIMEOUT).send().await?.text().await?)
        }));
        let (nodes, objects, metrics) = tokio::try_join!(self.api.list("/api/v1/nodes"), objects, metrics)?;
        let nodes =
            nodes.into_iter().filter_map(|node| Some((node["metadata"]["name"].as_str()?.to_owned(), node)));
        let mut deprecated_in_use: Vec<_> =
            metrics.iter().flat_map(|text| text.lines()).filter_map(removed_api).collect();
        deprecated_in_use.sort();
        deprecated_in_use.dedup();
        Ok(ApiState {
            nodes: nodes.collect(),
            objects: objects.into_iter().flatten().collect(),
            deprecated_in_use,
        })
    }
}

/// Reads a line of the API server's metric for deprecated APIs that were called.
fn removed_api(line: &str) -> Option<(String, u32)> {
    let labels = line.strip_prefix("apiserver_requested_deprecated_apis{")?;
    let label = |name: &str| {
        labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.split('"').next())
    };
    let minor = label("removed_release")?.strip_prefix("1.")?.parse().ok()?;
    Some((format!("{}/{} {}", label("group")?, label("version")?, label("resource")?), minor))
}

/// What inventories' templates may ask of each host, given its name and SSH settings with `host` set.
/// The lines are `key value`, as `scripts/template-facts.sh` prints them.
pub async fn template_facts(
    hosts: Vec<(String, Ssh)>,
) -> Result<BTreeMap<String, Vec<(String, String)>>, Refusal> {
    let (logins, script) = (Logins::new(), script!("template-facts", [""; 0]));
    let ask = |(name, ssh): (String, Ssh)| async {
        let (_connection, session, first) = match logins.open(&name, ssh, name.clone(), &script, &[]).await {
            Ok(opened) => opened,
            Err(Unreachable::Refused(problem)) => return Err(problem),
            Err(Unreachable::Down(cause)) => {
                return Err(Problem::new(format!("cannot reach {name} to ask for its facts: {cause}")));
            }
        };
        let rest = session.finish().await.map_err(|cause| Problem::new(format!("{name}: {cause}")))?;
        let lines = [first.as_str()].into_iter().chain(rest.lines()).filter_map(|line| line.split_once(' '));
        Ok((name, lines.map(|(key, value)| (key.into(), value.into())).collect()))
    };
    let (mut facts, mut problems) = (BTreeMap::new(), Problems::default());
    for answer in join_all(hosts.into_iter().map(ask)).await {
        answer
            .map(|(name, lines)| drop(facts.insert(name, lines)))
            .unwrap_or_else(|problem| problems.push(problem));
    }
    problems.or_ok(facts).map_err(Refusal::Hosts)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_apis_with_a_removal_release_count() {
        let line = |release| {
            format!(
                r#"apiserver_requested_deprecated_apis{{group="a.io",removed_release="{release}",resource="things",subresource="",version="v1beta1"}} 1"#
            )
        };
        assert_eq!(super::removed_api(&line("1.35")), Some(("a.io/v1beta1 things".into(), 35)));
        assert_eq!(super::removed_api(&line("")), None);
    }
}
