//! A flag that would have no effect is a usage error.

use wgsparse::DType;

use crate::support::{Sandbox, indices, random};

#[test]
fn a_subcommand_refuses_the_flags_that_it_would_pass_over() {
    let sandbox = Sandbox::new().without_drivers();
    let device = ["--adapter 0", "--backend vulkan", "--tier portable", "--tuning t", "--no-tuning"];
    let sigma = "run sigma-schedule --steps 2 --shift 3 --output y --reference";
    for (command, flags) in [
        ("compare a b", &device[..]),
        ("report a --csv c", &device),
        (sigma, &device),
        ("devices", &["--tuning t", "--no-tuning", "--tier matrix"]),
        ("tune --output o", &["--tuning t", "--no-tuning"]),
        (
            "check --list",
            &["--json j", "--csv c", "--markdown m", "--seed 1", "--tier portable", "--all-adapters"],
        ),
        ("bench --list", &["--json j", "--mode hot", "--samples 1", "--warmup 0", "--tuning t"]),
        ("report a --csv c", &["--baseline A"]),
        (sigma, &["--dtype f16", "--input x"]),
        ("check --list csr --op softmax", &["--k 8"]),
        ("check --list attention --mask causal", &["--window 8", "--block 16", "--density 0.5"]),
        ("check --list blocksparse --layout diagonal", &["--density 0.5"]),
        ("check --list dense --m 1 --n 2 --k 3", &["--size 8"]),
        ("check --list ffn --variant dense", &["--samples-per-group 2"]),
    ] {
        for flag in flags {
            sandbox.fails(64, &format!("{command} {flag}"), &[flag.split(' ').next().unwrap(), "no effect"]);
        }
    }
    sandbox.fails(64, &format!("--tier portable {sigma}"), &["--tier", "no effect"]);
    sandbox.exits(0, &format!("{sigma} --tier auto --backend auto"));
    sandbox.exits(0, "check --list blocksparse --layout diagonal,random --density 0.5");
    sandbox.exits(0, "check --list ffn --variant dense --f 1 --group-size 1 --active-groups 1");
    sandbox.fails(64, "check --list dense --case f16 --case f17", &["`f17`"]);
    sandbox.fails(64, "check --list attention --mask none --variant fused,unfused", &["variant unfused"]);
}

#[test]
fn an_operator_refuses_the_flags_that_its_inputs_make_idle() {
    let sandbox = Sandbox::new();
    let a = random(DType::F32, &[2, 2], 0);
    sandbox.write("in", &[("a", &a), ("b", &a), ("sizes", &indices(&[2])), ("indices", &indices(&[0]))]);
    for (arguments, flag) in [
        ("grouped-gemm --layout tn", "--schedule padded"),
        ("grouped-gemm --layout tt", "--schedule persistent"),
        ("grouped-gemm --layout tn", "--ignore offs"),
        ("sparse-ffn", "--samples-per-group 2"),
    ] {
        let parts = [flag.split(' ').next().unwrap(), "no effect"];
        sandbox.fails(64, &format!("run {arguments} {flag} --input in --output y"), &parts);
    }
    assert_eq!(
        sandbox.run("grouped-gemm --layout tn --schedule auto --input in --reference")["c"].shape(),
        [1, 2, 2]
    );
}
