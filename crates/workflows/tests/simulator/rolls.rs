//! `roll` and `reboot`.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use keelson_pki::DAY;
use keelson_plan::{Action, EtcdGoal, Goal, KUBELET, Roll};
use keelson_spec::Reboot;
use keelson_workflows::Session;
use keelson_workflows::apply::apply;
use keelson_workflows::status::status;

use crate::addons::follows;
use crate::fleet::Simulator;
use crate::guards::{HOSTS, running, wanting};
use crate::hooks::{HOOKS, MANY, cordoned, is_hook, log, set_maintenance};
use crate::world::{World, name, spec};

fn job(
    command: Option<&str>,
    reboot: Reboot,
    resume: Option<bool>,
) -> impl AsyncFn(&mut Session) -> Result<bool> {
    let roll = Roll { command: command.map(Into::into), limit: Duration::from_secs(60), reboot, resume };
    async move |session| session.run_goal(Goal::Roll(roll.clone())).await
}

fn patch() -> impl AsyncFn(&mut Session) -> Result<bool> {
    job(Some("patch"), Reboot::Always, None)
}

/// Every state must keep the quorum, an API server and the budget, and no host goes down undrained.
fn watched(world: World, seed: u64, budget: usize) -> Rc<Simulator> {
    let simulator = Simulator::new(world, seed);
    simulator.watch(move |world| {
        assert!(world.has_quorum() && world.api_answers());
        let mut out = cordoned(world);
        for host in world.spec.hosts.iter().filter(|host| world.down.contains(&host.name)) {
            assert!(!host.is_node() || out.contains(&host.name.to_string()), "{} is not drained", host.name);
            if !host.is_node() {
                out.push(host.name.to_string());
            }
        }
        let are_workers = out.iter().all(|host| host.starts_with('w'));
        assert!(out.len() <= if are_workers { budget } else { 1 }, "{out:?} are out");
    });
    simulator
}

fn fail_command_on(simulator: &Simulator, failing: &'static str) {
    simulator.fail_when(move |_, host, action| is_hook(action, "run") && host == Some(&name(failing)));
}

#[test]
fn each_host_has_one_turn_and_the_leader_goes_after_the_other_members() {
    let mut world = wanting(&HOSTS, &[HOOKS]);
    world.etcd.elected = Some(name("ce2"));
    let simulator = watched(world, 1, 1);
    simulator.succeeds(patch());
    insta::assert_snapshot!(simulator.transcript.take().split_once("note:").unwrap().0);
    let turn =
        |host| ["set roll", "ready roll", "patch", "reboot", "unset roll"].map(|it| format!("{host}: {it}"));
    assert_eq!(log(&simulator), ["ce1", "ce3", "ce2", "w4", "w5"].map(turn).concat().join(", "));
    simulator.world.borrow().assert_settled();

    simulator.succeeds(patch());
    assert_eq!(simulator.world.borrow().turns.hosts_that("patch").len(), 5, "a finished job starts afresh");
}

#[test]
fn killed_runs_resume_and_repeat_no_command_and_no_reboot() {
    let layouts = [&MANY[..], &["e1", "e2", "e3", "c4", "c5", "w6", "w7"], &["cew1", "cew2", "cew3"]];
    for (seed, hosts) in (0..6).zip(layouts.into_iter().cycle()) {
        let settings = format!("rollout={{workerPercent: 50, canaries: {}}}", seed % 2);
        let simulator = watched(World::installed(spec(hosts, &[HOOKS, &settings])), seed, 3);
        simulator.kill.set(if seed < 3 { 1.0 } else { 0.2 });
        let (result, runs) = simulator.persist(patch());
        assert!(result.is_ok() && runs > 2, "{result:?} after {runs}\n{}", simulator.transcript.borrow());
        let world = simulator.world.borrow();
        for what in ["patch", "reboot"] {
            let (mut done, mut all) = (world.turns.hosts_that(what), hosts.to_vec());
            done.sort();
            all.sort();
            assert_eq!(done, all, "{what} with seed {seed}");
        }
        world.assert_settled();
    }
}

#[test]
fn a_failed_command_keeps_its_host_out_and_that_host_goes_first_next_time() {
    let simulator = watched(wanting(&HOSTS, &[HOOKS]), 1, 1);
    fail_command_on(&simulator, "w4");
    simulator.fails_with(patch(), "not done");
    simulator.said("w4: run the command: it was made to fail\n  The host stays cordoned");
    assert!(log(&simulator).ends_with("w4: set roll, w4: ready roll"));
    assert!(!simulator.succeeds(status).healthy);

    simulator.fail_when(|_, _, _| false);
    simulator.succeeds(job(Some("corrected"), Reboot::Never, None));
    assert_eq!(simulator.world.borrow().turns.hosts_that("corrected")[0], "w4");
    simulator.succeeds(patch());
    assert_eq!(simulator.world.borrow().turns.hosts_that("patch"), ["w4", "w5"]);
}

#[test]
fn apply_brings_back_a_host_whose_command_failed() {
    let simulator = watched(wanting(&HOSTS, &[HOOKS]), 1, 1);
    fail_command_on(&simulator, "w4");
    simulator.fails_with(patch(), "not done");
    log(&simulator);
    simulator.succeeds(apply);
    assert_eq!(log(&simulator), "w4: unset apply");
    simulator.world.borrow().assert_settled();
}

#[test]
fn nothing_is_disrupted_while_a_killed_runs_command_goes_on() {
    let mut away = running();
    set_maintenance(&mut away, "ce2", true);
    let cases = [
        (wanting(&HOSTS, &["kubelet.maxPods=50"]), Goal::Converge),
        (away, Goal::Converge),
        (running(), Goal::Remove(vec![name("ce2")])),
        (running(), Goal::Etcd(EtcdGoal::Defragment)),
    ];
    for (mut world, goal) in cases {
        world.facts("ce1").runs_command = true;
        let (plan, _) = world.plan(&goal).unwrap();
        let wait = plan.steps.iter().position(|step| matches!(step.action, Action::AwaitCommand)).unwrap();
        let mut disruptions = 0;
        for (id, step) in plan.steps.iter().enumerate() {
            if step.disrupts || matches!(step.action, Action::Drain { .. } | Action::Baseline(_)) {
                assert!(follows(&plan, id, wait), "{goal:?}: {}", step.title);
                disruptions += 1;
            }
        }
        assert!(disruptions > 0, "{goal:?}");
    }

    let mut world = running();
    world.facts("w4").runs_command = true;
    for goal in [Goal::Converge, Goal::Remove(vec![name("w4")])] {
        let (plan, _) = world.plan(&goal).unwrap();
        assert!(!plan.steps.iter().any(|step| matches!(step.action, Action::AwaitCommand)), "{goal:?}");
    }
    let simulator = Simulator::new(world, 1);
    simulator.watch(|world| assert!(!world.facts_of("w4").runs_command || cordoned(world).is_empty()));
    simulator.succeeds(patch());
    simulator.said("w4 still runs an earlier rollout's command");
}

#[test]
fn a_failure_after_the_last_command_does_not_start_it_all_again() {
    let last_hook = |host: Option<&_>, action: &Action| is_hook(action, "unset") && host == Some(&name("w5"));
    for is_check in [false, true] {
        let simulator = watched(wanting(&HOSTS, &[HOOKS]), 1, 1);
        simulator.fail_when(move |_, host, action| match is_check {
            true => matches!(action, Action::Check),
            false => last_hook(host, action),
        });
        simulator.fails_with(patch(), "not done");
        log(&simulator);
        simulator.fail_when(|_, _, _| false);
        simulator.succeeds(patch());
        assert_eq!(log(&simulator), if is_check { "" } else { "w5: unset roll" });
    }
}

#[test]
fn no_host_follows_one_that_stays_off() {
    for (off, rebooted) in [("ce3", 2), ("w4", 4)] {
        let mut world = running();
        world.turns.stay_off.insert(name(off));
        let simulator = watched(world, 1, 1);
        simulator.fails_with(patch(), "not done");
        simulator.refuses(patch(), &format!("cannot reach {off}, so no other host goes down"));
        assert_eq!(simulator.world.borrow().turns.hosts_that("reboot").len(), rebooted);
        simulator.world.borrow_mut().down.clear();
        simulator.succeeds(patch());
        assert_eq!(simulator.world.borrow().turns.hosts_that("reboot").len(), 5);
    }
}

#[test]
fn an_old_unfinished_rollout_is_neither_resumed_nor_restarted_unasked() {
    for (resume, patched) in [(true, 2), (false, 5)] {
        let simulator = watched(running(), 1, 1);
        fail_command_on(&simulator, "w4");
        simulator.fails_with(patch(), "not done");
        simulator.fail_when(|_, _, _| false);
        log(&simulator);
        simulator.world.borrow_mut().now += 30 * DAY;
        simulator.refuses(patch(), "--restart takes every host again");
        simulator.succeeds(job(Some("patch"), Reboot::Always, Some(resume)));
        assert_eq!(simulator.world.borrow().turns.hosts_that("patch").len(), patched);
    }
}

#[test]
fn only_hosts_that_need_a_reboot_are_drained_for_one() {
    let mut world = wanting(&HOSTS, &[HOOKS]);
    world.turns.needs_reboot.insert(name("w5"));
    let simulator = watched(world, 1, 1);
    assert!(simulator.succeeds(job(None, Reboot::IfRequired, None)));
    assert_eq!(log(&simulator), "w5: set reboot, w5: ready reboot, w5: reboot, w5: unset reboot");
    assert!(!simulator.succeeds(job(None, Reboot::IfRequired, None)));
}

#[test]
fn canaries_go_before_the_control_planes() {
    let simulator = watched(wanting(&HOSTS, &["rollout={canaries: 1, confirm: after-canaries}"]), 1, 1);
    simulator.yeses.set(1);
    simulator.fails_with(patch(), "the next batch was not confirmed");
    assert_eq!(log(&simulator), "w4: patch, w4: reboot");
}

#[test]
fn a_roll_changes_none_of_keelsons_files_and_refuses_what_is_half_applied() {
    let simulator = watched(wanting(&HOSTS, &["kubelet.maxPods=77"]), 1, 1);
    let files = simulator.world.borrow().facts_of("w4").files.clone();
    simulator.succeeds(patch());
    assert!(simulator.world.borrow().facts_of("w4").files == files);
    simulator.world.borrow_mut().facts("w4").pending.insert(KUBELET.into());
    simulator.refuses(patch(), "run `keelson apply` first");
}

#[test]
fn maintenance_keeps_a_host_out_of_a_roll_and_its_vote_out_of_the_budget() {
    let mut world = running();
    set_maintenance(&mut world, "ce2", true);
    let simulator = Simulator::new(world, 1);
    simulator.refuses(patch(), "would cost etcd its quorum, since ce2 is in maintenance");
    simulator.world.borrow_mut().limit = Some(["ce2", "w4"].map(name).into());
    simulator.succeeds(patch());
    assert_eq!(log(&simulator), "w4: patch, w4: reboot");
}
