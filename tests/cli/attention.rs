use serde_json::Value;
use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, Tensors, indices, model_path, random, relative_error};

/// Writes q, k and v to `in`, and do to `gradient`.
fn sandbox_with(dtype: DType, q_shape: [usize; 4], [key_heads, keys]: [usize; 2]) -> Sandbox {
    let (sandbox, k_shape) = (Sandbox::new(), [q_shape[0], key_heads, keys, q_shape[3]]);
    let [q, k, v, d_o] = [(q_shape, 0), (k_shape, 1), (k_shape, 2), (q_shape, 3)]
        .map(|(shape, seed)| random(dtype, &shape, seed));
    sandbox.write("in", &[("q", &q), ("k", &k), ("v", &v)]);
    sandbox.write("gradient", &[("do", &d_o)]);
    sandbox
}

#[test]
fn each_mask_and_the_gradients_match_the_reference() {
    let sandbox = sandbox_with(DType::F16, [2, 4, 21, 24], [2, 37]);
    let layout = HostTensor::from_i32(&[1, 2, 3], &[1, 0, 1, 1, 1, 0]).unwrap();
    sandbox.write("mask", &[("layout", &layout), ("lengths", &indices(&[37, 25]))]);
    let outputs = sandbox.run_beside_reference("attention --causal --window 9 --scale -0.5 --input in", 2e-3);
    assert!(outputs.keys().eq(["lse", "o"]));
    assert_eq!((outputs["lse"].dtype(), outputs["lse"].shape()), (DType::F32, &[2, 4, 21][..]));
    let outputs = sandbox.run_beside_reference("attention --block 16 --input in mask gradient", 2e-3);
    assert!(outputs.keys().eq(["dk", "dq", "dv", "lse", "o"]));
    assert_eq!(outputs["dk"].shape(), [2, 2, 37, 24]);
}

#[test]
fn the_options_and_their_gradients_are_those_of_pytorch() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("in"), include_bytes!("../data/attention/options.safetensors")).unwrap();
    let expected = sandbox.read("in");
    for how in ["--reference", "", "--tier portable"] {
        let outputs =
            sandbox.run(&format!("attention --order tokens --softcap 1.5 --causal --input in {how}"));
        assert!(outputs.keys().eq(["dk", "dq", "dsinks", "dv", "lse", "o"]));
        for (name, output) in outputs {
            let wanted = &expected[&format!("torch.{name}")];
            assert!(
                output.shape() == wanted.shape() && relative_error(&output, wanted) < 5e-6,
                "{how}: {name}"
            );
        }
    }
}

#[test]
fn the_flags_and_the_mask_tensors_decide_which_keys_a_row_sees() {
    // With a scale of zero each key weighs 1, so exp(lse) counts the keys.
    let sandbox = sandbox_with(DType::F32, [1, 1, 3, 8], [1, 40]);
    sandbox.write("lengths", &[("lengths", &indices(&[2]))]);
    sandbox.write("layout", &[("layout", &HostTensor::from_i32(&[1, 3], &[1, 0, 1]).unwrap())]);
    let shown = Vec::from_iter((0..3 * 40).map(|at| i32::from(at % 40 < 5 * (at / 40))));
    sandbox.write("mask", &[("mask", &HostTensor::from_i32(&[1, 1, 3, 40], &shown).unwrap())]);
    for (arguments, counts) in [
        ("mask", [0.0, 5.0, 10.0]),
        ("", [40.0; 3]),
        ("--causal", [38.0, 39.0, 40.0]),
        ("--window 5", [7.0, 6.0, 5.0]),
        ("lengths --causal", [0.0, 1.0, 2.0]),
        ("layout --block 16 --causal", [22.0, 23.0, 24.0]),
    ] {
        for how in ["--reference", ""] {
            let run =
                format!("run attention --scale 0 --output out.safetensors --input in {arguments} {how}");
            assert!(!sandbox.exits(0, &run).stderr.contains("overflow"), "{run}");
            let lse = sandbox.read("out.safetensors")["lse"].to_f32();
            assert!(
                lse.iter().zip(counts).all(|(lse, count)| (lse.exp() - count).abs() < 1e-3),
                "{run}: {lse:?}"
            );
        }
    }
}

#[test]
fn every_size_but_d_may_be_zero() {
    for (q_shape, key_sizes) in [
        ([0, 2, 3, 8], [1, 5]),
        ([1, 0, 3, 8], [0, 5]),
        ([1, 0, 3, 8], [2, 5]),
        ([1, 2, 0, 8], [1, 5]),
        ([1, 2, 3, 8], [1, 0]),
    ] {
        let sandbox = sandbox_with(DType::F32, q_shape, key_sizes);
        for how in ["--reference", ""] {
            let outputs = sandbox.run(&format!("attention --causal --input in gradient {how}"));
            assert_eq!((outputs["o"].shape(), &outputs["dk"].shape()[1..3]), (&q_shape[..], &key_sizes[..]));
            for (name, output) in outputs {
                let empty = if name == "lse" { f32::NEG_INFINITY } else { 0.0 };
                assert!(output.to_f32().iter().all(|&value| value == empty), "{q_shape:?} {how}: {name}");
            }
        }
    }
}

#[test]
fn bad_input_is_named_with_what_is_allowed() {
    let sandbox = sandbox_with(DType::F16, [2, 4, 21, 24], [2, 37]);
    let floats = |shape: &[usize]| random(DType::F16, shape, 0);
    sandbox.write(
        "bad",
        &[
            ("long", &indices(&[37, 38])),
            ("negative", &indices(&[-1, 0])),
            ("one", &indices(&[5])),
            ("square", &HostTensor::from_i32(&[1, 2, 2], &[1; 4]).unwrap()),
            ("flat", &floats(&[21, 24])),
            ("three_heads", &floats(&[2, 3, 37, 24])),
            ("counts", &HostTensor::from_i32(&[1, 1, 21, 37], &[2; 21 * 37]).unwrap()),
            ("short", &floats(&[1, 1, 21, 36])),
            ("narrow", &floats(&[2, 2, 37, 20])),
        ],
    );
    for (arguments, parts) in [
        ("lengths=bad:long", &["`lengths`", "entry 1 is 38", "0 to the 37"][..]),
        ("lengths=bad:negative", &["`lengths`", "entry 0 is -1"]),
        ("lengths=bad:one", &["`lengths`", "[2]"]),
        ("layout=bad:square --block 16", &["`layout`", "[4 or 1, 2, 3]"]),
        ("layout=bad:square --block 24", &["16, 32, 64 or 128"]),
        ("layout=bad:square", &["`layout`", "--block"]),
        ("--block 16", &["`layout`", "missing"]),
        ("mask=bad:flat", &["`mask`", "[Z or 1, H or 1, M, N]"]),
        ("mask=bad:three_heads", &["`mask`", "[2, 3]", "H is 4"]),
        ("mask=bad:short", &["`mask`", "[1, 1, 21, 37]"]),
        ("mask=bad:counts", &["`mask`", "holds 2", "0 and 1"]),
        ("sinks=bad:flat", &["`sinks`", "[4]"]),
        ("--softcap -1", &["soft cap"]),
        ("q=bad:flat --order tokens", &["`q`", "[Z, M, H, d]"]),
        ("--window 0", &["at least 1"]),
        ("--scale inf", &["finite"]),
        ("q=bad:flat", &["`q`", "[Z, H, M, d]"]),
        ("q=bad:narrow", &["multiple of 8"]),
        ("k=bad:three_heads", &["G is 3 and H is 4"]),
        ("k=bad:narrow", &["`k`", "[2, 2, 37, 24]"]),
        ("v=bad:three_heads", &["`v`", "[2, 2, 37, 24]"]),
        ("do=bad:narrow", &["`do`", "[2, 4, 21, 24]"]),
    ] {
        for how in ["--reference", ""] {
            sandbox.fails(
                1,
                &format!("run attention --output out.safetensors --input in {arguments} {how}"),
                parts,
            );
        }
    }
    assert!(!sandbox.path("out.safetensors").exists());
}

#[test]
fn a_mask_keeps_its_own_cases_and_dimensions() {
    let sandbox = Sandbox::new();
    let list =
        |flags: &str| sandbox.exits(0, &format!("bench attention --preset full --list {flags}")).stdout;
    for (flags, cases, windows, blocks) in [
        ("--mask causal", 6, 0, 0),
        ("--mask none,window", 3, 2, 0),
        ("--mask random --block 128", 4, 0, 4),
        ("--window 512,256", 19, 4, 8),
        ("--variant unfused", 6, 1, 4),
    ] {
        let listed = list(flags);
        let counts = ["mask=", "window=", "block="].map(|term| listed.matches(term).count());
        assert_eq!(counts, [cases, windows, blocks], "{flags}\n{listed}");
    }
    sandbox.fails(64, "bench attention --mask band", &["--mask band"]);
    sandbox.fails(64, "bench attention --mask random --block 24", &["16, 32, 64 or 128"]);
    sandbox.fails(64, "bench attention --mask none --variant unfused", &["the variant unfused"]);
}

#[test]
fn the_suite_counts_visible_pairs() {
    let sandbox = Sandbox::new();
    let sizes = "--heads 1 --key-heads 1 --queries 48 --keys 48 --d 8 --dtype f16";
    sandbox
        .exits(0, &format!("bench attention {sizes} --mask window --window 16 --samples 2 --json out.json"));
    let results = sandbox.read_json("out.json");
    let figures = |row: &Value| {
        assert!(row["timing"].is_object(), "{row}");
        (row["variant"].to_string(), row["flops"].as_f64().unwrap(), row["bytes"].as_f64().unwrap())
    };
    // A triangle has 136 pairs. The band has three of them, and the window one and then 32 full rows.
    let (band, window, bytes) = (3.0 * 136.0, 136.0 + 32.0 * 16.0, 4.0 * 48.0 * 8.0 * 2.0);
    let wanted = [
        ("unfused", 4.0 * band, bytes),
        ("fused", 4.0 * window, bytes),
        ("fused", 14.0 * window, 2.0 * bytes),
    ];
    assert_eq!(
        results["rows"].as_array().unwrap().iter().map(figures).collect::<Vec<_>>(),
        wanted.map(|(variant, flops, bytes)| (format!("{variant:?}"), 8.0 * flops, bytes))
    );
}

/// SmolLM2's first layer: the embeddings of `tokens`, normalised, projected, and for q and k rotated.
fn first_layer(model: &Tensors, projection: &str, tokens: &[usize]) -> HostTensor {
    const WIDTH: usize = 576;
    const HEAD_SIZE: usize = 64;
    const ROTARY_BASE: f32 = 100_000.0;
    let weights = |name: &str| model[&format!("model.{name}.weight")].to_f32();
    let (embeddings, gains) = (weights("embed_tokens"), weights("layers.0.input_layernorm"));
    let normalised = |token: &usize| {
        let x = &embeddings[token * WIDTH..][..WIDTH];
        let size = (x.iter().map(|x| x * x).sum::<f32>() / WIDTH as f32 + 1e-5).sqrt();
        x.iter().zip(&gains).map(|(x, gain)| x / size * gain).collect::<Vec<_>>()
    };
    let inputs: Vec<_> = tokens.iter().map(normalised).collect();
    let (matrix, mut values) = (weights(&format!("layers.0.self_attn.{projection}_proj")), Vec::new());
    for head in matrix.chunks(HEAD_SIZE * WIDTH) {
        for (position, x) in inputs.iter().enumerate() {
            let mut row: Vec<f32> =
                head.chunks(WIDTH).map(|weights| weights.iter().zip(x).map(|(w, x)| w * x).sum()).collect();
            for (low, high) in (0..HEAD_SIZE / 2).zip(HEAD_SIZE / 2..).filter(|_| projection != "v") {
                let (sin, cos) =
                    (position as f32 / ROTARY_BASE.powf(2.0 * low as f32 / HEAD_SIZE as f32)).sin_cos();
                (row[low], row[high]) = (row[low] * cos - row[high] * sin, row[high] * cos + row[low] * sin);
            }
            values.extend(row);
        }
    }
    HostTensor::from_f32(
        DType::Bf16,
        &[1, matrix.len() / WIDTH / HEAD_SIZE, tokens.len(), HEAD_SIZE],
        &values,
    )
    .unwrap()
}

#[test]
#[ignore = "needs the model that scripts/test.sh --all downloads"]
fn needs_model_first_layer_matches_the_reference() {
    let sandbox = Sandbox::new();
    let (model, tokens) = (sandbox.read(&model_path()), Vec::from_iter((0..150).map(|n| 250 + n * n % 1009)));
    let [q, k, v] = ["q", "k", "v"].map(|projection| first_layer(&model, projection, &tokens));
    assert_eq!((q.shape(), k.shape()), (&[1, 9, 150, 64][..], &[1, 3, 150, 64][..]));
    sandbox.write("in", &[("q", &q), ("k", &k), ("v", &v), ("do", &random(DType::Bf16, q.shape(), 0))]);
    let outputs = sandbox.run_beside_reference("attention --causal --input in", 1.2e-2);
    // The first token sees only itself, so each head returns its key head's first value.
    let (o, v) = (outputs["o"].to_f32(), v.to_f32());
    for head in 0..9 {
        let mut pairs = o[head * 150 * 64..][..64].iter().zip(&v[head / 3 * 150 * 64..]);
        assert!(pairs.all(|(o, v)| *v != 0.0 && (o - v).abs() <= v.abs() / 100.0), "head {head}");
    }
}
