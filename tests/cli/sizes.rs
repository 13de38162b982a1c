//! Absurd sizes are refused before any work. The limits on memory and processor time would end that work.

use wgsparse::{DType, HostTensor};

use crate::support::Sandbox;

#[track_caller]
fn refuses(sandbox: &Sandbox, code: i32, arguments: &str, cause: &str) {
    // Address space would also count what a GPU's driver reserves and never uses.
    let output = sandbox.command_under("prlimit --data=4000000000 --cpu=30", arguments).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && stderr.contains(cause),
        "{arguments}: {}\n{stderr}",
        output.status
    );
}

#[test]
fn a_case_beyond_any_memory_is_skipped_with_its_need() {
    let sandbox = Sandbox::new();
    for case in [
        "moe --experts 2147483647",
        "moe --tokens 100000000 --d 4096",
        "moe --intermediate 2147483647",
        "ffn --tokens 2000000000",
        "dense --size 67 --k 2147483647",
        "gelu-sparse --d 2147483647",
        "grouped-gemm --tokens 200000000",
        "blocksparse --size 2147483520",
        "attention --keys 200000000 --d 256 --mask causal,none --batch 4",
        "csr --size 2147483647",
    ] {
        refuses(&sandbox, 1, &format!("check {case}"), "the case needs");
        refuses(&sandbox, 1, &format!("bench {case} --preset check"), "nothing was timed");
    }
    refuses(&sandbox, 1, "tune moe --experts 2147483647 --output tuning.json", "nothing was tuned");
    refuses(
        &sandbox,
        1,
        "shaders blocksparse --size 2147483520 --layout random --output out",
        "the case needs",
    );
    refuses(&sandbox.without_drivers(), 1, "bench moe --experts 2147483647", "the case needs");
}

#[test]
fn too_many_cases_are_a_usage_error() {
    let values = (1..=100).map(|value| value.to_string()).collect::<Vec<_>>().join(",");
    let flags = ["tokens", "experts", "d", "intermediate"].map(|name| format!("--{name} {values}")).join(" ");
    refuses(&Sandbox::new(), 64, &format!("check moe --dtype f32 {flags} --list"), "100000000 cases");
}

#[test]
fn an_empty_tensor_of_huge_shape_is_refused() {
    let sandbox = Sandbox::new();
    for shape in [[2_000_000_000, 0], [0, 2_000_000_000]] {
        sandbox.write("in", &[("x", &HostTensor::from_f32(DType::F32, &shape, &[]).unwrap())]);
        for flag in ["", "--reference"] {
            refuses(&sandbox, 1, &format!("run gelu-sparse --input in --output out {flag}"), "too large");
        }
    }
    let [tall, wide] =
        [[1 << 20, 0], [0, 1 << 20]].map(|shape| HostTensor::from_f32(DType::F32, &shape, &[]).unwrap());
    sandbox.write("in", &[("x", &tall), ("w_gate", &tall), ("w_up", &tall), ("w_down", &wide)]);
    refuses(&sandbox, 1, "run sparse-ffn --input in --output out", "too large");
}

#[test]
fn a_gzipped_matrix_takes_no_memory_for_its_blanks_and_comments() {
    let sandbox = Sandbox::new();
    let pack = "(echo '%%MatrixMarket matrix coordinate real general'; yes '' | head -c 20M; \
                yes % | tr -d '\\n' | head -c 20M; printf '\\n1 1 1\\n1 1 5') | gzip -1 >m.gz";
    let mut shell = std::process::Command::new("sh");
    assert!(shell.args(["-c", pack]).current_dir(sandbox.path("")).status().unwrap().success());
    let mut run = sandbox.command_under(
        "prlimit --data=30000000",
        "run csr-softmax --reference --input matrix=m.gz --output y",
    );
    // Each thread's stack counts too.
    let output = run.env("RAYON_NUM_THREADS", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(sandbox.read("y")["y"].to_f32(), [1.0]);
}
