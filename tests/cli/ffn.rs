use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, model_path, random, relative_error};

/// Five tokens, and 32 neurons.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let [x, dy] = [0, 1].map(|seed| random(DType::F32, &[5, 9], seed));
    let [w_gate, w_up] = [2, 3].map(|seed| random(DType::F32, &[32, 9], seed));
    let w_down = random(DType::F32, &[9, 32], 4);
    sandbox.write("in", &[("x", &x), ("dy", &dy), ("w_gate", &w_gate), ("w_up", &w_up), ("w_down", &w_down)]);
    sandbox
}

#[test]
fn both_blocks_match_the_reference() {
    let sandbox = sandbox();
    let dense = sandbox.run_beside_reference("dense-ffn --input in", 5e-5);
    assert!(dense.keys().eq(["dw_down", "dw_gate", "dw_up", "dx", "y"]));
    sandbox.write(
        "bias",
        &[("bias", &HostTensor::from_f32(DType::F32, &[4], &[0.0, 50.0, 90.0, 70.0]).unwrap())],
    );
    let sparse = sandbox.run_beside_reference(
        "sparse-ffn --input in bias --group-size 8 --active-groups 3 --balance-rate 0.5",
        5e-5,
    );
    assert_eq!(sparse["indices"].to_i32(), [2, 3, 1].repeat(5));
    assert_eq!(sparse["load"].to_i32(), [0, 5, 5, 5]);
    assert_eq!(sparse["bias_next"].to_f32(), [0.5, 49.5, 89.5, 69.5]);
    assert_eq!(sparse["dw_up"].to_f32()[..72], [0.0; 72]);
}

#[test]
fn bad_groups_and_indices_are_named() {
    let sandbox = sandbox();
    let [repeats, beyond] = [[0, 1, 2, 2], [0, 1, 4, 2]]
        .map(|start| HostTensor::from_i32(&[5, 2], &[&start[..], &[0, 1, 0, 1, 0, 1]].concat()).unwrap());
    sandbox.write("bad", &[("repeats", &repeats), ("beyond", &beyond)]);
    for (flags, parts) in [
        ("--group-size 5", &["group size 5", "32 neurons"][..]),
        ("--group-size 8", &["8 active groups", "4 groups"]),
        ("--group-size 8 --input indices=bad:repeats", &["`indices`", "[1, 1]", "repeats"]),
        ("--group-size 8 --input indices=bad:beyond", &["`indices`", "[1, 0]", "out of range"]),
        ("--group-size 4 --balance-rate inf", &["finite"]),
    ] {
        sandbox.fails(1, &format!("run sparse-ffn --output out.safetensors --input in {flags}"), parts);
    }
}

#[test]
#[ignore = "needs the model that scripts/test.sh --all downloads"]
fn needs_model_with_every_group_active_sparse_equals_dense() {
    let sandbox = Sandbox::new();
    sandbox.write("x", &[("x", &random(DType::Bf16, &[6, 576], 0))]);
    let weights = ["gate", "up", "down"]
        .map(|name| format!("--input w_{name}={}:model.layers.3.mlp.{name}_proj.weight", model_path()));
    let inputs = format!("--input x {}", weights.join(" "));
    let dense = sandbox.run_beside_reference(&format!("dense-ffn {inputs}"), 1.2e-2);
    let sparse = sandbox.run(&format!("sparse-ffn {inputs} --active-groups 48"));
    assert_eq!(sparse["load"].to_i32(), [6; 48]);
    assert!(relative_error(&sparse["y"], &dense["y"]) <= 1.2e-2);
}
