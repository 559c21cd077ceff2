//! Reading what `observe.sh` reports.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_plan::{Binary, Facts, Interface, Script, StoredFile, Survey, UnitState};
use keelson_spec::Secret;

use super::in_force;

const CAP_SYS_RESOURCE: u64 = 1 << 24;
const CONTENTS: &[u8] = b"\n[contents]\n";

pub fn question(survey: Survey) -> Script {
    let Survey {
        commands,
        packages,
        modules,
        sysctls,
        paths,
        files,
        units,
        disks,
        containerd_state,
        user,
        listings,
    } = survey;
    let lists = [commands, packages, modules, sysctls, paths, files, units, disks].map(|list| list.join(" "));
    Script {
        name: "observe",
        text: concat!(include_str!("../scripts/in-force.sh"), include_str!("../scripts/observe.sh")),
        arguments: lists.into_iter().chain([containerd_state, user, listings.join(" ")]).collect(),
    }
}

pub fn parse(encoded: &str) -> Result<Facts> {
    let bytes = BASE64_STANDARD.decode(encoded.trim()).context("its report is garbled")?;
    let end = bytes
        .windows(CONTENTS.len())
        .position(|window| window == CONTENTS)
        .context("its report is cut short")?;
    let (report, mut contents) = (String::from_utf8_lossy(&bytes[..end]), &bytes[end + CONTENTS.len()..]);
    let mut facts = Facts::default();
    let (mut section, mut unit, mut mtus) = ("", (String::new(), UnitState::default()), HashMap::new());
    for line in report.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        match (section, words.as_slice()) {
            _ if line.starts_with('[') && line.ends_with(']') => section = line.trim_matches(['[', ']']),
            ("", words) => add_fact(&mut facts, words),
            _ if section.starts_with("in-force") => {
                let key = section.trim_start_matches("in-force");
                in_force::add(&mut facts.in_force, format!("{key} {line}").trim_start());
            }
            ("addresses", [_, name, _, address, ..]) => {
                facts.interfaces.extend(subnet(address).map(|address| Interface {
                    name: (*name).into(),
                    address,
                    mtu: 0,
                }));
            }
            ("mtus", [line]) => mtus.extend(line.trim_start_matches("/sys/class/net/").split_once("/mtu:")),
            ("routes", [range, "via", gateway, ..]) => {
                facts.routes.insert(((*range).into(), (*gateway).into()));
            }
            ("segments", [range, "dev", ..]) => facts.segments.extend(subnet(range)),
            ("listening", ["LISTEN", _, _, local, ..]) => {
                facts.listening.extend(local.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok()));
            }
            ("units", []) => unit = Default::default(),
            ("units", _) => {
                match line.split_once('=') {
                    Some(("Id", name)) => unit.0 = name.into(),
                    Some(("ActiveState", state)) => {
                        (unit.1.active, unit.1.has_failed) =
                            (matches!(state, "active" | "reloading"), state == "failed")
                    }
                    Some(("NRestarts", count)) => unit.1.restarts = count.parse().unwrap_or(0),
                    Some(("ExecMainStartTimestamp", start)) => {
                        unit.1.uptime =
                            seconds(start).map_or(0, |start| crate::now() + facts.clock_skew - start)
                    }
                    Some(("ExecStart", command)) => {
                        let path = command.trim_start_matches("{ path=");
                        facts.versions.extend(Binary::installed_at(path));
                    }
                    // A unit that only a timer starts has nothing to enable.
                    Some(("UnitFileState", state)) => unit.1.enabled = matches!(state, "enabled" | "static"),
                    _ => {}
                }
                facts.units.insert(unit.0.clone(), unit.1);
            }
            ("staged", [size, path]) => drop(facts.staged.insert((*path).into(), size.parse()?)),
            ("images", [name]) => drop(facts.images.insert((*name).into())),
            ("files", [size, mode, path]) => {
                let (text, rest) =
                    contents.split_at_checked(size.parse()?).context("a file changed while it was read")?;
                let text = Secret::new(String::from_utf8_lossy(text));
                facts.files.insert((*path).into(), StoredFile { mode: u32::from_str_radix(mode, 8)?, text });
                contents = rest;
            }
            _ => {}
        }
    }
    ensure!(contents.is_empty(), "a file changed while it was read");
    let uplink = facts.uplink().map(str::to_owned);
    for interface in &mut facts.interfaces {
        // Traffic to an address on the loopback interface takes a real link, and has that link's MTU.
        if let Some(uplink) = uplink.as_ref().filter(|_| interface.name == "lo") {
            interface.name.clone_from(uplink);
        }
        interface.mtu =
            mtus.get(interface.name.as_str()).and_then(|mtu| mtu.parse::<u16>().ok()).map_or(1500, u32::from);
    }
    Ok(facts)
}

/// Reads a time of systemd's, such as `Sat 2027-01-02 09:53:40 UTC`.
fn seconds(text: &str) -> Option<i64> {
    let [_, date, time, "UTC"] = text.split(' ').collect::<Vec<_>>()[..] else { return None };
    Some(format!("{date}T{time}Z").parse::<k8s_openapi::jiff::Timestamp>().ok()?.as_second())
}

/// `ip` leaves out the prefix of a single address.
fn subnet(text: &str) -> Option<ipnet::IpNet> {
    text.parse().or(text.parse::<std::net::IpAddr>().map(Into::into)).ok()
}

fn add_fact(facts: &mut Facts, words: &[&str]) {
    let number = |text: &str| text.parse::<u64>().unwrap_or(0);
    match *words {
        ["machine-id", id] => facts.machine_id = id.into(),
        ["uname", hostname, machine] => (facts.hostname, facts.machine) = (hostname.into(), machine.into()),
        ["time", time] => facts.clock_skew = number(time) as i64 - crate::now(),
        ["size", cpus, memory] => (facts.cpus, facts.memory_kib) = (number(cpus), number(memory)),
        ["cgroup-v2"] => facts.has_cgroup_v2 = true,
        ["swap"] => facts.has_swap = true,
        ["runs-command"] => facts.runs_command = true,
        ["capabilities", bits] => {
            facts.is_confined = u64::from_str_radix(bits, 16).is_ok_and(|bits| bits & CAP_SYS_RESOURCE == 0)
        }
        ["command", name] => facts.commands.extend([name.into()]),
        ["package", name] => facts.packages.extend([name.into()]),
        ["module", name] => facts.modules.extend([name.into()]),
        ["sysctl", name, ref value @ ..] => facts.sysctls.extend([(name.into(), value.join(" "))]),
        ["path", path] => facts.paths.extend([path.into()]),
        ["mark", mark] => {
            facts.pending.extend(mark.strip_prefix("pending/").map(Into::into));
            facts.started.extend(mark.strip_prefix("started/").map(Into::into));
        }
        ["disk", path, blocks, size] => {
            facts.free_bytes.extend([(path.into(), number(blocks).saturating_mul(number(size)))])
        }
        ["entry", dir, ref name @ ..] => facts.entries.entry(dir.into()).or_default().push(name.join(" ")),
        ["managed", path] => facts.managed.extend([path.into()]),
        ["link", path, target] => {
            // containerd finds runc through a link, and no unit names it.
            facts.versions.extend(Binary::installed_at(target).filter(|(binary, _)| *binary == Binary::Runc));
            facts.links.insert(path.into(), target.into());
        }
        _ => {}
    }
}
