//! A host's report, shaped like Ansible's facts.

use ipnet::IpNet;
use serde_json::{Value as Json, json};

/// By a word in `ID` or `ID_LIKE` of /etc/os-release.
const FAMILIES: [(&str, &str); 5] = [
    ("debian", "Debian"),
    ("rhel", "RedHat"),
    ("fedora", "RedHat"),
    ("suse", "Suse"),
    ("flatcar", "Flatcar"),
];
/// By `ID`, where Ansible's name is not that with a capital.
const DISTRIBUTIONS: [(&str, &str); 7] = [
    ("rhel", "RedHat"),
    ("centos", "CentOS"),
    ("almalinux", "AlmaLinux"),
    ("ol", "OracleLinux"),
    ("amzn", "Amazon"),
    ("sles", "SLES"),
    ("opensuse-leap", "openSUSE Leap"),
];

struct Report<'a>(&'a [(String, String)]);

/// Takes the `key value` lines that `keelson_execute::template_facts` gives for a host.
pub fn ansible_facts(lines: &[(String, String)]) -> Json {
    let report = Report(lines);
    let (node_name, machine) = report.one("uname").split_once(' ').unwrap_or_default();
    let (host_name, domain) = node_name.split_once('.').unwrap_or((node_name, ""));
    let (id, version) = (report.one("ID"), report.one("VERSION_ID"));
    let distribution = match DISTRIBUTIONS.iter().find(|(known, _)| *known == id) {
        Some((_, name)) => (*name).to_owned(),
        None => id.chars().take(1).flat_map(char::to_uppercase).chain(id.chars().skip(1)).collect(),
    };
    let lineage = format!("{id} {}", report.one("ID_LIKE"));
    let family =
        FAMILIES.iter().find(|(word, _)| lineage.contains(word)).map_or(&*distribution, |(_, family)| family);
    let number = |key| report.one(key).split(' ').next()?.parse::<u64>().ok();
    let mut facts = json!({
        "nodename": node_name,
        "hostname": host_name,
        "fqdn": node_name,
        "domain": domain,
        "system": "Linux",
        "architecture": machine,
        "machine": machine,
        "os_family": family,
        "distribution": distribution,
        "distribution_version": version,
        "distribution_major_version": version.split('.').next(),
        "distribution_release": report.one("VERSION_CODENAME"),
        "processor_vcpus": number("processors"),
        "processor_nproc": number("processors"),
        "memtotal_mb": number("memory").map(|kilobytes| kilobytes / 1024),
        "default_ipv4": report.default_route("route4"),
        "default_ipv6": report.default_route("route6"),
    });
    for (name, is_ipv6) in [("all_ipv4_addresses", false), ("all_ipv6_addresses", true)] {
        let addresses =
            report.addresses().map(|(_, net)| net.addr()).filter(|address| address.is_ipv6() == is_ipv6);
        facts[name] = addresses.map(|address| address.to_string()).collect();
    }
    facts["interfaces"] = report.mtus().map(|(name, _)| name).collect();
    for (name, mtu) in report.mtus() {
        let own = |is_ipv6| {
            report.addresses().filter(move |(device, net)| *device == name && net.addr().is_ipv6() == is_ipv6)
        };
        let mut interface = json!({"device": name, "mtu": mtu, "ipv6": own(true).map(|(_, net)| describe(net)).collect::<Json>()});
        if let Some((_, net)) = own(false).next() {
            interface["ipv4"] = describe(net);
        }
        let key = name.replace('-', "_");
        if facts.get(&key).is_none() {
            facts[key] = interface;
        }
    }
    facts
}

fn describe(net: IpNet) -> Json {
    let [address, netmask, network] =
        [net.addr(), net.netmask(), net.network()].map(|address| address.to_string());
    json!({"address": address, "netmask": netmask, "network": network, "prefix": net.prefix_len().to_string()})
}

impl Report<'_> {
    fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == key).map(|(_, value)| value.trim())
    }

    fn one(&self, key: &'static str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    /// From lines of `ip -o address`.
    fn addresses(&self) -> impl Iterator<Item = (&str, IpNet)> {
        self.all("address").filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, device, _, net, ..] => {
                Some((device, net.parse().or(net.parse::<std::net::IpAddr>().map(IpNet::from)).ok()?))
            }
            _ => None,
        })
    }

    fn mtus(&self) -> impl Iterator<Item = (&str, Option<u32>)> {
        let lines =
            self.all("mtu").filter_map(|line| line.strip_prefix("/sys/class/net/")?.split_once("/mtu:"));
        lines.map(|(name, mtu)| (name, mtu.parse().ok()))
    }

    /// From a line of `ip route get`. Without a route the map is empty, as in Ansible.
    fn default_route(&self, key: &'static str) -> Json {
        let after = |word| self.one(key).split_whitespace().skip_while(move |each| *each != word).nth(1);
        let Some((_, net)) = self.addresses().find(|(_, net)| Some(&*net.addr().to_string()) == after("src"))
        else {
            return json!({});
        };
        let mut route = describe(net);
        route["interface"] = after("dev").into();
        route["alias"] = after("dev").into();
        route["gateway"] = after("via").into();
        route["mtu"] =
            self.mtus().find(|(name, _)| Some(*name) == after("dev")).and_then(|(_, mtu)| mtu).into();
        route
    }
}
