//! Which hosts a lab has, and how they are wired.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use keelson_problem::Problem;
use keelson_spec::{Host, Spec};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MOST_HOSTS: usize = 200;
const MOST_CONTROL_PLANES: u8 = 9;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// For each network, the lab's own address in each subnet on it.
    pub gateways: Vec<Vec<IpNet>>,
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    /// The first has the default routes.
    pub interfaces: Vec<Interface>,
    pub ssh_address: IpAddr,
    /// Another name by which the inventory reaches it.
    pub ssh_name: Option<String>,
    pub ssh_port: u16,
    /// Gets the lab's key and sudo, as root and `lab` always do.
    pub ssh_user: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// An index into the topology's networks.
    pub network: usize,
    pub addresses: Vec<IpNet>,
}

impl Topology {
    /// `cp1`… at 10.77.0.11 and up and `w1`… at 10.77.0.21 and up, each also in fd77::/64 where the machine has IPv6.
    pub fn standard(control_planes: u8, workers: u8) -> Result<Self> {
        if !(1..=MOST_CONTROL_PLANES).contains(&control_planes) {
            bail!(Problem::new(format!("a lab has 1 to {MOST_CONTROL_PLANES} control planes")));
        }
        check_size(usize::from(control_planes) + usize::from(workers))?;
        let has_ipv6 = std::fs::exists("/proc/sys/net/ipv6")?;
        let addresses = |number: u8| -> Vec<IpNet> {
            // Reads the same as the IPv4 address: fd77::11 beside 10.77.0.11.
            let digits = u16::from_str_radix(&number.to_string(), 16).expect("digits are hexadecimal too");
            let ipv6 = IpNet::new_assert(Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, digits).into(), 64);
            let ipv4 = IpNet::new_assert(Ipv4Addr::new(10, 77, 0, number).into(), 24);
            std::iter::once(ipv4).chain(has_ipv6.then_some(ipv6)).collect()
        };
        let machine = |name: String, addresses: Vec<IpNet>| Machine {
            name,
            ssh_address: addresses[0].addr(),
            interfaces: vec![Interface { network: 0, addresses }],
            ssh_name: None,
            ssh_port: 22,
            ssh_user: "root".into(),
        };
        let machines = (1..=control_planes)
            .map(|n| machine(format!("cp{n}"), addresses(10 + n)))
            .chain((1..=workers).map(|n| machine(format!("w{n}"), addresses(20 + n))));
        Ok(Self { gateways: vec![addresses(1)], machines: machines.collect() })
    }

    /// The spec's hosts. Cluster addresses share one network, and SSH addresses outside its subnets a second.
    pub fn rehearsing(spec: &Spec) -> Result<Self> {
        check_size(spec.hosts.len())?;
        let mut taken = BTreeSet::new();
        collect_addresses(
            &serde_json::to_value(spec.hosts.iter().map(|h| &h.ssh.host).collect::<Vec<_>>())?,
            &mut taken,
        );
        collect_addresses(&serde_json::to_value(&spec.api)?, &mut taken);
        taken.extend(spec.hosts.iter().flat_map(Host::addresses));
        let ranges: Vec<_> =
            spec.network.pod_cidrs.iter().chain(&spec.network.service_cidrs).map(|c| c.0).collect();

        let cluster: Vec<_> = spec.hosts.iter().flat_map(Host::addresses).collect();
        let mut gateways = vec![gateways_for(&cluster, &taken, &ranges)?];
        let mut outside: Vec<_> =
            spec.hosts.iter().filter_map(|host| own_ssh_host(spec, host)?.parse().ok()).collect();
        outside.retain(|address: &IpAddr| !gateways[0].iter().any(|subnet| subnet.contains(address)));
        if !outside.is_empty() {
            taken.extend(gateways[0].iter().map(IpNet::addr));
            gateways.push(gateways_for(&outside, &taken, &ranges)?);
        }
        let machines = spec.hosts.iter().map(|host| rehearse_host(spec, host, &gateways)).collect();
        Ok(Self { gateways, machines })
    }

    pub fn position(&self, name: &str) -> Result<usize, Problem> {
        let names: Vec<_> = self.machines.iter().map(|machine| machine.name.as_str()).collect();
        names.iter().position(|known| *known == name).ok_or_else(|| {
            Problem::new(format!("the lab has no host `{name}`"))
                .hint(format!("choose from {}", names.join(", ")))
        })
    }
}

fn check_size(hosts: usize) -> Result<(), Problem> {
    if hosts > MOST_HOSTS {
        return Err(Problem::new(format!(
            "a lab has at most {MOST_HOSTS} hosts, and this one would have {hosts}"
        )));
    }
    Ok(())
}

/// The host's `ssh.host`, unless it stands for a forwarded port: loopback, or shared with another host.
pub(crate) fn own_ssh_host<'a>(spec: &Spec, host: &'a Host) -> Option<&'a str> {
    let target = host.ssh.host.as_deref()?;
    let address = target.parse::<IpAddr>().ok();
    let is_local = target == "localhost" || address.is_some_and(|a| a.is_loopback() || a.is_unspecified());
    let is_shared = spec.hosts.iter().filter(|other| other.name != host.name).any(|other| {
        other.ssh.host == host.ssh.host
            || other.name.as_str() == target
            || other.addresses().any(|a| Some(a) == address)
    });
    (!is_local && !is_shared).then_some(target)
}

fn rehearse_host(spec: &Spec, host: &Host, gateways: &[Vec<IpNet>]) -> Machine {
    let ssh = host.ssh.over(&spec.ssh);
    let target = own_ssh_host(spec, host);
    let ssh_address = target.and_then(|target| target.parse().ok()).unwrap_or(host.address);
    let mut networks = BTreeMap::<usize, Vec<IpNet>>::new();
    for address in host.addresses().chain(Some(ssh_address).filter(|ssh| host.addresses().all(|a| a != *ssh)))
    {
        let mut subnets =
            gateways.iter().enumerate().flat_map(|(index, all)| all.iter().map(move |s| (index, s)));
        if let Some((network, subnet)) = subnets.find(|(_, subnet)| subnet.contains(&address)) {
            networks.entry(network).or_default().push(IpNet::new_assert(address, subnet.prefix_len()));
        }
    }
    Machine {
        name: host.name.to_string(),
        interfaces: networks
            .into_iter()
            .map(|(network, addresses)| Interface { network, addresses })
            .collect(),
        ssh_address,
        ssh_name: target.filter(|target| target.parse::<IpAddr>().is_err()).map(str::to_owned),
        ssh_port: ssh.port.map_or(22, |port| port.0),
        ssh_user: ssh.user.as_deref().unwrap_or("root").to_owned(),
    }
}

fn collect_addresses(value: &Value, found: &mut BTreeSet<IpAddr>) {
    match value {
        Value::String(text) => found.extend(text.parse::<IpAddr>()),
        Value::Array(items) => items.iter().for_each(|item| collect_addresses(item, found)),
        Value::Object(map) => map.values().for_each(|item| collect_addresses(item, found)),
        _ => {}
    }
}

/// A spec states no prefixes. This takes the usual one, or the nearest at which every address can be
/// a host's and no subnet touches the cluster's ranges, and gives the first free address of each subnet.
fn gateways_for(addresses: &[IpAddr], taken: &BTreeSet<IpAddr>, ranges: &[IpNet]) -> Result<Vec<IpNet>> {
    let gateway = |address: &IpAddr, length: u8| {
        let subnet = IpNet::new_assert(*address, length).trunc();
        let is_usable = |a: &IpAddr| *a != subnet.network() && *a != subnet.broadcast();
        let is_apart = ranges.iter().all(|range| !range.contains(&subnet) && !subnet.contains(range));
        let free = subnet.hosts().find(|free| is_usable(free) && !taken.contains(free))?;
        (is_usable(address) && is_apart).then(|| IpNet::new_assert(free, length))
    };
    let mut gateways = Vec::new();
    for (is_ipv4, usual, longest) in [(true, 24, 30), (false, 64, 126)] {
        let family = addresses.iter().filter(|address| address.is_ipv4() == is_ipv4);
        let mut lengths = (usual - 8..=usual).rev().chain(usual + 1..=longest);
        let found: Option<BTreeSet<_>> =
            lengths.find_map(|n| family.clone().map(|a| gateway(a, n)).collect());
        gateways
            .extend(found.context("the hosts' addresses fit no subnets apart from the cluster's ranges")?);
    }
    Ok(gateways)
}

#[cfg(test)]
mod tests {
    use keelson_spec::Draft;
    use serde_json::json;

    use super::*;

    /// The gateways, then each host's SSH address and interfaces.
    fn wiring(mut value: Value) -> Vec<String> {
        for (index, host) in value["hosts"].as_array_mut().unwrap().iter_mut().enumerate() {
            host["name"] = format!("h{index}").into();
            host["roles"] = json!(["control-plane", "etcd"]);
        }
        let topology = Topology::rehearsing(&Draft { value, ..Draft::default() }.build().unwrap()).unwrap();
        let hosts = topology.machines.iter().map(|machine| {
            let addresses: Vec<_> = machine.interfaces.iter().map(|i| (i.network, &i.addresses)).collect();
            format!("{} {addresses:?}", machine.ssh_address)
        });
        std::iter::once(format!("{:?}", topology.gateways)).chain(hosts).collect()
    }

    #[test]
    fn the_largest_lab_has_no_address_twice() {
        let topology = Topology::standard(3, 197).unwrap();
        let own = topology.machines.iter().flat_map(|machine| &machine.interfaces[0].addresses);
        let all: Vec<_> = own.chain(&topology.gateways[0]).collect();
        assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
    }

    #[test]
    fn ssh_addresses_elsewhere_get_a_second_network() {
        let hosts = json!([
            {"address": "192.0.2.1", "address6": "2001:db8::5", "ssh": {"host": "198.51.100.7"}},
            {"address": "203.0.113.9", "ssh": {"host": "192.0.2.2"}},
        ]);
        assert_eq!(
            wiring(json!({"hosts": hosts, "api": {"extraNames": ["192.0.2.3"]}})),
            [
                "[[192.0.2.4/24, 203.0.113.1/24, 2001:db8::1/64], [198.51.100.1/24]]",
                "198.51.100.7 [(0, [192.0.2.1/24, 2001:db8::5/64]), (1, [198.51.100.7/24])]",
                "192.0.2.2 [(0, [203.0.113.9/24, 192.0.2.2/24])]",
            ]
        );
    }

    #[test]
    fn forwarded_ports_give_way_to_cluster_addresses() {
        let hosts = json!([
            {"address": "192.0.2.11", "ssh": {"host": "127.0.0.1", "port": 2222}},
            {"address": "192.0.2.12", "ssh": {"host": "198.51.100.7", "port": 2201}},
            {"address": "192.0.2.13", "ssh": {"host": "198.51.100.7", "port": 2202}},
        ]);
        assert_eq!(
            wiring(json!({"hosts": hosts})),
            [
                "[[192.0.2.1/24]]",
                "192.0.2.11 [(0, [192.0.2.11/24])]",
                "192.0.2.12 [(0, [192.0.2.12/24])]",
                "192.0.2.13 [(0, [192.0.2.13/24])]",
            ]
        );
    }

    #[test]
    fn a_subnet_widens_for_an_edge_address_and_narrows_for_a_cluster_range() {
        assert_eq!(wiring(json!({"hosts": [{"address": "10.1.0.255"}]}))[0], "[[10.1.0.1/23]]");
        let beside =
            json!({"hosts": [{"address": "10.1.0.9"}], "network": {"serviceCidrs": ["10.1.0.128/25"]}});
        assert_eq!(wiring(beside)[0], "[[10.1.0.1/25]]");
    }
}
