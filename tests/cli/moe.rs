use wgsparse::DType;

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
