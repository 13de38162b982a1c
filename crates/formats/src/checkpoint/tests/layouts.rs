//! Stored tensors come out in our layout.

use wgsparse_gpu::{HostTensor, WeightFormat};
use wgsparse_ops::moe::Parameter::*;

use super::*;

#[test]
fn blocks_decode_to_the_values_of_gguf() {
    let checkpoint = Checkpoint::open(fixture("blocks.gguf")).unwrap();
    let expected = read_contents(&fixture("blocks.expected.safetensors"));
    assert_eq!((checkpoint.tensor_names().count(), expected.len()), (26, 26));
    for (name, (_, shape, bytes)) in expected {
        let (weights, format) =
            (checkpoint.tensor(&name).unwrap(), name.trim_end_matches(".random").parse().unwrap());
        assert_eq!((weights.format(), weights.shape()), (format, &shape[..]));
        let blocks = weights.read(0..weights.rows()).unwrap();
        let decoded = HostWeights::from_blocks(format, &shape, blocks).unwrap().decode(DType::F32).unwrap();
        let expected = HostTensor::from_bytes(DType::F32, &shape, bytes).unwrap();
        assert_eq!(decoded.to_f32(), expected.to_f32(), "{name}");
    }
}

#[test]
fn a_router_keeps_its_precision_whatever_the_tokens_type() {
    for name in ["qwen2_moe", "qwen2moe.gguf", "qwen3moe_q4_k_m.gguf", "deepseek_v3_fp8"] {
        for dtype in DType::FLOATS {
            let (config, stored) = Checkpoint::open(fixture(name)).unwrap().layer(1, dtype, 1).unwrap();
            let specs: Parameters<_> = config.parameters().into_iter().collect();
            let routers = || [Router, SharedRouter].into_iter().filter(|router| specs.contains_key(router));
            let fits = routers().all(|router| stored[&router].dtype() == dtype);
            let wanted = if fits { dtype } else { DType::F32 };
            assert!(routers().all(|router| specs[&router].dtype == wanted), "{name} {dtype}");
        }
    }
}

#[test]
fn any_rows_are_those_of_the_whole() {
    for name in ["deepseek_v3_fp8", "gpt_oss_mxfp4", "gpt_oss_oblong", "granitemoe", "qwen3next_fused.gguf"] {
        for (parameter, weights) in load(fixture(name)).unwrap().1 {
            let rows = weights.rows();
            let whole = weights.read(0..rows).unwrap();
            for count in [1, 7, 131] {
                let piece = |first| weights.read(first..rows.min(first + count)).unwrap();
                assert!((0..rows).step_by(count).flat_map(piece).eq(whole.clone()), "{name} {parameter:?}");
            }
        }
    }
}

/// Stored rows as long as the published ones are read in pieces, which the fixtures' are not.
#[test]
fn wide_transposed_experts_are_read_by_their_columns() {
    let (experts, d, i) = (8, 48, 700);
    let ramp = |shape: Vec<usize>| {
        let bytes = (0..shape.iter().product()).flat_map(|at: usize| (at as f32).to_le_bytes()).collect();
        (Dtype::F32, shape, bytes)
    };
    let draft = Draft::of("gpt_oss_oblong").set("intermediate_size", i).tensors(|all| {
        let mut put = |name, shape| all.insert(format!("model.layers.1.mlp.experts.{name}"), ramp(shape));
        put("gate_up_proj", vec![experts, d, 2 * i]);
        put("gate_up_proj_bias", vec![experts, 2 * i]);
        put("down_proj", vec![experts, i, d]);
    });
    let parameters = load(&draft).unwrap().1;
    for (matrix, bias, odd) in [(Gate, GateBias, 0), (Up, UpBias, 1)] {
        for rows in [0..1, 5..90, 690..1500, experts * i - 1..experts * i] {
            let at = |row: usize, col: usize| ((row / i * d + col) * 2 * i + row % i * 2 + odd) as f64;
            let expected: Vec<_> = rows.clone().flat_map(|row| (0..d).map(move |col| at(row, col))).collect();
            assert_eq!(parameters[&matrix].values(rows).unwrap(), expected);
        }
        let expected: Vec<_> = (2 * i..4 * i).map(|at| (2 * at + odd) as f64).collect();
        assert_eq!(parameters[&bias].values(2..4).unwrap(), expected);
    }
}

#[test]
fn fp8_scales_may_have_any_float_type() {
    let with_scales = |dtype, quarter: &[u8]| {
        values(Draft::of("deepseek_v3_fp8").tensors(|all| {
            for (_, tensor) in all.iter_mut().filter(|(name, _)| name.ends_with("_scale_inv")) {
                (tensor.0, tensor.2) = (dtype, quarter.repeat(tensor.1.iter().product()));
            }
        }))
    };
    let expected = with_scales(Dtype::F32, &0.25f32.to_le_bytes());
    assert_eq!(with_scales(Dtype::F64, &0.25f64.to_le_bytes()), expected);
    assert_eq!(with_scales(Dtype::F16, &half::f16::from_f32(0.25).to_le_bytes()), expected);
    assert_eq!(with_scales(Dtype::BF16, &half::bf16::from_f32(0.25).to_le_bytes()), expected);
    assert_eq!(with_scales(Dtype::F8_E8M0, &[125]), expected);
}

#[test]
fn plain_tensors_keep_their_types() {
    let parameters = load(fixture("qwen2moe.gguf")).unwrap().1;
    assert_eq!(
        [Router, Gate, Down].map(|name| parameters[&name].dtype()),
        [DType::F32, DType::F16, DType::Bf16]
    );
}

#[test]
fn a_quantized_router_is_decoded() {
    let draft = Draft::of("deepseek_v3_fp8").tensors(|all| {
        let (name, one) = ("model.layers.1.mlp.gate.weight", 0x38);
        all.insert(name.into(), (Dtype::F8_E4M3, vec![4, 160], vec![one; 640]));
        let scales = [2f32, 3.0].map(f32::to_le_bytes).concat();
        all.insert(format!("{name}_scale_inv"), (Dtype::F32, vec![1, 2], scales));
    });
    let router = &load(&draft).unwrap().1[&Router];
    assert_eq!((router.format(), router.dtype()), (WeightFormat::Plain, DType::F32));
    assert_eq!(router.values(3..4).unwrap(), [&[2.0; 128][..], &[3.0; 32]].concat());
}

#[test]
fn weights_are_read_only_when_asked_for() {
    let draft = Draft::of("olmoe");
    let parameters = load(&draft).unwrap().1;
    let _cut = draft.bytes(SINGLE, |bytes| bytes.truncate(100));
    assert_refused(parameters[&Gate].decode(DType::F32), &[SINGLE, "cut short"]);
}
