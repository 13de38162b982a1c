//! Input as people have it is taken, and what cannot be taken gets an error that says what to do.

use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, indices, random};

fn filled(dtype: DType, shape: &[usize], value: f32) -> HostTensor {
    HostTensor::from_f32(dtype, shape, &vec![value; shape.iter().product()]).unwrap()
}

#[test]
fn tokens_may_have_a_batch_and_a_sequence_dimension() {
    let sandbox = Sandbox::new();
    let tensor = |shape: &[usize], seed| random(DType::F32, shape, seed);
    let x = tensor(&[10, 8], 0);
    sandbox.write("flat", &[("x", &x)]);
    sandbox.write("batched", &[("x", &HostTensor::from_f32(DType::F32, &[2, 5, 8], &x.to_f32()).unwrap())]);
    let (up, down) = (tensor(&[16, 8], 1), tensor(&[8, 16], 2));
    sandbox.write("ffn", &[("w_gate", &up), ("w_up", &up), ("w_down", &down)]);
    let (up, down, router) = (tensor(&[4, 6, 8], 1), tensor(&[4, 8, 6], 2), tensor(&[4, 8], 3));
    sandbox.write("moe", &[("w_gate", &up), ("w_up", &up), ("w_down", &down), ("w_router", &router)]);
    for operator in [
        "moe --top-k 2 --input moe",
        "dense-ffn --input ffn",
        "sparse-ffn --group-size 4 --active-groups 2 --input ffn",
    ] {
        let batched = sandbox.run_beside_reference(&format!("{operator} batched"), 5e-5);
        assert_eq!(batched["y"].shape(), [2, 5, 8]);
        assert!(batched.get("indices").is_none_or(|indices| indices.shape() == [2, 5, 2]));
        assert_eq!(batched["y"].bytes(), sandbox.run(&format!("{operator} flat"))["y"].bytes());
    }
}

#[test]
fn a_layout_of_two_dimensions_is_that_of_every_head() {
    let sandbox = Sandbox::new();
    let head = [1, 0, 1, 1];
    sandbox.write("one", &[("layout", &HostTensor::from_i32(&[2, 2], &head).unwrap())]);
    for heads in [1, 3] {
        sandbox.write(
            "each",
            &[("layout", &HostTensor::from_i32(&[heads, 2, 2], &head.repeat(heads)).unwrap())],
        );
        let (sparse, dense) =
            (random(DType::F32, &[1, 3 * heads, 16, 16], 0), random(DType::F32, &[1, heads, 32, 5], 1));
        sandbox.write("in", &[("a", &sparse), ("b", &dense)]);
        for (operator, output) in [("blocksparse-matmul --mode dsd", "c"), ("blocksparse-softmax", "y")] {
            let with = |layout| {
                sandbox.run(&format!("{operator} --block 16 --input in {layout}")).remove(output).unwrap()
            };
            assert_eq!(with("one").bytes(), with("each").bytes());
        }
    }
}

#[test]
fn types_may_be_spelled_as_other_tools_do() {
    let sandbox = Sandbox::new();
    let listed = sandbox
        .exits(0, "check dense --preset quick --size 8 --dtype fp16,float16,bfloat16,FP32 --list")
        .stdout;
    assert_eq!(
        listed,
        ["f16", "bf16", "f32"].map(|dtype| format!("dense dtype={dtype} size=8: dense\n")).concat()
    );
    let x = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/files/bfloat16.npy");
    std::fs::copy(x, sandbox.path("x.npy")).unwrap();
    assert_eq!(sandbox.run("gelu-sparse --input x=x.npy --dtype bfloat16")["y"].dtype(), DType::Bf16);
}

const ON_SUBGROUPS: &str = "check dense --size 67 --dtype f16 --tier subgroup";

#[test]
#[ignore = "needs subgroups"]
fn needs_subgroups_their_tier_can_be_asked_for() {
    assert!(Sandbox::new().exits(0, ON_SUBGROUPS).stderr.contains("up to the subgroup tier"));
}

#[test]
#[ignore = "needs an OpenGL driver"]
fn needs_opengl_a_tier_that_the_adapter_lacks_is_refused() {
    Sandbox::new().fails(1, &format!("{ON_SUBGROUPS} --backend gl"), &["lacks the subgroup tier"]);
}

#[test]
fn types_are_settled_before_a_device_is_opened() {
    let sandbox = Sandbox::new().without_drivers();
    sandbox
        .write("in", &[("x", &random(DType::Bf16, &[2, 8], 0)), ("w_up", &random(DType::F32, &[4, 8], 1))]);
    sandbox.fails(1, "run gelu-sparse --input in --output y.npz", &["npz cannot hold bf16"]);
    sandbox.fails(1, "run dense-ffn --input in --output y", &["`x` is bf16", "`w_up` is f32", "--dtype"]);
}

#[test]
fn an_overflow_of_finite_inputs_is_noted() {
    let sandbox = Sandbox::new();
    let notes = |x: f32, flags: &str| {
        let weights = filled(DType::F16, &[1, 1], 300.0);
        let x = filled(DType::F16, &[2, 1], x);
        sandbox.write("in", &[("x", &x), ("w_gate", &weights), ("w_up", &weights), ("w_down", &weights)]);
        sandbox.exits(0, &format!("run dense-ffn --input in --output y {flags}")).stderr
    };
    for flags in ["", "--reference"] {
        let note = notes(1.0, flags);
        assert!(note.contains("note: overflow") && note.contains("2 of the 2 values of `y`"), "{note}");
    }
    assert!(
        !notes(1.0, "--dtype bf16").contains("overflow") && !notes(f32::INFINITY, "").contains("overflow")
    );
}

#[test]
fn an_overflow_is_told_from_the_nan_of_the_inputs() {
    let sandbox = Sandbox::new();
    let notes = |first: f32, owned_rows: i32, flags: &str| {
        let a = HostTensor::from_f32(DType::F16, &[2, 1], &[first, f32::NAN]).unwrap();
        sandbox.write(
            "in",
            &[("a", &a), ("b", &filled(DType::F16, &[1, 1, 1], 300.0)), ("sizes", &indices(&[owned_rows]))],
        );
        sandbox.exits(0, &format!("run grouped-gemm --input in --output c {flags}")).stderr
    };
    for flags in ["", "--reference"] {
        for owned_rows in [1, 2] {
            let note = notes(300.0, owned_rows, flags);
            assert!(note.contains("note: overflow: 1 of the 2 values of `c`"), "{note}");
            assert!(!notes(1.0, owned_rows, flags).contains("overflow"));
        }
    }
    std::fs::write(
        sandbox.path("m"),
        "%%MatrixMarket matrix coordinate real general\n2 1 2\n1 1 300\n2 1 nan",
    )
    .unwrap();
    sandbox.write("b", &[("b", &filled(DType::F16, &[1, 1], 300.0))]);
    sandbox.fails(
        0,
        "run csr-spmm --reference --input b matrix=m --output c",
        &["overflow: 1 of the 2 values"],
    );
}

#[test]
fn an_operator_in_place_of_a_suite_gets_its_command() {
    let sandbox = Sandbox::new();
    sandbox.fails(64, "bench csr-spmm", &["`csr --op spmm`"]);
    sandbox.fails(64, "check sparse-ffn", &["`ffn --variant sparse`"]);
    assert!(!sandbox.exits(64, "bench quux").stderr.contains("did you mean"));
}

#[test]
fn an_absent_back_end_or_adapter_is_an_error() {
    let (sandbox, absent) = (Sandbox::new(), if cfg!(target_os = "macos") { "dx12" } else { "metal" });
    for command in ["bench sigma", "bench --list", "check --list", "check --all-adapters", "tune", "devices"]
    {
        sandbox.fails(1, &format!("{command} --backend {absent}"), &[&format!("the {absent} back end")]);
    }
    sandbox.fails(1, "devices --adapter Voodoo", &["Voodoo"]);
    sandbox.without_drivers().fails(1, "bench sigma --adapter Voodoo", &["Voodoo"]);
}
