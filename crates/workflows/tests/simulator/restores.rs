//! Restores: all is checked first, one question is asked, and it ends with a cluster that is settled.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;
use keelson_execute::backup::{Contents, Sealed};
use keelson_pki::{Ca, Keyring, Rotation};
use keelson_plan::{Action, Binary, ETCD, Goal, Snapshot};
use keelson_workflows::Session;
use keelson_workflows::apply::apply;
use keelson_workflows::restore::restore;
use keelson_workflows::rotate::rotate;

use crate::fleet::Simulator;
use crate::guards::{HOSTS, running, wanting};
use crate::world::{World, spec};

fn keyring_of(world: &World) -> Keyring {
    world.plan(&Goal::Converge).unwrap().1
}

fn contents_of(world: &World) -> Contents {
    let snapshot = Snapshot {
        taken: Some(world.now),
        kubernetes: Some(world.spec.kubernetes.version),
        etcd: world.spec.etcd.version,
        members: world.members.clone(),
        nodes: world.api.nodes.clone(),
        ..Snapshot::default()
    };
    Contents { snapshot, cas: Some(keyring_of(world).trusted(Ca::Cluster)), sealed: Vec::new() }
}

/// Restores a bare snapshot of `world` as it is now.
pub fn restore_of(world: &World) -> impl AsyncFn(&mut Session) -> Result<()> + use<> {
    let world = world.clone();
    async move |session| restore(session, contents_of(&world), None).await
}

#[test]
fn it_undoes_an_upgrade_with_one_question() {
    let simulator = Simulator::new(wanting(&HOSTS, &["kubernetes.version=1.34.3", "etcd.version=3.6.14"]), 1);
    simulator.succeeds(apply);
    let upgraded = simulator.world.borrow().clone();
    simulator.world.borrow_mut().want(running().spec);
    simulator
        .refuses(restore_of(&upgraded), "the snapshot is of Kubernetes 1.34, which 1.33.4 cannot start from");
    simulator.refuses(restore_of(&upgraded), "the snapshot is of etcd 3.6");
    simulator.yeses.set(1);
    simulator.succeeds(restore_of(&running()));
    let world = simulator.world.borrow();
    world.assert_settled();
    let version = |host, binary| world.facts_of(host).version(binary).unwrap().to_string();
    assert_eq!(version("ce2", Binary::ApiServer) + &version("w5", Binary::Kubelet), "1.33.41.33.4");
    assert_eq!(version("ce3", Binary::Etcd), "3.5.33");
}

#[test]
fn fewer_members_take_over_only_from_ones_that_are_gone() {
    let few = ["ce3", "w4", "w5"];
    let simulator = Simulator::new(wanting(&few, &[]), 1);
    simulator.refuses(restore_of(&running()), "ce1 still runs at 10.0.0.1, so there would be two clusters");

    // A blank host knows no members, but the snapshot does.
    let (saved, simulator) =
        (keyring_of(&running()), Simulator::new(wanting(&["ce9"], &[]).without(&["ce1"]), 1));
    let from_backup =
        async |session: &mut Session| restore(session, contents_of(&running()), Some(&saved)).await;
    simulator.refuses(from_backup, "ce2 still runs");

    let simulator = Simulator::new(wanting(&few, &[]).without(&["ce1", "ce2"]), 1);
    simulator.yeses.set(1);
    simulator.succeeds(restore_of(&running()));
    let world = simulator.world.borrow();
    assert_eq!(Vec::from_iter(world.api.nodes.keys()), few);
    world.assert_settled();
}

#[test]
fn a_snapshot_needs_its_own_cluster_and_its_keys() {
    let simulator = Simulator::new(running(), 1);
    simulator.refuses(restore_of(&World::installed(spec(&HOSTS, &[]))), "the snapshot is of another cluster");
    let sealed = || vec![Sealed::of(&[b"k8s:enc:secretbox:v1:key1:", &[7; 64][..]].concat()).unwrap()];
    let locked = async |session: &mut Session| {
        restore(session, Contents { sealed: sealed(), ..contents_of(&running()) }, None).await
    };
    simulator.refuses(locked, "encrypted with a key that is gone: key1");
    simulator.succeeds(async |session| rotate(session, Rotation::TrustNewCas).await);
    simulator.succeeds(restore_of(&running()));
}

#[test]
fn each_member_lets_the_one_before_it_finish_its_check() {
    let (simulator, waits) = (Simulator::new(running(), 1), Rc::new(RefCell::new(BTreeSet::new())));
    let seen = waits.clone();
    simulator.fail_when(move |world, host, action| {
        if let (Some(host), Action::GiveHeadStart { address, probe, .. }) = (host, action) {
            assert!(!world.runs(host, ETCD), "{host} did not wait");
            seen.borrow_mut().insert(format!("{host} for {address}:{}", probe.port));
        }
        false
    });
    simulator.succeeds(restore_of(&running()));
    assert_eq!(Vec::from_iter(waits.take()), ["ce2 for 10.0.0.1:2380", "ce3 for 10.0.0.2:2380"]);
}

#[test]
fn what_a_later_pass_would_refuse_is_found_first() {
    let mut world = running();
    world.facts("w5").clock_skew = 7200;
    Simulator::new(world, 1).refuses(restore_of(&running()), "w5: its clock");
    let mistyped = wanting(&HOSTS, &["hosts.w4.address=10.0.0.42"]);
    Simulator::new(mistyped, 1).refuses(restore_of(&running()), "not 10.0.0.42");
}

#[test]
fn one_that_is_killed_anywhere_is_finished_by_running_it_again() {
    let simulator = Simulator::new(running(), 1);
    simulator.kill.set(1.0);
    let (result, runs) = simulator.persist(restore_of(&running()));
    assert!(result.is_ok() && runs > 20, "{result:?} after {runs} runs");
    simulator.world.borrow().assert_settled();
}
