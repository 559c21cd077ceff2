//! The API's ports, its virtual IP, and the names in its certificate.

use std::net::IpAddr;

use ipnet::IpNet;

use super::mapper::{Mapper, Member};
use crate::tree::Tree;

pub fn map(mapper: &mut Mapper, certificate_names: Option<&Tree>) {
    let port = mapper.map("api.port", &["kubernetes:master:apiserver:secure_port"]);
    mapper.map("kubernetes.apiServer.nodePortRange", &["kubernetes:master:apiserver:node_port_range"]);
    let front = map_front(mapper);
    if let Some(front) = &front {
        let listeners = mapper.control_planes().flat_map(|member| {
            let listeners = member.parameters.enabled_entries("haproxy:proxy:listen");
            listeners
                .filter(|(name, _)| &***name == "k8s_secure")
                .flat_map(|(_, listener)| listener.items("binds"))
        });
        let bound = listeners.filter(|bind| bind.at("address").is_some_and(|at| at.as_text() == *front));
        let bound = bound.filter_map(|bind| bind.at("port")).next();
        let used = mapper.agreed("api.frontPort", mapper.nodes(), &["kubernetes:pool:apiserver:secure_port"]);
        let own_port = port.map_or("6443".into(), Tree::as_text);
        mapper.copy("api.frontPort", used.or(bound).filter(|front_port| front_port.as_text() != own_port));
    }
    if let Some(names) = certificate_names {
        map_certificate_names(mapper, names, front.as_deref());
    }
}

/// Gives the address or name that stands for all API servers, if the model has one.
fn map_front(mapper: &mut Mapper) -> Option<String> {
    let is_one_server = |host: &Tree| {
        host.as_address().is_some_and(|address| address.is_loopback())
            || mapper.control_planes().any(|member| member.answers_to(&host.as_text()))
    };
    let stated = |path| {
        let stated = mapper.nodes().filter_map(move |member| Some((member, member.at(path)?)));
        stated.filter(|(_, host)| !is_one_server(host)).collect::<Vec<_>>()
    };
    let (used, floating) =
        (stated("kubernetes:pool:apiserver:host"), stated("kubernetes:master:apiserver:vip_address"));
    let (used, floating) = (mapper.one_of("api.virtualIp", used), mapper.one_of("api.virtualIp", floating));
    let held = [used, floating]
        .into_iter()
        .flatten()
        .find(|address| mapper.control_planes().any(|member| keepalived_instance(member, address).is_some()));
    if let Some(address) = held {
        map_keepalived(mapper, address);
    }
    let front = used.or(floating)?;
    if !held.is_some_and(|held| held.equals(front)) {
        mapper.copy("api.external", Some(front));
    }
    Some(front.as_text())
}

/// Instances are named differently from one release of MCP to the next.
fn keepalived_instance<'a>(member: &'a Member, address: &Tree) -> Option<&'a Tree> {
    let cluster = member.at("keepalived:cluster").filter(|cluster| !cluster.is_disabled())?;
    let holds = |instance: &&Tree| {
        let mut held = instance.items("address").into_iter().chain(instance.items("addresses"));
        held.any(|held| held.as_text().split('/').next() == Some(&address.as_text()))
    };
    cluster.enabled_entries("instance").map(|(_, instance)| instance).find(holds)
}

fn map_keepalived(mapper: &mut Mapper, address: &Tree) {
    mapper.copy("api.virtualIp", Some(address));
    let (mut router_ids, mut interfaces) = (Vec::new(), Vec::new());
    for (index, member) in mapper.members.iter().enumerate().filter(|(_, member)| member.is_control_plane()) {
        let Some(instance) = keepalived_instance(member, address) else { continue };
        mapper.copy(&format!("hosts.{index}.network.virtualIpPriority"), instance.at("priority"));
        router_ids.extend(instance.at("virtual_router_id").map(|id| (member, id)));
        // On the cluster's own network the interface follows from each host's address.
        if !address.as_address().is_some_and(|address| shares_network(member, address)) {
            interfaces.extend(instance.at("interface").map(|interface| (member, interface)));
        }
    }
    for (field, values) in [("api.keepalived.routerId", router_ids), ("api.keepalived.interface", interfaces)]
    {
        let value = mapper.one_of(field, values);
        mapper.copy(field, value);
    }
}

/// An interface that the model leaves to DHCP is taken for a /24, as MCP's networks are.
fn shares_network(member: &Member, address: IpAddr) -> bool {
    let Some(own) = member.addresses().next().and_then(Tree::as_address) else { return false };
    let netmask = member
        .parameters
        .enabled_entries("linux:network:interface")
        .find(|(_, interface)| interface.at("address").and_then(Tree::as_address) == Some(own))
        .and_then(|(_, interface)| interface.at("netmask")?.as_address());
    let usual = || IpNet::new(own, if own.is_ipv4() { 24 } else { 64 });
    netmask
        .map_or_else(usual, |mask| IpNet::with_netmask(own, mask))
        .is_ok_and(|network| network.contains(&address))
}

/// Takes from `IP:192.0.2.1,DNS:api.example` the names that the certificate would not have anyway.
fn map_certificate_names(mapper: &mut Mapper, names: &Tree, front: Option<&str>) {
    let service =
        mapper.control_planes().find_map(|member| member.at("kubernetes:master:apiserver:internal_address"));
    let is_usual = |name: &str| {
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "localhost", "127.0.0.1"]
            .contains(&name)
            || front == Some(name)
            || service.is_some_and(|service| service.as_text() == name)
            || mapper
                .control_planes()
                .any(|member| member.addresses().next().is_some_and(|own| own.as_text() == name))
    };
    let text = names.as_text();
    let each = text.split(',').map(|name| name.split_once(':').map_or(name, |(_, name)| name).trim());
    let extra: Vec<_> = each.filter(|name| !name.is_empty() && !is_usual(name)).collect();
    if !extra.is_empty() {
        mapper.set("api.extraNames", extra, names);
    }
}
