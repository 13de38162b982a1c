//! Layers from the files in tests/data/checkpoints, against what transformers and gguf made of them.

use std::path::Path;
use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, Tensors, indices, random, relative_error};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoints");

/// Copies a checkpoint's files in, since the sandbox's arguments cannot hold a path with spaces.
fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        std::fs::create_dir_all(to).unwrap();
        from.read_dir()
            .unwrap()
            .map(Result::unwrap)
            .for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
    } else {
        std::fs::write(to, std::fs::read(from).unwrap()).unwrap();
    }
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    copy(Path::new(DATA), &sandbox.path(""));
    sandbox
}

fn sorted_rows(indices: &HostTensor) -> Vec<i32> {
    let mut values = indices.to_i32();
    values.chunks_mut(indices.shape()[1]).for_each(<[i32]>::sort);
    values
}

fn assert_layer(outputs: &Tensors, expected: &Tensors, tokens: usize, what: &str) {
    let (d, k) = (expected["y"].shape()[1], expected["indices"].shape()[1]);
    let y = HostTensor::from_f32(DType::F32, &[tokens, d], &expected["y"].to_f32()[..tokens * d]).unwrap();
    assert_eq!(sorted_rows(&outputs["indices"]), expected["indices"].to_i32()[..tokens * k], "{what}");
    let error = relative_error(&outputs["y"], &y);
    assert!(error <= 5e-5, "{what}: y is off by {error:e}");
}

#[test]
fn every_family_and_file_form_gives_what_transformers_gave() {
    let sandbox = sandbox();
    let files =
        Path::new(DATA).read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> =
        files.filter_map(|file| Some(file.strip_suffix(".expected.safetensors")?.to_owned())).collect();
    assert_eq!(names.len(), 24);
    for name in names.iter().filter(|name| *name != "blocks") {
        let forms = ["", ".gguf", "-00001-of-00002.gguf"].map(|suffix| format!("{name}{suffix}"));
        let model = forms.iter().find(|form| sandbox.path(form).exists()).unwrap();
        let expected = sandbox.read(&format!("{name}.expected.safetensors"));
        let d = expected["x"].shape()[1];
        // Twelve tokens are sorted by expert, and three are not.
        for (tokens, flags) in [(12, ""), (3, ""), (12, "--reference")] {
            let x = HostTensor::from_f32(DType::F32, &[tokens, d], &expected["x"].to_f32()[..tokens * d])
                .unwrap();
            sandbox.write("x", &[("x", &x)]);
            let arguments = format!("moe --model {model} --layer 1 --input x {flags}");
            assert_layer(&sandbox.run(&arguments), &expected, tokens, &arguments);
        }
    }
}

#[test]
fn the_kernels_decode_every_gguf_format_as_gguf_does() {
    let sandbox = sandbox();
    let identity: Vec<f32> = (0..512 * 512).map(|at| f32::from(at / 512 == at % 512)).collect();
    let x = HostTensor::from_f32(DType::F32, &[512, 512], &identity).unwrap();
    let a = HostTensor::from_f32(DType::F32, &[1024, 512], &identity.repeat(2)).unwrap();
    sandbox.write("in", &[("a", &a), ("sizes", &indices(&[512, 512]))]);
    sandbox.write("tokens", &[("x", &x)]);
    let decoded = sandbox.read("blocks.expected.safetensors");
    assert_eq!(decoded.len(), 26);
    for (key, weights) in decoded {
        // What libggml quantized is two matrices, and the random bytes are one.
        let result = match weights.shape().len() {
            3 => sandbox.run(&format!("grouped-gemm --input in b=blocks.gguf:{key}"))["c"].clone(),
            _ => sandbox.run(&format!("linear --input tokens w=blocks.gguf:{key}"))["y"].clone(),
        };
        let (weights, n) = (weights.to_f32(), result.cols());
        let transposed: Vec<f32> = (0..weights.len())
            .map(|at| weights[(at / (512 * n) * n + at % n) * 512 + at / n % 512])
            .collect();
        let error =
            relative_error(&result, &HostTensor::from_f32(DType::F32, result.shape(), &transposed).unwrap());
        assert!(error <= 2e-7, "{key} is off by {error:e}");
    }
    sandbox.fails(
        1,
        "run grouped-gemm --layout nn --output out.npz --input in b=blocks.gguf:q4_k",
        &["`b`", "layout nt"],
    );
}

#[test]
fn a_model_is_benchmarked_and_is_never_overwritten() {
    let sandbox = sandbox();
    let bench = "bench moe --model qwen3moe_q4_k_m.gguf --layer 1 --tokens 2,20 --dtype f16 --samples 2";
    sandbox.exits(0, &format!("{bench} --json out.json"));
    let results = sandbox.read_json("out.json");
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 2);
    assert!(rows.iter().all(|row| row["status"] == "ok" && row["facts"]["layer"].as_str().unwrap().contains("q4_k q6_k")));

    sandbox.fails(1, &format!("{bench} --json qwen3moe_q4_k_m.gguf"), &["qwen3moe_q4_k_m.gguf"]);
    sandbox.fails(64, &format!("{bench} --experts 4"), &["--experts", "--model"]);
    sandbox.fails(64, "bench moe --model olmoe", &["--layer"]);
    let run = "run moe --model olmoe --layer 1 --input x=olmoe.expected.safetensors";
    sandbox.fails(1, &format!("{run} --output olmoe/model.safetensors"), &["model.safetensors"]);
    for file in ["qwen3moe_q4_k_m.gguf", "olmoe/model.safetensors"] {
        assert!(
            std::fs::read(sandbox.path(file)).unwrap() == std::fs::read(Path::new(DATA).join(file)).unwrap()
        );
    }
}

#[test]
fn what_does_not_go_with_a_model_is_named() {
    let sandbox = sandbox();
    sandbox.write("x", &[("x", &random(DType::F32, &[2, 7], 0))]);
    let run = "run moe --output out.npz --input x --model";
    sandbox.fails(1, &format!("{run} olmoe --layer 1"), &["`x`", "[2, 7]"]);
    sandbox.fails(1, &format!("{run} deepseek_v3 --layer 0"), &["dense"]);
    sandbox.fails(1, &format!("{run} olmoe --layer 1 --input w_up=x"), &["`w_up`", "it takes x"]);
    sandbox.fails(64, &format!("{run} olmoe"), &["--layer"]);
    sandbox.fails(64, &format!("{run} olmoe --layer 1 --top-k 2"), &["--top-k"]);
}

/// Spreads olmoe's tensors over the first shards of so many, and gives the last one's path.
fn shard(sandbox: &Sandbox, count: usize) -> String {
    let mut tensors: Vec<_> = sandbox.read("olmoe/model.safetensors").into_iter().collect();
    let filler = |number| (format!("filler.{number}"), random(DType::F32, &[1], 0));
    tensors.extend((tensors.len()..count).map(filler));
    let mut homes = serde_json::Map::new();
    for (number, (name, tensor)) in tensors.iter().enumerate() {
        sandbox.write(&format!("olmoe/{number}.safetensors"), &[(name, tensor)]);
        homes.insert(name.clone(), format!("{number}.safetensors").into());
    }
    let index = serde_json::json!({"weight_map": homes}).to_string();
    std::fs::write(sandbox.path("olmoe/model.safetensors.index.json"), index).unwrap();
    std::fs::remove_file(sandbox.path("olmoe/model.safetensors")).unwrap();
    format!("olmoe/{}.safetensors", tensors.len() - 1)
}

#[test]
fn no_output_changes_what_a_directory_loads_as() {
    let sandbox = sandbox();
    let absent = shard(&sandbox, 100);
    std::fs::remove_file(sandbox.path(&absent)).unwrap();
    let layer = "moe --reference --model olmoe --layer 1 --input x=olmoe.expected.safetensors";
    let mut outputs = ["model.safetensors", "hadamard_packing.json", "config.json", "0.safetensors"]
        .map(|name| format!("olmoe/{name}"))
        .to_vec();
    outputs.push(absent);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("olmoe/model.safetensors", sandbox.path("link")).unwrap();
        outputs.push("link".into());
    }
    for output in &outputs {
        for operator in [layer, "sigma-schedule --reference --steps 2 --shift 3"] {
            sandbox.fails(
                1,
                &format!("run {operator} --output {output}"),
                &[output, "write to another file"],
            );
        }
    }
    sandbox.exits(0, &format!("run {layer} --output olmoe/y.safetensors"));
    assert_layer(&sandbox.run(layer), &sandbox.read("olmoe.expected.safetensors"), 12, "the shards");
}

#[test]
#[cfg(target_os = "linux")]
fn a_layer_may_have_more_shards_than_files_may_be_open() {
    let (sandbox, mut homes) = (Sandbox::new(), serde_json::Map::new());
    let mut add = |name: String, shape: &[usize]| {
        let (name, shard) = (format!("model.layers.0.mlp.{name}.weight"), homes.len());
        sandbox.write(&shard.to_string(), &[(&name, &random(DType::F32, shape, shard as u32))]);
        homes.insert(name, shard.to_string().into());
    };
    add("gate".into(), &[400, 2]);
    for expert in 0..400 {
        ["gate", "up", "down"].iter().for_each(|part| add(format!("experts.{expert}.{part}_proj"), &[2, 2]));
    }
    let config = r#"{"model_type": "olmoe", "hidden_size": 2, "intermediate_size": 2, "num_experts": 400}"#;
    std::fs::write(sandbox.path("config.json"), config).unwrap();
    let index = serde_json::json!({"weight_map": homes}).to_string();
    std::fs::write(sandbox.path("model.safetensors.index.json"), index).unwrap();
    sandbox.write("x", &[("x", &random(DType::F32, &[3, 2], 0))]);
    let layer = "moe --model . --layer 0 --input x";
    let limited =
        sandbox.command_under("prlimit --nofile=256", &format!("run {layer} --output y")).output().unwrap();
    assert!(limited.status.success(), "{}", String::from_utf8_lossy(&limited.stderr));
    assert!(
        relative_error(&sandbox.read("y")["y"], &sandbox.run(&format!("{layer} --reference"))["y"]) <= 5e-5
    );
}
