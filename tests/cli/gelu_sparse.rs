use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, random};

#[test]
fn run_matches_the_reference_and_keeps_about_one_in_twenty() {
    let sandbox = Sandbox::new();
    sandbox.write("in.safetensors", &[("x", &random(DType::Bf16, &[2, 3, 2 * 1001], 1))]);
    let y = &sandbox.run_beside_reference("gelu-sparse --input in.safetensors", 4e-3)["y"];
    assert_eq!((y.dtype(), y.shape()), (DType::Bf16, &[2, 3, 1001][..]));
    let kept = y.to_f32().iter().filter(|&&value| value != 0.0).count();
    assert!((240..360).contains(&kept), "{kept} of 6006 were kept");
}

#[test]
fn flags_set_the_multiplier_and_the_form() {
    let sandbox = Sandbox::new();
    // μ = 0.5 and σ = 0.5, so a multiplier of −1 puts the cutoff at zero.
    sandbox.write(
        "in.safetensors",
        &[("x", &HostTensor::from_f32(DType::F32, &[4], &[0.0, 1.0, 5.0, 2.0]).unwrap())],
    );
    for (form, gelu_of_one) in [("tanh", 0.841_192), ("none", 0.841_344_7)] {
        let arguments =
            format!("gelu-sparse --input in.safetensors --std-multiplier -1 --approximate {form}");
        let y = sandbox.run_beside_reference(&arguments, 1e-6)["y"].to_f32();
        assert!(y[0] == 0.0 && (y[1] - 2.0 * gelu_of_one).abs() < 1e-6, "{form}: {y:?}");
    }
}

#[test]
fn bad_input_states_what_is_allowed_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("odd.safetensors", &[("x", &random(DType::F32, &[2, 7], 1))]);
    sandbox.write("even.safetensors", &[("x", &random(DType::F32, &[2, 8], 1))]);
    for flag in ["", "--reference"] {
        let run = format!("run gelu-sparse --output out.safetensors {flag}");
        sandbox.fails(1, &format!("{run} --input odd.safetensors"), &["`x`", "must be even", "[2, 7]"]);
        for multiplier in ["nan", "-inf", "1e39"] {
            let arguments = format!("{run} --input even.safetensors --std-multiplier {multiplier}");
            sandbox.fails(1, &arguments, &["multiplier must be finite"]);
        }
        sandbox.fails(64, &format!("{run} --input even.safetensors --approximate erf"), &["tanh, none"]);
    }
    assert!(!sandbox.path("out.safetensors").exists());
}

#[test]
fn bench_times_both_variants_on_the_least_traffic() {
    let sandbox = Sandbox::new();
    sandbox.exits(0, "bench gelu-sparse --tokens 2 --d 100 --samples 3 --json out.json");
    let results = sandbox.read_json("out.json");
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| &row["variant"]).collect::<Vec<_>>(), ["unfused", "fused"]);
    for row in rows {
        assert_eq!(row["case"], serde_json::json!({ "tokens": "2", "d": "100", "dtype": "bf16" }));
        assert_eq!((&row["status"], &row["bytes"]), (&"ok".into(), &1200.0.into()));
    }
}
