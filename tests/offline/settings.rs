//! Cluster settings, as they show in a rendering.

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Run, command};

pub const CLUSTER: &str = "tests/fixtures/addons/cluster.yaml";
pub const KUBESPRAY: &str = "tests/fixtures/addons/kubespray/hosts.ini";
const API_UNIT: &str = "hosts/cp1/etc/systemd/system/kube-apiserver.service";
const KUBELET_CONFIG: &str = "hosts/w1/var/lib/kubelet/config.yaml";

/// Runs with an empty cache, so that what this machine has downloaded makes no difference.
pub fn run(words: &[&str], inventory: &str, settings: &[&str]) -> Run {
    let cache = tempfile::tempdir().unwrap();
    let mut command = command(words);
    command.env("KEELSON_CACHE", cache.path()).args(["-i", inventory]);
    Run::of(command.args(settings.iter().flat_map(|setting| ["--set", setting])))
}

pub struct Rendering(tempfile::TempDir);

impl Rendering {
    pub fn attempt(options: &[&str], inventory: &str, settings: &[&str]) -> (Self, Run) {
        let out = tempfile::tempdir().unwrap();
        let words = [&["render", "--out", out.path().to_str().unwrap()], options].concat();
        let run = run(&words, inventory, settings);
        (Self(out), run)
    }

    #[track_caller]
    pub fn of(inventory: &str, settings: &[&str]) -> Self {
        let (rendering, run) = Self::attempt(&[], inventory, settings);
        run.ok();
        rendering
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        std::fs::read_to_string(self.0.path().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    #[track_caller]
    pub fn documents(&self, path: &str) -> Vec<Value> {
        keelson_yaml::load_all(&self.text(path), path).unwrap().iter().map(|node| node.to_json()).collect()
    }

    #[track_caller]
    pub fn object(&self, group: &str, kind: &str, name: &str) -> Value {
        let mut objects = self.documents(&format!("manifests/{group}.yaml")).into_iter();
        objects
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn holds(&self, path: &str, parts: &[&str]) {
        let text = self.text(path);
        for part in parts {
            assert!(text.contains(part), "no {part:?} in {path}:\n{text}");
        }
    }

    pub fn mentions(&self, part: &str) -> bool {
        fn search(path: &Path, part: &str) -> bool {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.into_iter().any(|entry| search(&entry.unwrap().path(), part)),
                Err(_) => std::fs::read_to_string(path).unwrap().contains(part),
            }
        }
        search(self.0.path(), part)
    }
}

/// Each case is a setting, and words of the one error that it must give.
#[track_caller]
pub fn assert_refused(cases: &[(&str, &str)]) {
    for (setting, expected) in cases {
        let refusal = Rendering::attempt(&[], CLUSTER, &[setting]).1.refused();
        assert!(refusal.contains(expected), "{setting} gave {refusal}");
        assert_eq!(refusal.matches("error:").count(), 1, "{setting} gave {refusal}");
    }
}

#[test]
fn nothing_is_switched_on_by_default() {
    let rendering = Rendering::of(CLUSTER, &[]);
    for part in [
        "--audit",
        "--oidc",
        "webhook-config",
        "admission-control-config",
        "cipher",
        "cloud-provider",
        "node-dns",
    ] {
        assert!(!rendering.mentions(part), "{part}");
    }
}

#[test]
fn logins_reach_the_api_server_as_text_and_tokens_stay_out_of_sight() {
    let rendering = Rendering::of(
        CLUSTER,
        &[
            "kubernetes.authentication.oidc={issuerUrl: 'https://login.example.com', clientId: 'a $(b) 5%', groupsClaim: teams}",
            "kubernetes.authentication.webhook={url: 'https://tokens.example.com', token: hook-token}",
            "kubernetes.audit.webhook={url: 'https://audit.example.com', skipVerify: true}",
        ],
    );
    rendering.holds(
        API_UNIT,
        &[
            "--oidc-issuer-url=https://login.example.com",
            r#""--oidc-client-id=a $$(b) 5%%""#,
            "--oidc-groups-claim=teams",
            "--authentication-token-webhook-config-file=/etc/kubernetes/authentication-webhook.yaml",
            "--audit-policy-file=",
        ],
    );
    rendering.holds("hosts/cp1/etc/kubernetes/audit-webhook.yaml", &["insecure-skip-tls-verify: true"]);
    assert!(!rendering.mentions("hook-token") && !rendering.mentions("--audit-log-path"));
}

#[test]
fn the_cis_profile_gives_way_to_the_users_own_settings() {
    let strict = Rendering::of(CLUSTER, &["kubernetes.profile=cis"]);
    let plugins =
        "--enable-admission-plugins=DenyServiceExternalIPs,EventRateLimit,NodeRestriction,PodSecurity";
    strict.holds(
        API_UNIT,
        &["--anonymous-auth=false", "--audit-log-maxage=30", "--tls-cipher-suites=TLS_ECDHE", plugins],
    );
    strict.holds("hosts/cp1/etc/kubernetes/admission.yaml", &["enforce: restricted", "kube-system"]);
    strict.holds(KUBELET_CONFIG, &["seccompDefault: true", "tlsCipherSuites"]);

    let own = "kubernetes={profile: cis, audit: {enabled: false}, podSecurity: {enforce: baseline}, \
               tls: {minVersion: VersionTLS13}, apiServer: {disableAdmissionPlugins: [DenyServiceExternalIPs]}}";
    let eased = Rendering::of(CLUSTER, &[own]);
    eased.holds(API_UNIT, &["--enable-admission-plugins=EventRateLimit,", "--tls-min-version=VersionTLS13"]);
    eased.holds("hosts/cp1/etc/kubernetes/admission.yaml", &["enforce: baseline"]);
    eased.holds(KUBELET_CONFIG, &["tlsMinVersion: VersionTLS13"]);
    assert!(!eased.mentions("--audit"));
}

#[test]
fn dns_servers_follow_the_number_of_nodes() {
    let replicas = |share| {
        Rendering::of(CLUSTER, &[share]).object("dns", "Deployment", "coredns")["spec"]["replicas"].clone()
    };
    assert_eq!(
        [
            replicas("dns={replicas: 1, nodesPerReplica: 16}"),
            replicas("dns={replicas: 1, nodesPerReplica: 1}")
        ],
        [1, 2]
    );
}

#[test]
fn kubesprays_settings_show_in_the_rendering() {
    let rendering = Rendering::of(KUBESPRAY, &[]);
    let flags = [
        "--audit-log-path=/srv/audit/kube-apiserver-audit.log",
        "--audit-log-maxage=7",
        "=Node,RBAC,Webhook",
    ];
    rendering.holds(API_UNIT, &flags);
    let file = |name: &str| rendering.documents(&format!("hosts/cp1/etc/kubernetes/{name}.yaml")).remove(0);
    assert_eq!(file("audit-policy")["rules"], json!([{"level": "Metadata", "users": ["ali"]}]));
    assert_eq!(
        file("authorization-webhook")["clusters"][0]["cluster"],
        json!({"server": "https://rights.example.com/review"})
    );
    let [rates, pods] = [0, 1].map(|index| file("admission")["plugins"][index]["configuration"].clone());
    assert_eq!(rates["limits"], json!([{"type": "User", "qps": 7, "burst": 70, "cacheSize": 700}]));
    assert_eq!([&pods["defaults"]["enforce"], &pods["defaults"]["warn"]], ["baseline", "restricted"]);
    assert_eq!(pods["exemptions"]["namespaces"], json!(["kube-system", "legacy"]));
    rendering.holds("hosts/w1/etc/systemd/system/kubelet.service", &["--cloud-provider=external"]);

    assert_eq!(
        rendering.documents(KUBELET_CONFIG)[0]["clusterDNS"],
        json!(["169.254.20.10", "10.233.0.3", "10.233.0.4"])
    );
    assert_eq!(rendering.object("dns", "Service", "kube-dns-secondary")["spec"]["clusterIP"], "10.233.0.4");
    for (group, name) in [("dns", "coredns"), ("node-dns", "node-dns")] {
        let corefile = rendering.object(group, "ConfigMap", name)["data"]["Corefile"].to_string();
        assert_eq!(corefile.matches("corp.example:53").count(), 1, "{corefile}");
    }
}

#[test]
fn settings_that_would_stop_the_api_or_dns_are_refused() {
    assert_refused(&[
        (
            "kubernetes.authentication.oidc={issuerUrl: 'http://a.example', clientId: k}",
            "plain https address",
        ),
        ("kubernetes.authentication.oidc={issuerUrl: 'https://a.example'}", "needs `clientId`"),
        (
            "kubernetes.authentication.oidc={issuerUrl: 'https://a.example', clientId: k, ca: ca.crt}",
            "as PEM",
        ),
        (
            "kubernetes.authentication={oidc: {issuerUrl: 'https://a.example', clientId: k}, config: {jwt: []}}",
            "not both",
        ),
        ("kubernetes.authorization.webhook={url: 'http://a.example', token: t}", "only over https"),
        ("kubernetes.audit={enabled: true, rules: [{users: [ali]}]}", "needs a `level`"),
        ("kubernetes.audit.keepDays=3", "is not switched on"),
        ("kubernetes.podSecurity.enforce=strict", "choose from privileged, baseline, restricted"),
        ("kubernetes.podSecurity.version=1.34", "such as v1.34"),
        ("kubernetes.tls.cipherSuites=[TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]", "ECDSA certificates"),
        ("dns.secondaryAddress=10.233.0.10", "not a free address"),
        ("dns.nodeLocal={enabled: true, address: 192.0.2.21}", "cannot have the address"),
        ("dns.zones=[{names: [Cluster.local.], servers: [192.0.2.53]}]", "served twice"),
        ("dns.zones=[{names: [a.example], servers: ['ns.example }']}]", "is not an address"),
    ]);
}

#[test]
fn what_is_in_no_file_on_a_host_is_rendered_too() {
    let settings = [
        "hosts.w1.labels={disk: ssd}",
        "hosts.w1.taints=['dedicated=db:NoSchedule']",
        "api.extraNames=[api.example.com]",
        "artifacts.tools=[helm]",
        "artifacts.mirror=https://user:hunter2@mirror.example.com",
    ];
    let rendering = Rendering::of(CLUSTER, &settings);
    let node = rendering.object("nodes", "Node", "w1");
    assert_eq!([&node["metadata"]["labels"]["disk"], &node["spec"]["taints"][0]["value"]], ["ssd", "db"]);
    rendering.holds("hosts/cp1/certificates.yaml", &["- api.example.com"]);
    rendering.holds("downloads.yaml", &["mirror.example.com/get.helm.sh/"]);
    assert!(!rendering.text("downloads.yaml").contains("hunter2"));
}
