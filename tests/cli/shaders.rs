use std::collections::BTreeMap;

use crate::support::Sandbox;

fn files(sandbox: &Sandbox, directory: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = std::fs::read_dir(sandbox.path(directory)).unwrap().map(Result::unwrap);
    entries
        .map(|file| (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap()))
        .collect()
}

#[test]
fn every_suite_gives_distinct_kernels_that_compile() {
    let sandbox = Sandbox::new();
    let listing = sandbox.exits(0, "shaders --preset check --dtype f16 --output new/kernels").stdout;
    let files = files(&sandbox, "new/kernels");
    let mut texts = Vec::new();
    for (name, bytes) in files.iter().filter(|(name, _)| name.ends_with(".wgsl")) {
        let text = std::str::from_utf8(bytes).unwrap();
        assert!(!texts.contains(&text), "{name} is written twice");
        assert_eq!(naga::front::wgsl::parse_str(text).unwrap().entry_points.len(), 1, "{name}");
        let line = listing.lines().find(|line| line.starts_with(name)).unwrap();
        let spirv = files.get(&name.replace(".wgsl", ".spv"));
        assert_eq!(spirv.is_some(), line.contains("(matrix)"), "{line}");
        assert!(spirv.is_none_or(|bytes| bytes.starts_with(&0x0723_0203u32.to_ne_bytes())));
        texts.push(text);
    }
    assert_eq!(texts.len(), listing.lines().count());
    for family in [
        "grouped_gemm-",
        "gelu_sparse-",
        "dense-",
        "swiglu-",
        "sigma_schedule-",
        "moe-",
        "blocksparse-",
        "csr-",
    ] {
        assert!(files.keys().any(|name| name.starts_with(family)), "{family}");
    }
}

#[test]
#[ignore = "needs lavapipe 26"]
fn needs_lavapipe_a_matrix_kernel_comes_with_its_spirv() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox.exits(0, "shaders dense --size 64 --dtype f16 --output kernels").stdout.contains("(matrix)")
    );
    assert!(files(&sandbox, "kernels").keys().any(|name| name.ends_with(".spv")));
}

#[test]
fn no_case_is_run_and_names_are_stable() {
    let sandbox = Sandbox::new();
    // These weights would take 120 GB.
    for directory in ["first", "second"] {
        let case = "--preset full --experts 2048 --tokens 512 --case uniform --variant nopad";
        sandbox.exits(0, &format!("shaders grouped-gemm {case} --output {directory}"));
    }
    assert!(files(&sandbox, "first").keys().any(|name| name.starts_with("grouped_gemm-rows-")));
    assert_eq!(files(&sandbox, "first"), files(&sandbox, "second"));
}

#[test]
fn bad_requests_name_their_cause() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("taken"), "kept").unwrap();
    assert!(
        sandbox.exits(1, "shaders dense --output taken").stderr.contains("taken: cannot make the directory")
    );
    assert_eq!(std::fs::read(sandbox.path("taken")).unwrap(), b"kept");
    assert!(sandbox.exits(64, "shaders dens --output out").stderr.contains("did you mean `dense`"));
    assert!(sandbox.exits(64, "shaders dense").stderr.contains("--output"));
}
