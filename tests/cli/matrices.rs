//! The CSR operators and their suite on matrix files. See `tests/data/matrices/generate.py`.

use std::fs;
use std::path::Path;
use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, indices, random, relative_error};

/// The entries of `csr.npz` and of its other formats, by rows.
const VALUES: [f32; 8] = [1.5, -2.0, 3.0, 0.25, 4.0, -5.0, 6.0, 0.5];
const INDPTR: [i32; 5] = [0, 2, 2, 5, 8];
const INDICES: [i32; 8] = [1, 3, 0, 2, 4, 1, 3, 4];

fn sandbox_with_fixtures() -> Sandbox {
    let sandbox = Sandbox::new();
    let fixtures = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/matrices")).unwrap();
    for fixture in fixtures.map(Result::unwrap).filter(|fixture| fixture.path().is_file()) {
        fs::copy(fixture.path(), sandbox.path("").join(fixture.file_name())).unwrap();
    }
    sandbox
}

fn floats(shape: &[usize], values: &[f32]) -> HostTensor {
    HostTensor::from_f32(DType::F32, shape, values).unwrap()
}

fn identity(dtype: DType, size: usize) -> HostTensor {
    let values: Vec<f32> = (0..size * size).map(|at| f32::from(at / size == at % size)).collect();
    HostTensor::from_f32(dtype, &[size, size], &values).unwrap()
}

#[test]
fn every_matrix_times_the_identity_is_what_scipy_reads() {
    let sandbox = sandbox_with_fixtures();
    let expected = sandbox.read("dense.safetensors");
    assert_eq!(expected.len(), 23);
    for (name, dense) in expected {
        sandbox.write("b", &[("b", &identity(DType::F32, dense.shape()[1]))]);
        let outputs = sandbox.run(&format!("csr-spmm --input matrix={name} b"));
        assert!(outputs.keys().eq(["c", "indices", "indptr"]));
        assert_eq!(relative_error(&outputs["c"], &dense), 0.0, "{name}");
    }
}

#[test]
fn a_csc_file_is_never_read_as_its_transpose() {
    let sandbox = sandbox_with_fixtures();
    sandbox.write("b", &[("b", &identity(DType::F32, 2))]);
    sandbox.write("copy", &[("values", &floats(&[1, 3], &[1.0, 2.0, 3.0]))]);
    for matrix in [
        "matrix=csc_square.npz",
        "csc_square.npz",
        "csc_square.npz values=csc_square.npz:data",
        "csc_square.npz copy",
        "indptr=csc_square.npz indices=csc_square.npz data=csc_square.npz",
    ] {
        let outputs = sandbox.run(&format!("csr-spmm --input b {matrix}"));
        assert_eq!(outputs["c"].to_f32(), [1.0, 2.0, 0.0, 3.0], "{matrix}");
    }
}

#[test]
fn values_in_an_order_that_cannot_be_known_are_refused() {
    let sandbox = sandbox_with_fixtures();
    sandbox.write("lists", &[("indptr", &indices(&INDPTR)), ("indices", &indices(&INDICES))]);
    sandbox.write("other", &[("values", &random(DType::F32, &[8], 0))]);
    sandbox.exits(0, "run csr-softmax --reference --input coo_repeats.npz --output earlier");
    for (inputs, parts) in [
        ("csc.npz other", &["`values`", "order is unclear", "csc"][..]),
        ("lists other indptr=csc.npz", &["`indptr`", "part of a csc matrix"]),
        ("matrix=real.mtx values=csc_repeats.npz", &["`values`", "not those of the pattern"]),
        ("matrix=real.mtx values=earlier:y", &["`values`", "not those of the pattern"]),
    ] {
        sandbox.fails(1, &format!("run csr-softmax --reference --input {inputs} --output out"), parts);
    }
}

#[test]
fn values_follow_the_pattern_from_any_source() {
    let sandbox = sandbox_with_fixtures();
    let (indptr, columns) = (indices(&INDPTR), indices(&INDICES));
    sandbox.write("b", &[("b", &identity(DType::F32, 6))]);
    sandbox.write("lists", &[("indptr", &indptr), ("indices", &columns)]);
    sandbox.write("data", &[("data", &floats(&[8], &VALUES))]);
    sandbox.write("by_columns", &[("values", &floats(&[8], &[3.0, 1.5, -5.0, 0.25, -2.0, 6.0, 4.0, 0.5]))]);
    let dense = &sandbox.read("dense.safetensors")["csr.npz"];
    for inputs in [
        "lists data",
        "lists values=data",
        "lists data=data",
        "lists values=csc.npz",
        "matrix=pattern.smtx data",
        "matrix=pattern.mtx values=coo.npz",
        "csc.npz by_columns",
        "renamed_values.npz",
        "matrix=renamed_values.npz",
    ] {
        let outputs = sandbox.run(&format!("csr-spmm --reference --input b {inputs}"));
        assert_eq!(relative_error(&outputs["c"], dense), 0.0, "{inputs}");
    }
}

#[test]
fn a_scipy_file_without_values_has_ones_and_a_note() {
    let sandbox = sandbox_with_fixtures();
    sandbox.write("b", &[("b", &identity(DType::F32, 6))]);
    let output = sandbox.exits(0, "run csr-spmm --reference --input b renamed_none.npz --output out");
    assert!(output.stderr.contains("renamed_none.npz has no `data`"), "{}", output.stderr);
    let ones = &sandbox.read("dense.safetensors")["pattern.mtx"];
    assert_eq!(relative_error(&sandbox.read("out")["c"], ones), 0.0);
}

#[test]
fn a_matrix_file_gives_what_its_lists_give() {
    let sandbox = sandbox_with_fixtures();
    let (indptr, columns, values) = (indices(&INDPTR), indices(&INDICES), floats(&[8], &VALUES));
    sandbox.write("lists", &[("indptr", &indptr), ("indices", &columns), ("values", &values)]);
    let (a, b) = (random(DType::F32, &[4, 9], 0), random(DType::F32, &[6, 9], 1));
    let gradient = random(DType::F32, &[8], 2);
    sandbox.write("in", &[("a", &a), ("b", &b), ("dc", &a), ("dvalues", &gradient), ("dy", &gradient)]);
    for (operator, shapes) in [
        ("csr-sddmm", &[("values", &[8][..]), ("da", &[4, 9]), ("db", &[6, 9])][..]),
        ("csr-spmm", &[("c", &[4, 9]), ("dvalues", &[8]), ("db", &[6, 9])]),
        ("csr-softmax", &[("y", &[8]), ("dvalues", &[8])]),
    ] {
        let expected = sandbox.run(&format!("{operator} --reference --input in lists"));
        assert_eq!(expected.len(), shapes.len());
        for matrix in ["csc.npz", "matrix=real.mtx.gz"] {
            let outputs = sandbox.run(&format!("{operator} --input in {matrix}"));
            assert_eq!(outputs["indptr"].to_i32(), INDPTR);
            assert_eq!(outputs["indices"].to_i32(), INDICES);
            for &(name, shape) in shapes {
                assert_eq!(outputs[name].shape(), shape);
                assert!(relative_error(&outputs[name], &expected[name]) < 2e-5, "{operator} {matrix} {name}");
            }
        }
    }
}

#[test]
fn a_matrix_takes_the_type_and_the_batch_of_the_dense_tensors() {
    let sandbox = sandbox_with_fixtures();
    let dense = sandbox.read("dense.safetensors")["csr.npz"].to_f32();
    for dtype in [DType::F16, DType::Bf16] {
        let batch = HostTensor::from_f32(dtype, &[2, 6, 6], &identity(dtype, 6).to_f32().repeat(2)).unwrap();
        sandbox.write("b", &[("b", &batch)]);
        let expected = HostTensor::from_f32(dtype, &[2, 4, 6], &dense.repeat(2)).unwrap();
        assert_eq!(relative_error(&sandbox.run("csr-spmm --input csr.npz b")["c"], &expected), 0.0);
    }
}

#[test]
fn a_softmax_counts_a_repeated_entry_once() {
    let outputs = sandbox_with_fixtures().run("csr-softmax --input csr_repeats.npz");
    assert_eq!(outputs["indices"].to_i32(), [0, 3, 2, 1]);
    // The first row holds 2, and 1 + 3.
    let first = 1.0 / (1.0 + 2f32.exp());
    assert!(relative_error(&outputs["y"], &floats(&[4], &[first, 1.0 - first, 1.0, 1.0])) < 2e-5);
}

#[test]
fn a_matrix_that_does_not_fit_the_run_is_named() {
    let sandbox = sandbox_with_fixtures();
    // Every index is below 5, so only the file's shape shows the mistake.
    sandbox.write("in", &[("a", &identity(DType::F32, 5)), ("b", &identity(DType::F32, 5))]);
    for (arguments, parts) in [
        ("csr-spmm --input in csr.npz", &["`b`", "[6, 5]", "csr.npz is 4 × 6"][..]),
        ("csr-sddmm --input in matrix=real.mtx", &["`a`", "[4, 5]", "real.mtx is 4 × 6"]),
        ("csr-softmax --input real.mtx", &["real.mtx", "matrix=FILE"]),
        ("csr-softmax --input csr.npz csc.npz", &["given twice"]),
        ("csr-softmax --input matrix=real.mtx indptr=csr.npz", &["`indptr`", "given twice"]),
        ("csr-softmax --input matrix=csr.npz:data", &["leave out `:data`"]),
        ("gelu-sparse --input matrix=real.mtx", &["`matrix`", "no such input"]),
    ] {
        sandbox.fails(1, &format!("run {arguments} --reference --output out"), parts);
    }
}

#[test]
fn the_suite_takes_matrices_under_their_paths_as_typed() {
    let sandbox = sandbox_with_fixtures();
    // As another dimension's value, the first would be a type and the second a list.
    for name in ["half", "a,b.mtx"] {
        fs::copy(sandbox.path("real.mtx"), sandbox.path(name)).unwrap();
    }
    let paths = ["half", "a,b.mtx", "./csc.npz", "csr_empty.npz"];
    sandbox.exits(0, &format!("check csr --matrix {} --dtype f32 --k 5 --json out.json", paths.join(" ")));
    let results = sandbox.read_json("out.json");
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 3 * paths.len());
    for (rows, path) in rows.chunks(3).zip(paths) {
        assert_eq!(
            rows[0]["case"],
            serde_json::json!({"matrix": path, "op": "sddmm", "dtype": "f32", "k": "5"})
        );
        assert!(rows.iter().all(|row| row["status"] == "ok"), "{rows:?}");
    }

    fs::write(sandbox.path("bad.smtx"), "1, 1, 1\n0 1\n7\n").unwrap();
    sandbox.fails(64, "bench csr --matrix real.mtx bad.smtx", &["bad.smtx", "line 3"]);
    sandbox.fails(64, "bench csr --matrix real.mtx --size 8", &["--size cannot be given with --matrix"]);
}

#[test]
fn no_output_replaces_a_matrix() {
    let sandbox = sandbox_with_fixtures();
    let cases = "csr --op softmax --dtype f32 --matrix csr.npz real.mtx";
    let listing = sandbox.exits(0, &format!("shaders {cases} --output .")).stdout;
    let kernel = listing.split_once(':').unwrap().0;
    let before = fs::read(sandbox.path("real.mtx")).unwrap();
    fs::write(sandbox.path(kernel), &before).unwrap();
    for arguments in [
        "run csr-softmax --input matrix=real.mtx --output ./real.mtx".into(),
        format!("check {cases} --csv real.mtx"),
        format!("bench {cases} --json ./real.mtx"),
        format!("tune {cases} --output real.mtx"),
        format!("shaders {cases} {kernel} --output ."),
    ] {
        sandbox.fails(1, &arguments, &["an input"]);
    }
    assert!(["real.mtx", kernel].iter().all(|name| fs::read(sandbox.path(name)).unwrap() == before));
}

#[test]
fn the_commands_in_the_docs_work() {
    let sandbox = sandbox_with_fixtures();
    for (fixture, name) in
        [("csr.npz", "matrix.npz"), ("real.mtx.gz", "graph.mtx.gz"), ("pattern.smtx", "layer.smtx")]
    {
        fs::copy(sandbox.path(fixture), sandbox.path(name)).unwrap();
    }
    let [q, k, v] = [(4, 0), (6, 1), (6, 2)].map(|(rows, seed)| random(DType::F32, &[rows, 8], seed));
    sandbox.write("qkv.safetensors", &[("q", &q), ("k", &k), ("v", &v)]);

    let pages = [include_str!("../../docs/operators/csr.md"), include_str!("../../README.md")];
    let lines = pages.iter().flat_map(|page| page.lines()).filter(|line| line.contains(" csr"));
    let commands: Vec<_> =
        lines.filter_map(|line| line.split('#').next()?.trim().strip_prefix("wgsparse ")).collect();
    assert!(commands.len() >= 7, "{commands:?}");
    for command in commands {
        let brief = " --preset check --case f32,spmm --samples 1 --warmup 0";
        sandbox.exits(0, &format!("{command}{}", if command.starts_with("bench") { brief } else { "" }));
    }

    // The first command's product, read back through an identity matrix.
    fs::write(sandbox.path("identity.smtx"), "4, 4, 4\n0 1 2 3 4\n0 1 2 3\n").unwrap();
    let c = sandbox.run("csr-spmm --reference --input matrix=identity.smtx b=c.npz:c")["c"].to_f32();
    assert_eq!(c[..6], [-1.6875, -1.75, -1.8125, 0.0, 0.0, 0.0]);
}
