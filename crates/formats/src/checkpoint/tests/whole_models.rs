//! Tensors by name and the configuration's keys, of any family.

use serde_json::json;
use wgsparse_gpu::{HostTensor, TensorFault, WeightFormat};
use wgsparse_ops::moe::Parameter::{Down, Gate, Up};

use super::*;

const EXPERTS: &str = "model.layers.1.mlp.experts";

fn decoded(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    checkpoint.tensor(name).unwrap().decode(DType::F32).unwrap().to_f32()
}

#[test]
fn a_dense_model_opens_and_only_its_layers_are_refused() {
    let draft = Draft::of("olmoe").set("model_type", "llama").unset("num_experts");
    let checkpoint = Checkpoint::open(&draft).unwrap();
    assert_eq!((checkpoint.family(), checkpoint.layers()), ("llama", 2));
    assert_refused(load(&draft), &["config.json", "`model_type` is \"llama\"; supported: deepseek_v3"]);
    let contents = read_contents(&draft.path(SINGLE));
    assert!(checkpoint.tensor_names().eq(contents.keys()));
    for (name, (dtype, shape, bytes)) in contents {
        let dtype = dtype.to_string().to_lowercase().parse().unwrap();
        let weights = checkpoint.tensor(&name).unwrap();
        assert_eq!(
            (weights.format(), weights.dtype(), weights.shape()),
            (WeightFormat::Plain, dtype, &shape[..])
        );
        assert_eq!(
            decoded(&checkpoint, &name),
            HostTensor::from_bytes(dtype, &shape, bytes).unwrap().to_f32()
        );
    }

    let bare = draft.unset("model_type").unset("num_hidden_layers");
    let checkpoint = Checkpoint::open(&bare).unwrap();
    assert_eq!((checkpoint.family(), checkpoint.layers()), ("", 0));
    assert_refused(load(&bare), &["`model_type` is missing"]);
}

#[test]
fn every_listed_tensor_can_be_taken() {
    for name in ["deepseek_v3_fp8", "gpt_oss_mxfp4", "qwen3_moe", "qwen3moe_q4_k_m.gguf", PARTS[0]] {
        let checkpoint = Checkpoint::open(fixture(name)).unwrap();
        assert!(checkpoint.tensor_names().count() > 3 && checkpoint.tensor_names().is_sorted());
        for name in checkpoint.tensor_names() {
            assert!(["_scale_inv", "_blocks", "_scales"].iter().all(|part| !name.ends_with(part)), "{name}");
            assert!(
                checkpoint.has_tensor(name)
                    && decoded(&checkpoint, name).iter().all(|value| value.is_finite())
            );
        }
        assert!(!checkpoint.has_tensor("absent"));
        let error = checkpoint.tensor("absent").unwrap_err();
        assert!(matches!(error, Error::InvalidTensor { fault: TensorFault::Missing, .. }), "{error:?}");
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn quantized_tensors_stay_quantized_and_have_the_values_of_their_layer() {
    for (model, name, format, shape, parameter) in [
        ("deepseek_v3_fp8", &*format!("{EXPERTS}.0.up_proj.weight"), WeightFormat::Fp8, &[136, 160][..], Up),
        ("gpt_oss_mxfp4", &format!("{EXPERTS}.down_proj"), WeightFormat::Mxfp4, &[6, 64, 96], Down),
        ("qwen3moe_q4_k_m.gguf", "blk.1.ffn_gate_exps.weight", WeightFormat::Q4K, &[3, 256, 256], Gate),
    ] {
        let checkpoint = Checkpoint::open(fixture(model)).unwrap();
        let weights = checkpoint.tensor(name).unwrap();
        assert_eq!((weights.format(), weights.shape()), (format, shape));
        assert_eq!(decoded(&checkpoint, name), values(fixture(model))[&parameter][..shape.iter().product()]);
    }
}

#[test]
fn a_tensor_that_would_be_misread_is_refused() {
    let take = |model, name: &str, change: &dyn Fn(&mut Contents)| {
        Checkpoint::open(Draft::of(model).tensors(change))?.tensor(name)
    };
    let up = format!("{EXPERTS}.0.up_proj.weight");
    let (scales, fp8) = (format!("{up}_scale_inv"), "deepseek_v3_fp8");
    let one = || (Dtype::F32, vec![], vec![0; 4]);
    assert_refused(take(fp8, &up, &|all| drop(all.remove(&scales))), &[&up, "no `_scale_inv`"]);
    assert_refused(take(fp8, &up, &|all| drop(all.insert(scales.clone(), one()))), &[&scales, "[2, 2]"]);
    assert_refused(take("olmoe", &up, &|all| drop(all.insert(scales.clone(), one()))), &[&scales, "F8_E4M3"]);
    assert_refused(take("olmoe", &up, &|all| all.get_mut(&up).unwrap().0 = Dtype::I16), &[&up, "i16"]);
    let down = format!("{EXPERTS}.down_proj");
    for (part, cause) in [("_blocks", "[..., blocks, 16]"), ("_scales", "stored as u8")] {
        let change = |all: &mut Contents| drop(all.insert(format!("{down}{part}"), one()));
        assert_refused(take("gpt_oss_mxfp4", &down, &change), &[part, cause]);
    }
}

#[test]
fn a_shard_is_needed_only_for_its_tensors_and_its_header_is_read_once() {
    let draft = Draft::of("qwen3_moe");
    let index: Value = serde_json::from_slice(&fs::read(draft.path(INDEX)).unwrap()).unwrap();
    let [first, last] = [1, 3].map(|number| format!("model-0000{number}-of-00003.safetensors"));
    let held_by = |shard: &str| -> Vec<_> {
        let homes = index["weight_map"].as_object().unwrap().iter();
        homes.filter(|(_, home)| *home == shard).map(|(name, _)| name.as_str()).collect()
    };
    let (absent, present) = (held_by(&first)[0], held_by(&last));
    let draft = draft.without(&first);
    let checkpoint = Checkpoint::open(&draft).unwrap();
    assert!(checkpoint.has_tensor(absent));
    assert_refused(checkpoint.tensor(absent), &[&first, absent, "missing"]);
    let whole = Checkpoint::open(fixture("qwen3_moe")).unwrap();
    assert_eq!(decoded(&checkpoint, present[0]), decoded(&whole, present[0]));
    let _draft = draft.without(&last);
    assert_eq!(checkpoint.tensor(present[1]).unwrap().shape(), whole.tensor(present[1]).unwrap().shape());
}

#[test]
fn keys_of_a_config_have_the_type_that_is_asked_for() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Scaling {
        factor: f32,
    }
    let draft = Draft::of("olmoe").set("rope_scaling", json!({"factor": 8})).set("clip_qkv", Value::Null);
    let draft = draft
        .json("config.json", |all| *all = json!({"hidden_size": 7, "outer": [1, 2], "text_config": all}));
    let draft = draft.bytes("config.json", |bytes| drop(bytes.splice(..0, "\u{feff}".bytes())));
    let checkpoint = Checkpoint::open(&draft).unwrap();
    assert_eq!(checkpoint.get("hidden_size").unwrap(), Some(32usize));
    assert_eq!(checkpoint.get("outer").unwrap(), Some([1, 2]));
    assert_eq!(checkpoint.get("rope_scaling").unwrap(), Some(Scaling { factor: 8.0 }));
    assert_eq!(["clip_qkv", "absent"].map(|key| checkpoint.get::<f32>(key).unwrap()), [None; 2]);
    assert!(["outer", "clip_qkv"].iter().all(|key| checkpoint.keys().any(|listed| listed == *key)));
    assert_refused(checkpoint.get::<bool>("hidden_size"), &["config.json", "`hidden_size`", "32", "boolean"]);
}

#[test]
fn lists_and_long_texts_of_a_gguf_file_are_read_when_asked_for() {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let key = |name, code: u32, value: &[u8]| [&text(name), &code.to_le_bytes()[..], value].concat();
    let list = |code: u32, count: usize, items: Vec<u8>| {
        [&code.to_le_bytes()[..], &(count as u64).to_le_bytes(), &items].concat()
    };
    let tokens: Vec<_> = (0..20_000).map(|number| format!("é{number}")).collect();
    let template = "{{ message }}".repeat(500);
    let keys = [
        key("general.architecture", 8, &text("gemma")),
        key("tokens", 9, &list(8, tokens.len(), tokens.iter().flat_map(|token| text(token)).collect())),
        key("scores", 9, &list(6, 2, [0.1f32, -3.0].map(f32::to_le_bytes).concat())),
        key("template", 8, &text(&template)),
        key("gemma.block_count", 4, &18u32.to_le_bytes()),
    ];
    let draft = Draft(tempfile::tempdir().unwrap());
    let start = [&b"GGUF\x03\0\0\0"[..], &[0; 8], &(keys.len() as u64).to_le_bytes()].concat();
    fs::write(draft.path("model"), [start, keys.concat()].concat()).unwrap();

    let checkpoint = Checkpoint::open(draft.path("model")).unwrap();
    assert_eq!((checkpoint.family(), checkpoint.layers(), checkpoint.keys().count()), ("gemma", 18, 5));
    assert_eq!(checkpoint.get("tokens").unwrap(), Some(tokens));
    assert_eq!(checkpoint.get("scores").unwrap(), Some([0.1f32, -3.0]));
    assert_eq!(checkpoint.get("template").unwrap(), Some(template));
    assert_refused(checkpoint.get::<u32>("template"), &["`template`", "expected u32"]);
    assert_refused(checkpoint.layer(0, DType::F32, 1), &["gemma", "supported: deepseek2"]);

    let _cut = draft.bytes("model", |bytes| bytes.truncate(1000));
    assert_eq!(checkpoint.get("gemma.block_count").unwrap(), Some(18));
    assert_refused(checkpoint.get::<Vec<String>>("tokens"), &["model", "cut short"]);
}
