//! `large HOSTS new|settled`: prints the seconds that planning takes for that many simulated hosts.

#[allow(dead_code, reason = "the planner's tests use the rest")]
#[path = "../../crates/plan/tests/planner/world.rs"]
mod world;

use std::io::Write;
use std::time::Instant;

use keelson_plan::{Goal, plan};
use world::{World, spec};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, hosts, state] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: large HOSTS new|settled".into());
    };
    let name = |number: u32| format!("{}{number}", if number <= 3 { "ce" } else { "w" });
    let names: Vec<_> = (1..=hosts.parse()?).map(name).collect();
    let spec =
        spec(&names, &["network.plugin=calico", "network.podCidrs=[172.16.0.0/12]", "network.nodePrefix=25"]);
    let world = if state == "new" { World::new(spec) } else { World::installed(spec) };
    let (took, _) = world.with_inputs(&Goal::Converge, |inputs| {
        let start = Instant::now();
        plan(inputs).map(|_| start.elapsed())
    })?;
    Ok(writeln!(std::io::stdout(), "{}", took.as_secs_f64())?)
}
