//! When add-ons' objects are applied.

use keelson_plan::delivery::Delivery;
use keelson_plan::{Action, Goal, Plan, StepId};

use crate::guards::{HOSTS, wanting};

const AGENT: &str = "addons.agent.objects=[{apiVersion: batch/v1, kind: Job, metadata: {name: agent}, \
    spec: {template: {spec: {containers: [{name: main, image: 'example.com/agent:1'}]}}}}]";

pub fn follows(plan: &Plan, later: StepId, earlier: StepId) -> bool {
    let mut needed = std::collections::BTreeSet::from([later]);
    for step in (earlier..=later).rev() {
        if needed.contains(&step) {
            needed.extend(&plan.steps[step].needs);
        }
    }
    needed.contains(&earlier)
}

#[test]
fn running_nodes_get_an_image_before_the_object_that_names_it() {
    // With the second, each node gets its images only in its turn of a rollout.
    for settings in [&[AGENT][..], &[AGENT, "kubernetes.version=1.34.4"]] {
        let mut world = wanting(&HOSTS, settings);
        let (plan, _) = world.plan(&Goal::Converge).unwrap();
        let apply = plan.steps.iter().position(|step| step.title == "apply addon-agent").unwrap();
        let is_load =
            |step: &StepId| matches!(plan.steps[*step].action, Action::Deliver(Delivery::Images { .. }));
        let loads: Vec<_> = (0..plan.steps.len()).filter(is_load).collect();
        assert_eq!(loads.len(), HOSTS.len());
        assert!(loads.iter().all(|load| follows(&plan, apply, *load)), "{settings:?}");
        world.run_in_order();
        world.assert_settled();
    }
}

#[test]
fn a_kind_that_nothing_defines_is_waited_for_and_then_refused() {
    let thing = "addons.own.objects=[{apiVersion: example.com/v1, kind: Thing, metadata: {name: one}}]";
    let mut world = wanting(&HOSTS, &[AGENT, thing]);
    let (plan, _) = world.plan(&Goal::Converge).unwrap();
    assert!(plan.follow_up.unwrap().contains("addon-own"));
    assert!(plan.steps.iter().any(|step| step.title == "wait for the API to serve example.com/v1/Thing"));
    world.want(crate::world::spec(&HOSTS, &[thing]));
    assert!(world.plan(&Goal::Converge).unwrap_err().contains("serves no such kind"));
}
