use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, random};

/// Two heads of 2 × 3 blocks, five of them stored.
fn layout() -> HostTensor {
    HostTensor::from_i32(&[2, 2, 3], &[1, 0, 1, 0, 0, 0, 1, 0, 0, 1, 1, 0]).unwrap()
}

#[test]
fn products_and_gradients_match_the_reference() {
    let sandbox = Sandbox::new();
    let sparse = [2, 5, 16, 16];
    for (flags, shapes) in [
        ("--mode sdd --trans-b", [[2, 2, 32, 7], [2, 2, 48, 7], sparse]),
        ("--mode dsd --trans-a", [sparse, [2, 2, 32, 7], [2, 2, 48, 7]]),
        ("--mode dds", [[2, 2, 7, 32], sparse, [2, 2, 7, 48]]),
    ] {
        let [a, b, dc] = [0, 1, 2].map(|role| random(DType::F16, &shapes[role], role as u32));
        sandbox.write("in", &[("a", &a), ("b", &b), ("dc", &dc), ("layout", &layout())]);
        let outputs =
            sandbox.run_beside_reference(&format!("blocksparse-matmul {flags} --block 16 --input in"), 5e-4);
        assert_eq!(
            ["da", "db", "c"].map(|name| outputs[name].shape()),
            shapes.each_ref().map(|shape| &shape[..])
        );
    }
}

#[test]
fn softmax_and_gradients_match_the_reference() {
    let sandbox = Sandbox::new();
    let [a, dy] = [0, 1].map(|seed| random(DType::F32, &[1, 5, 16, 16], seed));
    let rel = random(DType::F32, &[1, 2, 32, 19], 2);
    sandbox.write("in", &[("a", &a), ("layout", &layout())]);
    sandbox.write("more", &[("dy", &dy), ("rel", &rel)]);
    let outputs = sandbox.run_beside_reference("blocksparse-softmax --block 16 --input in", 2e-5);
    assert!(outputs.keys().eq(["y"]));
    let outputs = sandbox
        .run_beside_reference("blocksparse-softmax --block 16 --scale -0.5 --causal --input in more", 5e-5);
    assert!(outputs.keys().eq(["da", "drel", "y"]));
}

#[test]
fn a_tensor_that_disagrees_with_its_layout_is_named() {
    let sandbox = Sandbox::new();
    let (a, b) = (random(DType::F16, &[1, 4, 16, 16], 0), random(DType::F16, &[1, 2, 48, 7], 1));
    sandbox.write("in", &[("a", &a), ("b", &b), ("layout", &layout())]);
    let fails = |arguments: &str, parts: &[&str]| {
        for how in ["", "--reference"] {
            sandbox.fails(1, &format!("run {arguments} --input in --output out.safetensors {how}"), parts);
        }
        assert!(!sandbox.path("out.safetensors").exists());
    };
    fails("blocksparse-matmul --mode dsd --block 16", &["`a`", "[1, 5, 16, 16]", "`layout` stores 5"]);
    fails("blocksparse-softmax --block 16", &["`a`", "`layout` stores 5"]);
    fails("blocksparse-softmax --block 24", &["16, 32, 64 or 128"]);
}

#[test]
fn the_suite_times_three_variants_of_the_same_work() {
    let sandbox = Sandbox::new();
    let flags = "--size 64 --block 16 --dtype f16 --layout banded --samples 2";
    sandbox.exits(0, &format!("bench blocksparse {flags} --json out.json"));
    let results = sandbox.read_json("out.json");
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 12);
    for row in rows {
        assert!(row["timing"].is_object(), "{row}");
        match row["case"]["op"].as_str().unwrap() {
            "softmax" => assert_eq!(row["bytes"], 2.0 * 10.0 * 256.0 * 2.0),
            _ => assert_eq!(row["flops"], 2.0 * 10.0 * 256.0 * 64.0),
        }
    }
    sandbox.fails(64, "bench blocksparse --size 100", &["whole blocks of 16"]);
}
