//! `ipaddr` and its relatives from `ansible.utils`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use minijinja::Value;

use super::{Args, Filter, Result, invalid};
use crate::jinja::values::{is_list, items, settle};

pub(super) const FILTERS: &[(&str, Filter)] = &[
    ("ipaddr", |value, args| ipaddr(value, &args.text(0, "query", ""), |_| true)),
    ("ipv4", |value, args| ipaddr(value, &args.text(0, "query", ""), IpAddr::is_ipv4)),
    ("ipv6", |value, args| ipaddr(value, &args.text(0, "query", ""), IpAddr::is_ipv6)),
    ("ipwrap", ipwrap),
    ("ipmath", |value, args| {
        let address = required(value)?.addr();
        let moved = number(address).checked_add_signed(args.integer(0, "amount")?.unwrap_or(0).into());
        let moved = moved.and_then(|number| like(address, number));
        moved.map(text).ok_or_else(|| invalid("`ipmath` leaves the address space"))
    }),
    ("nthhost", |value, args| {
        Ok(or_false(nth(required(value)?, args.integer(0, "query")?.unwrap_or(0)).map(text)))
    }),
    ("next_nth_usable", |value, args| usable_at(value, args.integer(0, "offset")?.unwrap_or(0))),
    ("previous_nth_usable", |value, args| {
        usable_at(value, args.integer(0, "offset")?.unwrap_or(0).saturating_neg())
    }),
    ("ipsubnet", ipsubnet),
    ("network_in_network", |value, args| {
        Ok(required(value)?.contains(&required(&args.required(0, "test")?)?).into())
    }),
];

/// An address, an address with a prefix length or a netmask, or a number.
pub(super) fn parse(value: &Value) -> Option<IpNet> {
    let text = value.to_string();
    let Some((address, prefix)) = text.split_once('/') else {
        let from_number = |n: u128| u32::try_from(n).map_or(IpAddr::V6(n.into()), |n| IpAddr::V4(n.into()));
        return text.parse::<IpAddr>().ok().or(text.parse().ok().map(from_number)).map(IpNet::from);
    };
    let address = address.parse().ok()?;
    prefix.parse().map_or_else(
        |_| IpNet::with_netmask(address, prefix.parse().ok()?).ok(),
        |length| IpNet::new(address, length).ok(),
    )
}

fn required(value: &Value) -> Result<IpNet> {
    parse(value).ok_or_else(|| invalid("expected an IP address or network"))
}

fn text(value: impl ToString) -> Value {
    value.to_string().into()
}

fn or_false(value: Option<Value>) -> Value {
    value.unwrap_or(false.into())
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn like(family: IpAddr, number: u128) -> Option<IpAddr> {
    match family {
        IpAddr::V4(_) => u32::try_from(number).ok().map(|number| Ipv4Addr::from(number).into()),
        IpAddr::V6(_) => Some(Ipv6Addr::from(number).into()),
    }
}

/// Counted from the end when negative.
fn nth(net: IpNet, index: i64) -> Option<IpAddr> {
    let (base, offset) = if index < 0 { (net.broadcast(), index + 1) } else { (net.network(), index) };
    like(base, number(base).checked_add_signed(offset.into())?).filter(|address| net.contains(address))
}

fn usable(net: IpNet) -> Option<(IpAddr, IpAddr)> {
    match net.max_prefix_len() - net.prefix_len() {
        0 => None,
        1 => Some((net.network(), net.broadcast())),
        _ => nth(net, 1).zip(nth(net, -2)),
    }
}

fn usable_at(value: &Value, offset: i64) -> Result {
    let net = required(value)?;
    let address =
        number(net.addr()).checked_add_signed(offset.into()).and_then(|number| like(net.addr(), number));
    let found = address.zip(usable(net)).filter(|(address, (first, last))| (first..=last).contains(&address));
    Ok(found.map(|(address, _)| text(address)).into())
}

fn ipaddr(value: &Value, query: &str, family: fn(&IpAddr) -> bool) -> Result {
    if is_list(value) {
        let answers = items(&settle(value)?)?
            .iter()
            .map(|item| ipaddr(item, query, family))
            .collect::<Result<Vec<_>>>()?;
        return Ok(answers.into_iter().filter(Value::is_true).collect());
    }
    match parse(value).filter(|net| family(&net.addr())) {
        Some(net) => answer(value, net, query).map(Value::from),
        None => Ok(false.into()),
    }
}

fn answer(value: &Value, net: IpNet, query: &str) -> Result<Option<Value>> {
    let (address, host_bits) = (net.addr(), u32::from(net.max_prefix_len() - net.prefix_len()));
    let has_prefix = value.to_string().contains('/');
    let as_written = || if has_prefix { text(net) } else { text(address) };
    let is_network = host_bits > 0 && address == net.network();
    let is_host = !is_network || host_bits == 1;
    let size = 1_u128.checked_shl(host_bits).unwrap_or(u128::MAX);
    let keep_if = |holds: bool| holds.then(|| value.clone());
    Ok(match query {
        "" => Some(as_written()),
        "address" | "ip" => (is_host || address.is_ipv6()).then(|| text(address)),
        "host" => is_host.then(|| text(net)),
        "address/prefix" | "host/prefix" | "ip/prefix" | "gateway" | "gw" => {
            Some(or_false((host_bits < 2 || !(is_network || address == net.broadcast())).then(|| text(net))))
        }
        "net" => is_network.then(|| text(net)),
        "network" | "network_id" => Some(text(net.network())),
        "subnet" | "network/prefix" => Some(text(net.trunc())),
        "cidr" => Some(text(net)),
        "netmask" => Some(text(net.netmask())),
        "hostmask" | "wildcard" => Some(text(net.hostmask())),
        "broadcast" => (host_bits > 1).then(|| text(net.broadcast())),
        "prefix" => Some(net.prefix_len().into()),
        "size" => Some(size.into()),
        "size_usable" => Some(if host_bits == 1 { 2 } else { size.saturating_sub(2) }.into()),
        "first_usable" => usable(net).map(|(first, _)| text(first)),
        "last_usable" => usable(net).map(|(_, last)| text(last)),
        "range_usable" => usable(net).map(|(first, last)| text(format!("{first}-{last}"))),
        "next_usable" => Some(usable_at(value, 1)?),
        "previous_usable" => Some(usable_at(value, -1)?),
        "bool" => Some(true.into()),
        "int" if has_prefix => Some(text(format!("{}/{}", number(address), net.prefix_len()))),
        "int" => Some(number(address).into()),
        "type" => Some(if is_network { "network" } else { "address" }.into()),
        "version" => Some(if address.is_ipv4() { 4 } else { 6 }.into()),
        "wrap" => Some(wrap(value)),
        "loopback" | "lo" => keep_if(address.is_loopback()),
        "multicast" => keep_if(address.is_multicast()),
        "unicast" => keep_if(!address.is_multicast()),
        "private" => keep_if(is_private(address)),
        "public" => keep_if(!is_private(address) && !address.is_multicast()),
        _ => match (query.parse(), parse(&query.into())) {
            (Ok(_), _) if host_bits == 0 => Some(as_written()),
            (Ok(index), _) => {
                Some(or_false(nth(net, index).map(|nth| text(format!("{nth}/{}", net.prefix_len())))))
            }
            (_, Some(range)) => keep_if(range.contains(&net)),
            _ => return Err(invalid(format!("`ipaddr` has no query `{query}`"))),
        },
    })
}

fn is_private(address: IpAddr) -> bool {
    address.is_loopback()
        || address.is_unspecified()
        || match address {
            IpAddr::V4(v4) => {
                let is_shared = v4.to_bits() >> 22 == Ipv4Addr::new(100, 64, 0, 0).to_bits() >> 22;
                v4.is_private() || v4.is_link_local() || v4.is_documentation() || is_shared
            }
            IpAddr::V6(v6) => {
                v6.is_unique_local() || v6.is_unicast_link_local() || v6.segments()[..2] == [0x2001, 0xdb8]
            }
        }
}

fn wrap(value: &Value) -> Value {
    match parse(value).filter(|net| net.addr().is_ipv6()) {
        Some(net) if value.to_string().contains('/') => {
            text(format!("[{}]/{}", net.addr(), net.prefix_len()))
        }
        Some(net) => text(format!("[{}]", net.addr())),
        None => value.clone(),
    }
}

fn ipwrap(value: &Value, _: &Args) -> Result {
    Ok(if is_list(value) { items(value)?.iter().map(wrap).collect() } else { wrap(value) })
}

fn ipsubnet(value: &Value, args: &Args) -> Result {
    let net = required(value)?;
    let Some(length) = args.integer(0, "query")? else { return Ok(text(net.trunc())) };
    let resized = |address| u8::try_from(length).ok().and_then(|length| IpNet::new(address, length).ok());
    let subnet = resized(net.addr()).ok_or_else(|| invalid("`ipsubnet` needs a valid prefix length"))?;
    if net.prefix_len() == net.max_prefix_len() {
        return Ok(text(subnet.trunc()));
    }
    let count =
        subnet.prefix_len().checked_sub(net.prefix_len()).and_then(|bits| 1_u128.checked_shl(bits.into()));
    let count =
        count.ok_or_else(|| invalid("`ipsubnet` needs a prefix at least as long as the network's"))?;
    let Some(index) = args.integer(1, "index")? else { return Ok(text(count)) };
    let index = if index < 0 { count.checked_add_signed(index.into()) } else { u128::try_from(index).ok() };
    let shift = u32::from(net.max_prefix_len() - subnet.prefix_len());
    let offset = index.filter(|&index| index < count).map(|index| index.checked_shl(shift).unwrap_or(0));
    Ok(or_false(
        offset.and_then(|offset| resized(like(net.addr(), number(net.network()) + offset)?)).map(text),
    ))
}
