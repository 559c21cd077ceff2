//! containerd, runc and the CNI plugins.

use keelson_spec::{Host, Role, Tool};
use serde_json::json;

use super::{CONTAINERD, SYSTEM, registries, tool_link};
use crate::delivery::CONTAINERD_ENVIRONMENT;
use crate::record::joined;
use crate::unit::{CommandLine, Unit};
use crate::wanted::{NOTICE, merge};
use crate::{Cluster, Facts, File, Service, Tier, Wanted, paths};

pub const CNI_PLUGINS: &str = "keelson-cni-plugins.service";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn add(cluster: &Cluster, host: &Host, facts: &Facts, wanted: &mut Wanted) {
    let [containerd, runc, plugins] =
        ["containerd", "runc", "cni-plugins"].map(|name| cluster.program(name, facts));

    // Copies, since network plugins install their own programs into the same folder.
    let copy = CommandLine::new("/bin/cp").words([
        "-ruT",
        "--remove-destination",
        &plugins.folder(),
        "/opt/cni/bin",
    ]);
    let unit = Unit::setup(CNI_PLUGINS, "CNI plugins", &copy).exec(
        "ExecStartPre",
        &CommandLine::new("/bin/mkdir").words(["-p", "/opt/cni", "/etc/kubernetes/manifests"]),
    );
    wanted.services.push(Service::harmless(unit, Tier::NodeSetup).running([plugins]));

    // Containers outlive an upgrade, and must still find runc after it.
    let runc_link = File::link(format!("{}/bin/runc", paths::PROGRAMS), runc.program("runc"));
    let config = config(cluster, facts, &containerd, &runc_link.path);
    let (authorities, trust) = registries::authorities(&cluster.spec.artifacts).unzip();
    let environment = environment(cluster, trust);
    let command = CommandLine::new(containerd.program("containerd")).flag("config", &config.path);
    let mut unit = Unit::daemon(CONTAINERD, "containerd", &command)
        .unit("After", SYSTEM)
        .unit("RequiresMountsFor", cluster.spec.containerd.data_folder.as_str())
        .set("Type", "notify")
        .set("Delegate", "yes")
        .set("KillMode", "process")
        .set("TasksMax", "infinity")
        .set("OOMScoreAdjust", "-999")
        .environment("PATH", &format!("{}:{SYSTEM_PATH}", containerd.folder()));
    if let Some(environment) = &environment {
        unit = unit.set("EnvironmentFile", &environment.path);
    }
    if !facts.has_cgroup_v2 {
        let script = File::script("regroup", include_str!("../scripts/regroup.sh"));
        unit = unit.exec("ExecStartPre", &CommandLine::new("-/bin/sh").words([&script.path]));
        wanted.files.push(script);
    }
    wanted.files.push(tool_link(&containerd, "ctr"));
    wanted.files.extend(registries::hosts_files(&cluster.spec.artifacts));
    add_images_and_tools(cluster, host, facts, wanted);
    let service = Service::new(unit, Tier::NodeSetup)
        .reading([config, runc_link])
        .reading(environment)
        .reading(authorities);
    wanted.services.push(service.running([containerd, runc]).after(&[SYSTEM]));
}

fn add_images_and_tools(cluster: &Cluster, host: &Host, facts: &Facts, wanted: &mut Wanted) {
    let (catalogue, settings) = (cluster.catalogue, &cluster.spec.artifacts);
    wanted.images.push(catalogue.image("pause"));
    wanted.images.extend(settings.images.iter().map(|image| catalogue.own_image(image, None)));
    wanted.images.extend(settings.downloads.iter().filter(|entry| entry.is_for(host)).filter_map(|entry| {
        let digest = entry.sha256.as_ref().and_then(|sums| sums.of(facts.arch().unwrap_or_default()));
        Some(catalogue.own_image(entry.image.as_ref()?, digest))
    }));
    for tool in &settings.tools {
        let name = match tool {
            Tool::Crictl => {
                let config = json!({"runtime-endpoint": "unix:///run/containerd/containerd.sock"});
                wanted.files.push(File::yaml("/etc/crictl.yaml", &config));
                "crictl"
            }
            Tool::Helm if host.has(Role::ControlPlane) => "helm",
            Tool::Helm | Tool::CniPlugins => continue,
        };
        let program = cluster.program(name, facts);
        wanted.files.push(tool_link(&program, name));
        wanted.tools.push(program);
    }
}

fn config(cluster: &Cluster, facts: &Facts, containerd: &keelson_artifacts::File, runc: &str) -> File {
    let settings = &cluster.spec.containerd;
    let pause = cluster.catalogue.image("pause").reference;
    let runtimes = json!({"runtimes": {"runc": {
        "runtime_type": "io.containerd.runc.v2",
        "options": {"BinaryName": runc, "SystemdCgroup": true},
    }}});
    let logins = registries::logins(&cluster.spec.artifacts);
    let has_logins = !logins.is_empty();
    let mut registry = json!({"config_path": registries::HOSTS_FOLDER});
    if has_logins {
        registry["configs"] = logins.into();
    }
    let mut config = match containerd.version.major {
        1 => json!({"version": 2, "root": settings.data_folder, "plugins": {"io.containerd.grpc.v1.cri": {
            "sandbox_image": pause,
            "restrict_oom_score_adj": facts.is_confined,
            "containerd": runtimes,
            "cni": {"bin_dir": "/opt/cni/bin"},
            "registry": registry,
        }}}),
        _ => json!({"version": 3, "root": settings.data_folder, "plugins": {
            "io.containerd.cri.v1.images": {"pinned_images": {"sandbox": pause}, "registry": registry},
            "io.containerd.cri.v1.runtime": {"restrict_oom_score_adj": facts.is_confined, "containerd": runtimes},
        }}),
    };
    merge(&mut config, &settings.config);
    let text = toml::to_string(&config).unwrap_or_else(|error| format!("cannot be TOML: {error}"));
    let (path, text) = ("/etc/containerd/config.toml", format!("{NOTICE}{text}"));
    if has_logins { File::secret(path, text) } else { File::text(path, text) }
}

/// Names ranges and no hosts, so that adding a host restarts nothing.
fn environment(cluster: &Cluster, trust: Option<(&str, String)>) -> Option<File> {
    let (spec, proxy) = (cluster.spec, &cluster.spec.proxy);
    if proxy.http.is_none() && proxy.https.is_none() && trust.is_none() {
        return None;
    }
    let own = ["localhost".into(), "127.0.0.1".into(), ".svc".into(), format!(".{}", spec.dns.domain)];
    let ranges = spec.network.pod_cidrs.iter().chain(&spec.network.service_cidrs).map(ToString::to_string);
    let bypass = joined(own.into_iter().chain(ranges).chain(proxy.no_proxy.iter().map(ToString::to_string)));
    let proxies = [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https)];
    let variables = proxies.into_iter().filter_map(|(name, url)| Some((name, url.as_ref()?.expose())));
    let line = |(name, value): (&str, &str)| {
        format!("{name}=\"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\""))
    };
    let trust = trust.as_ref().map(|(name, folders)| (*name, folders.as_str()));
    let text: String = variables.chain([("NO_PROXY", bypass.as_str())]).chain(trust).map(line).collect();
    let has_login = proxies.iter().any(|(_, url)| url.as_ref().is_some_and(|url| url.has_login()));
    let path = CONTAINERD_ENVIRONMENT;
    Some(if has_login { File::secret(path, text) } else { File::text(path, text) })
}
