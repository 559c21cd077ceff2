//! Listing, locking, bundling and filling a directory.

use std::collections::BTreeMap;
use std::fs;

use keelson_artifacts::sha256;
use serde_json::{Value, json};

use super::{KUBELET, Site, assert_says};

#[test]
fn each_host_is_listed_for_only_what_its_roles_need() {
    let mut site = Site::new();
    site.spec["hosts"][2]["arch"] = json!("arm64");
    site.spec["artifacts"]["downloads"] =
        json!([{"name": "mine", "url": "https://example.com/{arch}/mine", "roles": ["etcd"]}]);
    let listed: Value = serde_json::from_str(&site.run(&["list", "-o", "json"]).ok()).unwrap();
    let names_for = |host: &str, arch: &str| {
        let files = listed["files"].as_array().unwrap().iter();
        let own = files
            .filter(|file| file["hosts"].as_array().unwrap().contains(&json!(host)) && file["arch"] == arch);
        own.map(|file| file["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names_for("e1", "amd64"), "etcd mine");
    assert_eq!(names_for("w1", "arm64"), "cni-plugins containerd crictl kube-proxy kubelet runc");
    assert_says(
        &names_for("cp1", "amd64"),
        &["kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubectl"],
    );
    assert!(site.server.requests().is_empty() && !site.path("cache").exists());
}

#[test]
fn a_second_fetch_asks_for_nothing() {
    let site = Site::stocked();
    assert_says(&site.run(&["fetch"]).stderr, &["verified 11 files and 2 images"]);
    site.server.requests();
    site.run(&["fetch"]).ok();
    assert!(site.server.requests().is_empty());
}

#[test]
fn the_lock_file_outranks_what_a_mirror_publishes() {
    let site = Site::stocked();
    site.run(&["lock"]).ok();
    site.empty_cache();
    site.server.serve(KUBELET, "replaced");
    site.server.serve(&format!("{KUBELET}.sha256"), sha256(b"replaced"));
    let lock = site.path(".keelson.lock");
    let text = fs::read_to_string(&lock).unwrap();
    fs::write(&lock, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_says(&site.failure(&["fetch"]), &[KUBELET, "wrong checksum"]);
    fs::write(&lock, text.replace("format = 1", "format = 2")).unwrap();
    assert_says(&site.failure(&["list"]), &[".keelson.lock", "format 2"]);
}

#[test]
fn a_bundle_needs_no_server_and_its_damage_is_found() {
    let mut site = Site::stocked();
    let from_bundle = &["fetch", "--bundle", "all.bundle"];
    site.run(&["bundle", "--out", "all.bundle"]).ok();
    site.server.requests();
    site.empty_cache();
    site.run(from_bundle).ok();

    let whole = fs::read(site.path("all.bundle")).unwrap();
    let name = format!("blobs/{}", sha256(b"kubelet"));
    let header = whole.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    for damaged in [
        flipped(header + 512 + 11),
        flipped(header),
        whole[..header].to_vec(),
        whole[..header + 515].to_vec(),
        Vec::new(),
    ] {
        let _ = fs::remove_dir_all(site.path("cache"));
        fs::write(site.path("all.bundle"), damaged).unwrap();
        assert_says(&site.failure(from_bundle), &["all.bundle", "damaged"]);
        assert!(!site.blob(b"kubelet").exists());
    }

    fs::write(site.path("all.bundle"), whole).unwrap();
    site.spec["etcd"]["version"] = json!("3.5.33");
    site.spec["artifacts"]["images"] = json!(["busybox"]);
    assert_says(
        &site.failure(from_bundle),
        &["all.bundle lacks github.com/etcd-io", "busybox:latest: the bundle"],
    );
    assert!(site.server.requests().is_empty());
}

#[test]
fn a_pushed_dir_stands_in_for_the_servers() {
    let mut site = Site::stocked();
    site.run(&["push", "--folder", "out"]).ok();
    site.run(&["lock"]).ok();
    let kubelet = site.path("out").join(&KUBELET[1..]);
    assert_says(&fs::read_to_string(kubelet.with_extension("sha256")).unwrap(), &[&sha256(b"kubelet")]);
    site.server.requests();
    site.empty_cache();
    site.spec["artifacts"]["folder"] = json!("out");
    site.run(&["fetch"]).ok();
    assert!(site.server.requests().is_empty());
    fs::write(&kubelet, "altered").unwrap();
    assert_says(&site.failure(&["fetch"]), &[KUBELET, "wrong checksum"]);
}

#[test]
fn a_dirs_images_are_copied_to_the_cache_again_only_after_damage() {
    let mut site = Site::stocked();
    site.run(&["push", "--folder", "out"]).ok();
    site.empty_cache();
    site.spec["artifacts"]["folder"] = json!("out");
    let fetch = || -> BTreeMap<_, _> {
        site.run(&["fetch"]).ok();
        let blobs = fs::read_dir(site.path("cache/v1/blobs")).unwrap().flatten();
        blobs.map(|blob| (blob.path(), blob.metadata().unwrap().modified().unwrap())).collect()
    };
    let first = fetch();
    assert!(!first.is_empty());
    assert_eq!(fetch(), first);
    first.keys().for_each(|path| fs::write(path, "damaged").unwrap());
    fetch();
    for path in first.keys() {
        assert_eq!(&site.blob(&fs::read(path).unwrap()), path);
    }
}

#[test]
fn refresh_adds_new_patches_and_changes_no_checksum() {
    let site = Site::stocked();
    let known = format!("{}  {}\n", sha256(b"known"), KUBELET[1..].replace(".99", ".97"));
    fs::write(site.path("sums"), &known).unwrap();
    let added =
        site.run(&["refresh", "sums", "kubelet=1.34.98", "runc=1.3.99", "--mirror", &site.server.url]).ok();
    assert_eq!(added.lines().count(), 2);
    let runc = "github.com/opencontainers/runc/releases/download/v1.3.99/runc.amd64";
    let expected = format!("{known}{}  {}\n{}  {runc}\n", sha256(b"kubelet"), &KUBELET[1..], sha256(b"runc"));
    assert_eq!(fs::read_to_string(site.path("sums")).unwrap(), expected);
}

#[test]
fn overrides_reach_the_files_that_kubespray_has_no_variable_for() {
    let mut site = Site::new();
    site.spec["network"] = json!({"plugin": "flannel", "flannel": {"version": "0.27.4"}});
    site.spec["artifacts"] = json!({
        "sites": {"github.com": "https://proxy.example/gh/"},
        "files": {"kubelet": {"url": "https://files.example/{version}/kubelet"}},
    });
    let manifest = "https://proxy.example/gh/flannel-io/flannel/raw/v0.27.4/Documentation/kube-flannel.yml";
    assert_says(&site.run(&["list"]).ok(), &[manifest, "https://files.example/1.34.99/kube-apiserver"]);
}

#[test]
fn a_dirs_list_is_read_as_saved_or_refused_by_line() {
    let mut site = Site::new();
    site.spec["artifacts"]["folder"] = json!(".");
    let (sum, other) = (sha256(b"kubelet"), sha256(b"other"));
    fs::write(site.path("SHA256SUMS"), format!("\u{feff}{} *.{KUBELET}\r\n\r\n", sum.to_uppercase()))
        .unwrap();
    assert_says(&site.run(&["list"]).ok(), &[&sum[..12]]);
    fs::write(site.path("SHA256SUMS"), format!("{other}  a\r{sum}  .{KUBELET}\r")).unwrap();
    assert_says(&site.failure(&["list"]), &["SHA256SUMS:1: expected"]);
}

#[test]
fn a_released_lock_file_and_bundle_open() {
    let site = Site::new();
    fs::copy(crate::released::fixture("keelson.lock"), site.path(".keelson.lock")).unwrap();
    assert_says(&site.run(&["list", "-o", "json"]).ok(), &[&sha256(b"kubelet")]);
    let bundle = crate::released::fixture("artifacts.bundle");
    let fetched = site.run(&["fetch", "--bundle", bundle.to_str().unwrap()]);
    assert_says(&fetched.stderr, &["verified 11 files and 2 images"]);
    assert!(site.blob(b"kubelet").exists() && site.server.requests().is_empty());
}

#[test]
fn locks_and_bundles_carry_the_minor_versions_between() {
    let mut site = Site::stocked();
    let names =
        ["kubelet", "kubectl", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    let kubelets = |site: &Site, arguments: &[&str]| {
        let listed: Value =
            serde_json::from_str(&site.run(&[&["list", "-ojson"], arguments].concat()).ok()).unwrap();
        let files = listed["files"].as_array().unwrap().iter().filter(|file| file["name"] == "kubelet");
        files.map(|file| file["version"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kubelets(&site, &["--from", "1.33.4"]), "1.34.99");
    assert_eq!(kubelets(&site, &["--from", "1.32"]), "1.33.13 1.34.99");
    assert_says(&site.run(&["list", "--from", "1.20"]).refused(), &["from 1.32 on"]);

    // A lock file that has a release of that version decides which is taken.
    for name in names {
        let path = KUBELET.replace("kubelet", name).replace("1.34.99", "1.33.40");
        site.server.serve(&format!("{path}.sha256"), sha256(path.as_bytes()));
        site.server.serve(&path, path.as_str());
    }
    super::images::publish(&site.server, "pause", "3.10", "first");
    super::images::publish(&site.server, "coredns/coredns", "v1.12.0", "first");
    site.spec["artifacts"]["tools"] = json!([]);
    site.run(&["lock", "--set", "kubernetes.version=1.33.40"]).ok();
    site.run(&["bundle", "--from", "1.32", "--out", "both.bundle"]).ok();
    fs::remove_file(site.path(".keelson.lock")).unwrap();
    site.run(&["bundle", "--out", "one.bundle"]).ok();

    site.empty_cache();
    site.server.requests();
    assert_eq!(kubelets(&site, &["--from", "1.32", "--bundle", "both.bundle"]), "1.33.40 1.34.99");
    site.run(&["fetch", "--from", "1.32", "--bundle", "both.bundle"]).ok();
    assert!(site.server.requests().is_empty());
    let lacking = site.run(&["fetch", "--from", "1.32", "--bundle", "one.bundle"]).refused();
    assert_says(&lacking, &["goes through Kubernetes 1.33", "--from 1.32"]);

    site.run(&["lock", "--from", "1.32"]).ok();
    assert_says(&fs::read_to_string(site.path(".keelson.lock")).unwrap(), &["v1.33.13/", "pause:3.10\""]);
}
