use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, indices, model_path, random};

const RUN: &str = "run grouped-gemm --output out.safetensors";

fn sandbox_with(sizes: &[i32]) -> Sandbox {
    let sandbox = Sandbox::new();
    let (a, b) = (random(DType::F16, &[20, 9], 0), random(DType::F16, &[3, 5, 9], 1));
    sandbox.write("in", &[("a", &a), ("b", &b), ("sizes", &indices(sizes))]);
    sandbox
}

#[test]
fn every_layout_and_schedule_matches_the_reference() {
    let sandbox = sandbox_with(&[7, 0, 9]);
    sandbox.write("offsets", &[("offsets", &indices(&[1, 8, 10]))]);
    for schedule in ["auto", "padded", "nopad", "persistent"] {
        let arguments = format!("grouped-gemm --input in offsets --schedule {schedule}");
        let c = sandbox.run_beside_reference(&arguments, 5e-4)["c"].to_f32();
        let zero_rows: Vec<usize> = (0..20).filter(|row| c[5 * row..][..5] == [0.0; 5]).collect();
        assert_eq!(zero_rows, [0, 8, 9, 19]);
    }
    for (layout, b, c) in
        [("nn", &[3, 9, 4][..], &[20, 4][..]), ("tn", &[20, 6], &[3, 9, 6]), ("tt", &[6, 20], &[3, 9, 6])]
    {
        sandbox.write("b", &[("b", &random(DType::F16, b, 2))]);
        let outputs =
            sandbox.run_beside_reference(&format!("grouped-gemm --input in b=b --layout {layout}"), 5e-4);
        assert_eq!(outputs["c"].shape(), c);
    }
}

#[test]
fn bad_input_is_named_and_the_old_output_stays() {
    let sandbox = sandbox_with(&[7, 0, 9]);
    let whole = std::fs::read(sandbox.path("in")).unwrap();
    std::fs::write(sandbox.path("cut"), &whole[..whole.len() - 9]).unwrap();
    sandbox.write(
        "bad",
        &[
            ("negative", &indices(&[7, -1, 9])),
            ("excess", &indices(&[7, 5, 9])),
            ("two", &indices(&[7, 5])),
            ("overlapping", &indices(&[0, 3, 10])),
            ("wide", &random(DType::F16, &[3, 5, 10], 1)),
            ("f32", &random(DType::F32, &[3, 5, 9], 1)),
        ],
    );
    std::fs::write(sandbox.path("out.safetensors"), "precious").unwrap();
    for (inputs, parts) in [
        ("in sizes=bad:negative", &["`sizes`", "entry 1 is -1"][..]),
        ("in sizes=bad:excess", &["`sizes`", "entry 2", "20 rows"]),
        ("in sizes=bad:two", &["`sizes`", "[3]"]),
        ("in offsets=bad:overlapping", &["`offsets`", "entry 1 is 3"]),
        ("in b=bad:wide", &["`b`", "[3, 5, 9]"]),
        ("in b=bad:f32", &["`b`", "f16", "f32"]),
        ("a=in b=in", &["`sizes`"]),
        ("in b=bad:absent", &["absent", "overlapping"]),
        ("cut", &["cut"]),
    ] {
        sandbox.fails(1, &format!("{RUN} --input {inputs}"), parts);
    }
    assert_eq!(std::fs::read(sandbox.path("out.safetensors")).unwrap(), b"precious");
    assert_eq!(
        std::fs::read_dir(sandbox.path(""))
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().is_file())
            .count(),
        4
    );
}

#[test]
fn an_output_too_large_for_the_gpu_is_refused() {
    let sandbox = Sandbox::new();
    let (a, b) = (random(DType::F32, &[1 << 20, 0], 0), random(DType::F32, &[1, 1 << 20, 0], 1));
    sandbox.write("in", &[("a", &a), ("b", &b), ("sizes", &indices(&[1]))]);
    sandbox.fails(1, &format!("{RUN} --input in"), &["`c`", "bytes"]);
    assert!(!sandbox.path("out.safetensors").exists());
}

#[test]
fn without_an_adapter_only_the_reference_runs() {
    let sandbox = sandbox_with(&[7, 0, 9]).without_drivers();
    sandbox.fails(1, &format!("{RUN} --input in"), &["--reference"]);
    assert_eq!(sandbox.run("grouped-gemm --input in --reference")["c"].shape(), [20, 5]);
}

#[test]
#[ignore = "needs the model that scripts/test.sh --all downloads"]
fn needs_model_layers_stacked_as_experts_match_the_reference() {
    let sandbox = Sandbox::new();
    let model = sandbox.read(&model_path());
    let layers = [0, 7, 15, 29].map(|layer| &model[&format!("model.layers.{layer}.mlp.gate_proj.weight")]);
    let stacked = layers.iter().flat_map(|layer| layer.bytes().into_owned()).collect();
    let b = HostTensor::from_bytes(DType::Bf16, &[4, 1536, 576], stacked).unwrap();
    let embeddings = model["model.embed_tokens.weight"].bytes()[..48 * 576 * 2].to_vec();
    let a = HostTensor::from_bytes(DType::Bf16, &[48, 576], embeddings).unwrap();
    sandbox.write("in", &[("a", &a), ("b", &b), ("sizes", &indices(&[20, 1, 10, 17]))]);
    let c = &sandbox.run_beside_reference("grouped-gemm --input in", 4e-3)["c"];
    assert!(c.to_f32().iter().any(|value| value.abs() > 0.1));
}
