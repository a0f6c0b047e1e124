use std::path::Path;
use std::{fs, thread};

use super::mock::{Fault, REPO, sha256};
use super::{WEIGHTS, assert_fails_with, read, tiny_model};
use crate::hub::cache::Cache;
use crate::hub::name::ModelId;

#[test]
fn the_layout_is_pythons() {
    let hub = tiny_model();
    let folder = hub.pull().unwrap();
    let commit = "a".repeat(40);
    assert_eq!(folder, hub.cached("snapshots").join(&commit));
    assert_eq!(read(hub.cached("refs/main")), commit);
    assert_eq!(read(folder.join("model.safetensors")), WEIGHTS);
    if cfg!(unix) {
        let target = |name| fs::read_link(folder.join(name)).unwrap();
        assert_eq!(target("model.safetensors"), Path::new("../../blobs").join(sha256(WEIGHTS)));
        // The output of `printf {} | git hash-object --stdin`.
        assert_eq!(target("config.json"), Path::new("../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b"));
    }
}

#[test]
fn paths_are_returned_as_they_are() {
    let hub = tiny_model();
    // Tests run in the package's root, so `src` exists.
    for path in ["src", "/no/such", "./a", "../a", "~/a", "a/b/c", "a/", "a/b.gguf", "B.GGUF", r"C:\a", "a b", ""] {
        assert_eq!(hub.resolve(path).unwrap(), Path::new(path));
    }
    assert!(hub.state().requests.is_empty());
}

#[test]
fn ids_are_checked() {
    for id in ["gpt2", "Qwen/Qwen2.5-0.5B", "a/b@v1.0", "a/b@refs/pr/1", "a/b:Q4_0", "a/b:c/d.gguf@v1"] {
        assert_eq!(id.parse::<ModelId>().unwrap().to_string(), id);
    }
    for id in ["", "a/b/c", "../a", "a--b", "a/b@", "a/b@../../c", "a/b@/c", "a/b?c", "a/b:", "a/b:../c", "a/b@c:d@e"] {
        assert_fails_with(id.parse::<ModelId>(), "owner/name");
    }
}

#[test]
fn a_cached_model_resolves_without_the_network() {
    let hub = tiny_model();
    let folder = hub.resolve(REPO).unwrap();
    hub.state().requests.clear();
    assert_eq!(hub.resolve(REPO).unwrap(), folder);
    assert_eq!(hub.resolve(&format!("{REPO}@{}", "a".repeat(40))).unwrap(), folder);
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_revision_may_have_slashes() {
    let hub = tiny_model();
    hub.resolve("acme/tiny@refs/pr/1").unwrap();
    assert_eq!(hub.requests_for("/revision/refs%2Fpr%2F1").len(), 1);
    assert_eq!(read(hub.cached("refs/refs/pr/1")), "a".repeat(40));
}

#[test]
fn a_missing_or_truncated_file_is_restored() {
    let hub = tiny_model();
    let folder = hub.pull().unwrap();
    fs::remove_file(folder.join("generation_config.json")).unwrap();
    assert_eq!(read(hub.resolve(REPO).unwrap().join("generation_config.json")), "generation");
    fs::write(folder.join("model.safetensors"), "forty").unwrap();
    assert_eq!(read(hub.resolve(REPO).unwrap().join("model.safetensors")), WEIGHTS);
}

#[test]
fn a_snapshot_without_a_listing_is_checked_against_the_hub() {
    let hub = tiny_model();
    let folder = hub.pull().unwrap();
    fs::remove_dir_all(hub.cached("trees")).unwrap();
    fs::remove_file(folder.join("generation_config.json")).unwrap();
    assert_eq!(read(hub.resolve(REPO).unwrap().join("generation_config.json")), "generation");
    assert_eq!(hub.requests_for("model.safetensors").len(), 1);
}

#[test]
fn offline_mode_takes_only_a_snapshot_that_can_be_used() {
    let mut hub = tiny_model();
    let folder = hub.pull().unwrap();
    hub.state().requests.clear();
    hub.settings.offline = true;
    assert_eq!(hub.pull().unwrap(), folder);

    fs::remove_file(folder.join("generation_config.json")).unwrap();
    assert!(assert_fails_with(hub.resolve(REPO), "HF_HUB_OFFLINE").is_unreachable());

    // Without the listing, nothing shows that the repository has the optional file.
    fs::remove_dir_all(hub.cached("trees")).unwrap();
    assert_eq!(hub.resolve(REPO).unwrap(), folder);

    fs::remove_file(folder.join("model.safetensors")).unwrap();
    assert_fails_with(hub.resolve(REPO), "HF_HUB_OFFLINE");
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_new_commit_takes_over_only_when_it_is_complete() {
    let hub = tiny_model();
    let old = hub.pull().unwrap();
    hub.state().commit = "b".repeat(40);
    hub.state().files.insert("tokenizer.json".into(), "more tokens".into());
    hub.fail("tokenizer.json", 1, Fault::Status(403, ""));
    assert_fails_with(hub.pull(), "HTTP 403");
    assert_eq!(hub.resolve(REPO).unwrap(), old);

    let new = hub.pull().unwrap();
    assert_eq!(hub.resolve(REPO).unwrap(), new);
    assert_eq!(read(new.join("tokenizer.json")), "more tokens");
    assert_eq!(read(old.join("tokenizer.json")), "tokens");
    if cfg!(unix) {
        assert_eq!(hub.requests_for("model.safetensors").len(), 1, "the commits share a blob");
    }
}

#[test]
fn pulls_at_once_download_a_file_once() {
    let hub = tiny_model();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(read(hub.pull().unwrap().join("model.safetensors")), WEIGHTS));
        }
    });
    assert_eq!(hub.requests_for("model.safetensors").len(), 1);
}

#[test]
fn without_links_a_shared_blob_is_copied_and_a_new_one_moved() {
    let hub = tiny_model();
    let blob = Cache::new(&hub.settings.cache, &REPO.parse().unwrap()).lock_blob(&sha256(WEIGHTS), || ()).unwrap();
    fs::write(&blob.path, WEIGHTS).unwrap();
    for (name, is_new) in [("copied", false), ("moved", true)] {
        blob.place_without_link(&hub.cached(name), is_new).unwrap();
        assert_eq!(read(hub.cached(name)), WEIGHTS);
        assert_eq!(blob.path.exists(), !is_new);
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let mut hub = tiny_model();
    hub.settings.cache = hub.home.path().join("not-a-folder");
    fs::write(&hub.settings.cache, "").unwrap();
    assert!(!assert_fails_with(hub.pull(), "not-a-folder").is_unreachable());
}
