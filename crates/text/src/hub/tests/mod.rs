mod server;

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use wgsparse_gpu::Result;

use super::locate_with;
use server::{COMMIT, REPOSITORY, Server, sha256};

const WEIGHTS: &str = "0123456789abcdefghijklmnopqrstuvwxyz";
const SINGLE: [(&str, &str); 3] =
    [("config.json", "{}"), ("tokenizer.json", "{\"a\": 1}"), ("model.safetensors", WEIGHTS)];
const INDEX: &str =
    r#"{"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors", "c": "m-1.safetensors"}}"#;

struct Setup {
    server: Server,
    home: TempDir,
    variables: Vec<(&'static str, OsString)>,
    reports: RefCell<Vec<(u64, u64)>>,
}

impl Setup {
    fn new(files: &[(&str, &str)]) -> Self {
        let (server, home) = (Server::start(files), tempfile::tempdir().unwrap());
        let variables =
            vec![("HF_ENDPOINT", format!("{}/", server.endpoint).into()), ("HF_HOME", home.path().into())];
        Self { server, home, variables, reports: RefCell::default() }
    }

    /// Forgets the requests and the reports of earlier calls.
    fn locate(&self, name: &str) -> Result<PathBuf> {
        self.server.state().requests.clear();
        self.reports.take();
        let variable =
            |name: &str| self.variables.iter().rfind(|(key, _)| *key == name).map(|(_, value)| value.clone());
        locate_with(Path::new(name), &variable, &|done, total| self.reports.borrow_mut().push((done, total)))
    }

    #[track_caller]
    fn assert_fails(&self, name: &str, problem: &str) {
        let message = self.locate(name).unwrap_err().to_string();
        assert!(message.contains(problem), "{message:?} lacks {problem:?}");
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--model").join(path)
    }

    fn snapshot(&self) -> PathBuf {
        self.cached("snapshots").join(COMMIT)
    }

    fn downloads(&self) -> Vec<String> {
        self.server
            .state()
            .requests
            .iter()
            .filter_map(|line| Some(line.strip_prefix("GET /store/")?.into()))
            .collect()
    }

    fn weights(&self) -> String {
        fs::read_to_string(self.locate(REPOSITORY).unwrap().join("model.safetensors")).unwrap()
    }
}

#[test]
fn only_the_needed_files_are_fetched_and_the_weights_last() {
    let setup = Setup::new(&[
        ("README.md", "a"),
        ("chat_template.jinja", ""),
        ("config.json", "{}"),
        ("consolidated.safetensors", "b"),
        ("m-1.safetensors", "one"),
        ("m-2.safetensors", "two"),
        ("model.gguf", "c"),
        ("model.safetensors.index.json", INDEX),
        ("original/config.json", "d"),
        ("tokenizer.json", "e"),
    ]);
    assert_eq!(setup.locate(REPOSITORY).unwrap(), setup.snapshot());
    let order = [
        "config.json",
        "tokenizer.json",
        "model.safetensors.index.json",
        "m-1.safetensors",
        "m-2.safetensors",
    ];
    assert_eq!(setup.downloads(), order);
    assert_eq!(fs::read(setup.snapshot().join("chat_template.jinja")).unwrap(), b"");
    assert_eq!(fs::read(setup.snapshot().join("m-2.safetensors")).unwrap(), b"two");

    let (reports, total) = (setup.reports.take(), 9 + INDEX.len() as u64);
    assert!(reports.is_sorted() && reports.iter().all(|(done, total)| done <= total), "{reports:?}");
    assert_eq!(reports.last(), Some(&(total, total)));
}

#[test]
fn the_cache_has_the_layout_of_python_and_needs_no_hub() {
    let setup = Setup::new(&SINGLE);
    assert_eq!(setup.weights(), WEIGHTS);
    let blob = format!("blobs/{}", sha256(WEIGHTS.as_bytes()));
    assert_eq!(fs::read_to_string(setup.cached("refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read_to_string(setup.cached(&blob)).unwrap(), WEIGHTS);
    #[cfg(unix)]
    assert_eq!(
        fs::read_link(setup.snapshot().join("model.safetensors")).unwrap(),
        Path::new("../..").join(&blob)
    );

    assert_eq!(setup.weights(), WEIGHTS);
    assert!(setup.server.state().requests.is_empty() && setup.reports.take().is_empty());

    fs::remove_file(setup.cached(&blob)).unwrap();
    assert_eq!(setup.weights(), WEIGHTS);
}

#[test]
fn a_snapshot_of_another_program_is_completed_or_else_used() {
    let mut setup = Setup::new(&SINGLE);
    setup.weights();
    fs::remove_dir_all(setup.cached(".wgsparse")).unwrap();
    setup.server.state().files.insert("generation_config.json".into(), b"{ }".into());

    setup.server.state().is_down = true;
    assert_eq!(setup.weights(), WEIGHTS);
    setup.server.state().is_down = false;
    setup.variables.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(setup.weights(), WEIGHTS);
    assert!(setup.server.state().requests.is_empty());
    setup.variables.pop();
    assert_eq!(setup.weights(), WEIGHTS);
    assert_eq!(setup.downloads(), ["generation_config.json"]);
}

#[test]
fn an_interrupted_download_never_passes_and_is_resumed() {
    for ignores_ranges in [false, true] {
        let mut setup = Setup::new(&SINGLE);
        setup.server.state().breaks_at = Some(10);
        setup.server.state().ignores_ranges = ignores_ranges;
        setup.assert_fails(REPOSITORY, "broke off at 10 of 36 bytes");
        assert!(!setup.snapshot().join("model.safetensors").exists());
        setup.variables.push(("HF_HUB_OFFLINE", "true".into()));
        setup.assert_fails(REPOSITORY, "HF_HUB_OFFLINE");
        setup.variables.pop();

        setup.server.state().breaks_at = None;
        assert_eq!(setup.weights(), WEIGHTS);
        assert_eq!(setup.downloads(), ["model.safetensors from 10"]);
    }
}

#[test]
fn a_connection_that_keeps_breaking_still_gets_there() {
    let setup = Setup::new(&SINGLE);
    setup.server.state().breaks_after = Some(7);
    assert_eq!(setup.weights(), WEIGHTS);
    assert_eq!(setup.downloads().last().unwrap(), "model.safetensors from 35");
}

#[test]
fn damaged_weights_are_thrown_away() {
    let setup = Setup::new(&SINGLE);
    setup.server.state().corrupts = true;
    setup.assert_fails(REPOSITORY, "SHA-256");
    setup.server.state().corrupts = false;
    assert_eq!(setup.weights(), WEIGHTS);
}

#[test]
fn gguf_files_are_chosen_by_name_and_come_with_their_parts() {
    let parts = [("q4/a b-00001-of-00002.gguf", "one"), ("q4/a b-00002-of-00002.gguf", "two")];
    let setup = Setup::new(&[parts[0], parts[1], ("config.json", "{}")]);
    assert_eq!(setup.locate(REPOSITORY).unwrap(), setup.snapshot().join(parts[0].0));
    assert_eq!(fs::read(setup.snapshot().join(parts[1].0)).unwrap(), b"two");

    let setup = Setup::new(&[parts[0], parts[1], ("q8.gguf", "eight")]);
    setup.assert_fails(REPOSITORY, "owner/model/FILE: q4/a b-00001-of-00002.gguf, q8.gguf");
    setup.assert_fails("owner/model/q2.gguf", "no such file; its GGUF files: q4/");
    for downloads in [&["q8.gguf"][..], &[]] {
        assert_eq!(fs::read(setup.locate("owner/model/q8.gguf").unwrap()).unwrap(), b"eight");
        assert_eq!(setup.downloads(), downloads);
    }
    setup.assert_fails(REPOSITORY, "choose a GGUF file");
    setup.locate(&format!("owner/model/{}", parts[0].0)).unwrap();
    assert_eq!(setup.downloads().len(), 2);
}

#[test]
fn paths_never_reach_the_hub() {
    let setup = Setup::new(&SINGLE);
    assert_eq!(setup.locate("src/hub").unwrap(), Path::new("src/hub"));
    let absolute = setup.home.path().join("absent");
    for name in [
        absolute.to_str().unwrap(),
        "",
        "model",
        "./model",
        "../owner/model",
        "~/model",
        "src/model",
        "owner/model.gguf",
        "owner/model/",
        "owner/model/deeper",
        "owner/model/../a.gguf",
    ] {
        setup.assert_fails(name, "no such file or directory");
        assert!(setup.server.state().requests.is_empty(), "{name}");
    }
}

#[test]
fn a_repository_that_cannot_be_used_says_why() {
    let setup = Setup::new(&[("config.json", "{}"), ("pytorch_model.bin", "a")]);
    setup.assert_fails("owner/other", "owner/other: this is neither a path nor a repository");
    setup.assert_fails(REPOSITORY, "neither a GGUF file, nor a config.json with model.safetensors");
    assert!(!setup.home.path().join("hub").exists());

    let index = br#"{"weight_map": {"a": "../a.safetensors"}}"#;
    setup.server.state().files.insert("model.safetensors.index.json".into(), index.into());
    setup.assert_fails(REPOSITORY, "not a plain name");
    setup.server.state().is_down = true;
    setup.assert_fails(REPOSITORY, &format!("asking {} failed", setup.server.endpoint));
}

#[test]
fn the_token_and_the_cache_come_from_the_environment() {
    let mut setup = Setup::new(&SINGLE);
    setup.server.state().token = Some("right");
    setup.assert_fails(REPOSITORY, "HF_TOKEN");
    fs::write(setup.home.path().join("token"), "right\r\n").unwrap();
    assert_eq!(setup.weights(), WEIGHTS);

    let cache = setup.home.path().join("elsewhere");
    setup.variables.extend([("HF_HUB_CACHE", cache.clone().into()), ("HF_TOKEN", "wrong".into())]);
    setup.assert_fails(REPOSITORY, "HF_TOKEN");
    setup.variables.push(("HF_TOKEN", "right".into()));
    assert!(setup.locate(REPOSITORY).unwrap().starts_with(cache));
}
