//! Pulling from registries: indexes, logins, tokens and mirrors.

use std::fs;

use keelson_artifacts::sha256;
use serde_json::{Value, json};

use super::server::{Answer, Server};
use super::{PAUSE, Site, assert_says};

const FETCH: &[&str] = &["fetch", PAUSE];
/// `me:secret`
const LOGIN: &str = "Basic bWU6c2VjcmV0";

fn layer(path: &str, arch: &str, build: &str) -> Vec<u8> {
    format!("{build} layer of {path} for {arch}").into_bytes()
}

/// Serves an image for amd64 and arm64, and gives the digest of its index.
pub fn publish(server: &Server, path: &str, tag: &str, build: &str) -> String {
    let put = |kind: &str, media: &str, content: Vec<u8>| {
        let digest = format!("sha256:{}", sha256(&content));
        let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{media}"), "digest": digest, "size": content.len()});
        server.serve(&format!("/v2/{path}/{kind}/{digest}"), content);
        descriptor
    };
    let manifests = ["arm64", "amd64"].map(|arch| {
        let platform = json!({"architecture": arch, "os": "linux"});
        let config = put("blobs", "config.v1+json", platform.to_string().into());
        let layers = [put("blobs", "layer.v1.tar", layer(path, arch, build))];
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
        let mut entry: Value = put("manifests", "manifest.v1+json", manifest.to_string().into());
        entry["platform"] = platform;
        entry
    });
    let index = json!({"schemaVersion": 2, "manifests": manifests}).to_string();
    server.serve(&format!("/v2/{path}/manifests/{tag}"), index.clone());
    put("manifests", "index.v1+json", index.into())["digest"].as_str().unwrap().to_owned()
}

fn holds(site: &Site, arch: &str, build: &str) -> bool {
    site.blob(&layer("pause", arch, build)).exists()
}

#[test]
fn only_the_hosts_architectures_are_pulled() {
    let site = Site::stocked();
    site.run(&["fetch", PAUSE, "--arch", "arm64"]).ok();
    assert!(holds(&site, "arm64", "first") && !holds(&site, "amd64", "first"));
}

#[test]
fn an_expired_token_is_replaced() {
    let mut site = Site::stocked();
    let registry =
        json!({"name": "registry.k8s.io", "server": site.server.url, "username": "me", "password": "secret"});
    site.spec["artifacts"]["registries"] = json!([registry]);
    let challenge =
        format!("WWW-Authenticate: Bearer realm=\"{}/token\",service=\"test\"\r\n", site.server.url);
    let (mut issued, mut valid) = (0, None);
    // Each token works once.
    site.server.gate(move |request| match request.header("authorization") {
        Some(LOGIN) if request.path == "/token?service=test&scope=repository%3Apause%3Apull" => {
            issued += 1;
            valid = Some(format!("Bearer t{issued}"));
            Some(Answer::Body(json!({"token": format!("t{issued}")}).to_string().into()))
        }
        Some(token) if valid.take_if(|valid| valid == token).is_some() => None,
        _ => Some(Answer::Empty(401, challenge.clone())),
    });
    site.run(FETCH).ok();
    assert!(holds(&site, "amd64", "first"));
}

#[test]
fn dockers_config_gives_a_basic_login() {
    let site = Site::stocked();
    let challenge = Answer::Empty(401, "WWW-Authenticate: Basic realm=\"test\"\r\n".into());
    site.server
        .gate(move |request| (request.header("authorization") != Some(LOGIN)).then(|| challenge.clone()));
    assert_says(&site.failure(FETCH), &[PAUSE, &site.server.url, "401 Unauthorized"]);
    fs::create_dir(site.path("docker")).unwrap();
    let config = json!({"auths": {format!("https://{}/v1/", site.server.host): {"auth": &LOGIN[6..]}}});
    fs::write(site.path("docker/config.json"), format!("\u{feff}{config}\r\n")).unwrap();
    site.run(FETCH).ok();
}

#[test]
fn a_mirror_is_asked_first_and_an_altered_layer_is_not_taken_from_it() {
    let (mut site, mirror) = (Site::stocked(), Server::start());
    publish(&mirror, "pause", "3.10.1", "first");
    let path = format!("/v2/pause/blobs/sha256:{}", sha256(&layer("pause", "amd64", "first")));
    mirror.serve(&path, "altered");
    site.spec["artifacts"]["registries"][0]["mirrors"] = json!([{"url": mirror.url}]);
    site.run(FETCH).ok();
    assert_eq!(mirror.requests()[0].path, "/v2/pause/manifests/3.10.1?ns=registry.k8s.io");
    assert_eq!(Vec::from_iter(site.server.requests().into_iter().map(|request| request.path)), [path]);
    assert!(holds(&site, "amd64", "first") && !site.blob(b"altered").exists());
}

#[test]
fn a_moved_tag_is_followed_only_when_asked_and_never_past_the_lock() {
    let mut site = Site::stocked();
    site.run(FETCH).ok();
    publish(&site.server, "pause", "3.10.1", "second");
    site.run(FETCH).ok();
    assert!(!holds(&site, "amd64", "second"));
    site.spec["artifacts"]["alwaysPull"] = json!(true);
    site.run(FETCH).ok();
    assert!(holds(&site, "amd64", "second"));

    site.run(&["lock"]).ok();
    let third = publish(&site.server, "pause", "3.10.1", "third");
    site.empty_cache();
    site.run(&["lock"]).ok();
    site.run(FETCH).ok();
    assert!(holds(&site, "amd64", "second") && !holds(&site, "amd64", "third"));
    site.run(&["lock", "--update"]).ok();
    assert_says(&fs::read_to_string(site.path(".keelson.lock")).unwrap(), &[&third]);
}

#[test]
fn overrides_move_retag_and_pin_images() {
    let mut site = Site::new();
    let digest = publish(&site.server, "k8s/pause", "9", "first");
    site.spec["artifacts"]["imageRepos"] =
        json!({"registry.k8s.io": "inside.example/k8s", "registry.k8s.io/core": "wrong.example"});
    site.spec["artifacts"]["imageOverrides"] = json!({"pause": {"tag": 9, "digest": digest}});
    let pause = format!("inside.example/k8s/pause:9@{digest}");
    assert_says(&site.run(&["list"]).ok(), &[&pause, "inside.example/k8s/coredns/coredns:v1.12.1"]);
    site.server.serve(&format!("/v2/k8s/pause/manifests/{digest}"), "{}");
    assert_says(&site.failure(&["fetch", &pause]), &[&pause, "wrong checksum"]);
}
