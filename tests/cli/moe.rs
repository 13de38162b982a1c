use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, random, relative_error};

#[test]
fn the_layer_matches_the_reference_and_names_bad_input() {
    let sandbox = Sandbox::new();
    let tensors = [
        ("x", &[3, 9][..]),
        ("w_router", &[5, 9]),
        ("w_gate", &[5, 7, 9]),
        ("w_up", &[5, 7, 9]),
        ("w_down", &[5, 9, 7]),
    ];
    let tensors: Vec<_> =
        (0..).zip(tensors).map(|(seed, (name, shape))| (name, random(DType::F32, shape, seed))).collect();
    sandbox.write("in", &tensors.iter().map(|(name, tensor)| (*name, tensor)).collect::<Vec<_>>());
    let [plain, renormalized] = ["", "--renormalize"]
        .map(|flag| sandbox.run_beside_reference(&format!("moe --input in --top-k 2 {flag}"), 5e-5));
    assert_eq!(plain["indices"].shape(), [3, 2]);
    assert!(relative_error(&plain["y"], &renormalized["y"]) > 1e-3);

    sandbox.fails(1, "run moe --output out.npz --input in", &["top-k 8", "5 experts"]);
    sandbox.fails(
        1,
        "run moe --output out.npz --top-k 2 --input in w_down=in:w_up",
        &["`w_down`", "[5, 9, 7]"],
    );
}

#[test]
fn an_f32_router_is_not_rounded_to_the_tokens_type() {
    let sandbox = Sandbox::new();
    let logits = Vec::from_iter((0..16).map(|expert| 1.0 + expert as f32 * 1e-4));
    sandbox.write("router", &[("w_router", &HostTensor::from_f32(DType::F32, &[16, 1], &logits).unwrap())]);
    for (dtype, flag) in [(DType::Bf16, ""), (DType::F32, "--dtype bf16")] {
        let (x, w) = (&HostTensor::from_f32(dtype, &[1, 1], &[1.0]).unwrap(), &random(dtype, &[16, 1, 1], 1));
        sandbox.write("in", &[("x", x), ("w_gate", w), ("w_up", w), ("w_down", w)]);
        let outputs =
            sandbox.run_beside_reference(&format!("moe --input in router --top-k 3 {flag}"), 1.2e-2);
        assert_eq!(outputs["indices"].to_i32(), [15, 14, 13]);
    }
}

#[test]
fn the_callers_routing_replaces_the_router() {
    let sandbox = Sandbox::new();
    let [x, up, down] = [&[2, 1, 9][..], &[5, 7, 9], &[5, 9, 7]].map(|shape| random(DType::F16, shape, 1));
    sandbox.write("in", &[("x", &x), ("w_gate", &up), ("w_up", &up), ("w_down", &down)]);
    let route = |indices: &[i32]| {
        let weights = HostTensor::from_f32(DType::F32, &[2, 1, 2], &[0.5, 9.0, 1.0, 1.0]).unwrap();
        sandbox.write(
            "routing",
            &[("indices", &HostTensor::from_i32(&[2, 1, 2], indices).unwrap()), ("weights", &weights)],
        );
    };
    route(&[4, -1, -1, -1]);
    let y = sandbox.run_beside_reference("moe --input in routing", 2e-3)["y"].to_f32();
    assert!(y[..9].iter().all(|&value| value != 0.0) && y[9..] == [0.0; 9]);

    let run = "run moe --output out.npz --input in";
    sandbox.fails(1, &format!("{run} indices=routing"), &["`weights`", "missing"]);
    sandbox.fails(1, &format!("{run} routing --top-k 3"), &["`indices`", "--top-k"]);
    sandbox.fails(64, &format!("{run} routing --renormalize"), &["given weights"]);
    sandbox.fails(1, &format!("{run} indices=routing w_router=in:x"), &["`indices`", "`w_router`"]);
    for bad in [5, -2] {
        route(&[4, -1, 0, bad]);
        sandbox.fails(1, &format!("{run} routing"), &["`indices`", &format!("[1, 1] is {bad}")]);
    }
}

#[test]
fn plain_weights_select_the_usual_cases() {
    let sandbox = Sandbox::new();
    let list =
        |flags: &str| sandbox.exits(0, &format!("bench moe --preset full --list --tokens 8 {flags}")).stdout;
    for flags in ["--weights plain", "--case weights=plain", "--d 100 --intermediate 50 --case plain"] {
        assert!(list(flags).lines().count() == 1 && list(flags).contains("weights=plain"), "{}", list(flags));
    }
    assert_eq!(list("--weights q6_k,plain --family gpt_oss").lines().count(), 2);
    sandbox.fails(64, "bench moe --preset full --list --weights q4_k --d 100", &["multiple of 256"]);
}
