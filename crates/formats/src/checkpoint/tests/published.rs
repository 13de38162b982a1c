//! Files from other converters and times: each loads as the model is meant, or is refused by name.

use wgsparse_ops::moe::GroupLimit;

use super::*;

/// A GGUF file of whole numbers, floats and texts, and of f32 tensors.
fn gguf(keys: &[(String, Value)], tensors: &[(String, Vec<usize>, Vec<f32>)]) -> Vec<u8> {
    let long = |number: usize| (number as u64).to_le_bytes().to_vec();
    let word = |number: usize| (number as u32).to_le_bytes().to_vec();
    let text = |text: &str| [long(text.len()), text.into()].concat();
    let (mut file, mut data) =
        ([b"GGUF".into(), word(3), long(tensors.len()), long(keys.len())].concat(), vec![]);
    for (key, value) in keys {
        let value = match (value.as_u64(), value.as_f64()) {
            (Some(count), _) => [word(4), word(count as usize)],
            (_, Some(number)) => [word(6), (number as f32).to_le_bytes().into()],
            _ => [word(8), text(value.as_str().unwrap())],
        };
        file.extend([text(key), value.concat()].concat());
    }
    for (name, shape, values) in tensors {
        let sizes = shape.iter().rev().flat_map(|&size| long(size)).collect();
        file.extend([text(name), word(shape.len()), sizes, word(0), long(data.len())].concat());
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        data.resize(data.len().next_multiple_of(32), 0);
    }
    file.resize(file.len().next_multiple_of(32), 0);
    [file, data].concat()
}

/// From the model's D, E and k.
fn keys(architecture: &str, [d, experts, top_k]: [usize; 3], others: Value) -> Vec<(String, Value)> {
    let usual = serde_json::json!({
        "block_count": 2, "feed_forward_length": 3,
        "embedding_length": d, "expert_count": experts, "expert_used_count": top_k,
    });
    let own = [usual, others].into_iter().flat_map(|keys| keys.as_object().unwrap().clone());
    let own = own.map(|(key, value)| (format!("{architecture}.{key}"), value));
    own.chain([("general.architecture".into(), architecture.into())]).collect()
}

fn file_of(bytes: Vec<u8>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn a_router_without_its_group_count_is_recognised_or_refused() {
    let limit = |architecture, sizes, gating: usize, scale: f64, groups: Option<usize>| {
        let mut others = serde_json::json!({"expert_gating_func": gating, "expert_weights_scale": scale});
        groups.into_iter().for_each(|groups| others["expert_group_count"] = groups.into());
        let checkpoint = Checkpoint::open(file_of(gguf(&keys(architecture, sizes, others), &[]))).unwrap();
        checkpoint.description.moe.map(|moe| moe.config.group_limit)
    };
    let v3 = [7168, 256, 8];
    assert_eq!(limit("deepseek2", v3, 2, 2.5, None).unwrap(), Some(GroupLimit { groups: 8, kept: 4 }));
    for (model, architecture, sizes, gating, scale, groups) in [
        ("V3's sizes in one group", "deepseek2", v3, 2, 2.5, Some(1)),
        ("Kimi-K2", "deepseek2", [7168, 384, 8], 2, 2.827, None),
        ("Moonlight", "deepseek2", [2048, 64, 6], 2, 2.446, None),
        ("DeepSeek-V2-Lite", "deepseek2", [2048, 64, 6], 0, 1.0, None),
        ("GLM-4.5", "glm4moe", [5120, 160, 8], 2, 2.5, None),
    ] {
        assert_eq!(limit(architecture, sizes, gating, scale, groups).unwrap(), None, "{model}");
    }
    let missing = ["`deepseek2.expert_group_count` is missing"];
    // DeepSeek-V2, and two that are not known.
    for (sizes, gating, scale) in
        [([5120, 160, 6], 0, 16.0), ([7168, 192, 8], 2, 2.5), ([2048, 256, 8], 2, 2.5)]
    {
        assert_refused(limit("deepseek2", sizes, gating, scale, None), &missing);
    }
    let old = Draft::of(PARTS[0]).rename(PARTS[0], "expert_group_count", "expert_other_count");
    assert_refused(load(old.path(PARTS[0])), &missing);
}

#[test]
fn a_gguf_file_may_have_a_tensor_for_each_expert() {
    // More than ten, so that their names do not sort as their numbers do.
    const EXPERTS: usize = 12;
    let router = ("blk.1.ffn_gate_inp.weight".to_owned(), vec![EXPERTS, 2], vec![1.0; 2 * EXPERTS]);
    let (mut stacked, mut apart) = (vec![router.clone()], vec![router]);
    for (first, part, shape) in [(0, "gate", [3, 2]), (100, "up", [3, 2]), (200, "down", [2, 3])] {
        let all: Vec<f32> = (first..first + 6 * EXPERTS).map(|value| value as f32).collect();
        for (expert, own) in all.chunks(6).enumerate() {
            apart.push((format!("blk.1.ffn_{part}.{expert}.weight"), shape.into(), own.into()));
        }
        stacked.push((format!("blk.1.ffn_{part}_exps.weight"), [&[EXPERTS], &shape[..]].concat(), all));
    }
    let model = |tensors| file_of(gguf(&keys("llama", [2, EXPERTS, 2], serde_json::json!({})), tensors));
    assert_eq!(values(model(&apart)), values(model(&stacked)));
    assert_refused(load(model(&apart[..apart.len() - 1])), &["no tensor", "down.11.weight"]);
}

#[test]
fn weights_that_need_a_transform_are_refused() {
    let rotated = file_of(gguf(&[("prism.hadamard.block_size".into(), 128.into())], &[]));
    assert_refused(Checkpoint::open(&rotated), &["`prism.hadamard.block_size`"]);
    #[cfg(feature = "files")]
    assert_refused(
        crate::files::Inputs::open(&[format!("b={}", rotated.path().display())], None).map(drop),
        &["prism"],
    );

    let packed = Draft::of("olmoe");
    fs::write(packed.path("hadamard_packing.json"), "{}").unwrap();
    assert_refused(Checkpoint::open(&packed), &["hadamard_packing.json"]);

    let (overrides, none) = (serde_json::json!({"1": {"num_experts_per_tok": 1}}), serde_json::json!({}));
    let with = |top: &Value, text: &Value| {
        let draft = Draft::of("olmoe").set("per_layer_config", top.clone());
        Checkpoint::open(draft.set("text_config", serde_json::json!({"per_layer_config": text})))
    };
    assert_refused(with(&overrides, &Value::Null), &["`per_layer_config`"]);
    assert_refused(with(&none, &overrides), &["`per_layer_config`"]);
    with(&Value::Null, &none).unwrap();
}

#[test]
fn pythons_non_finite_numbers_matter_only_where_they_are_used() {
    let with = |model, members: &str| {
        Draft::of(model).bytes("config.json", |bytes| {
            let end = bytes.iter().rposition(|&byte| byte == b'}').unwrap();
            bytes.splice(end..end, format!(", {members}").bytes());
        })
    };
    let unused =
        with("olmoe", r#""a": "\\", "limits": [-Infinity,Infinity], "NaN": NaN, "b": "é \" NaN, Infinity""#);
    assert_eq!(values(&unused), values(fixture("olmoe")));
    let checkpoint = Checkpoint::open(&unused).unwrap();
    assert_eq!(checkpoint.get::<String>("b").unwrap().unwrap(), "é \" NaN, Infinity");
    assert_refused(checkpoint.get::<[f64; 2]>("limits"), &["`limits`", "-Infinity"]);
    for (model, key) in [
        ("deepseek_v3", "routed_scaling_factor"),
        ("gpt_oss", "swiglu_limit"),
        ("olmoe", "norm_topk_prob"),
        ("olmoe", "num_experts_per_tok"),
    ] {
        for word in ["NaN", "Infinity", "-Infinity"] {
            assert_refused(load(with(model, &format!("\"{key}\": {word}"))), &[key, word]);
        }
    }
}

#[test]
fn parts_that_are_not_kept_open_are_read_unless_they_have_changed() {
    const COUNT: usize = 1201;
    let draft = Draft(tempfile::tempdir().unwrap());
    let path = |number: usize| draft.path(&format!("m-{:05}-of-{COUNT:05}.gguf", number + 1));
    let write = |number: usize, length| {
        let keys = [("split.no".into(), number.into()), ("split.count".into(), COUNT.into())];
        let tensor = (number.to_string(), vec![length], vec![number as f32; length]);
        fs::write(path(number), gguf(&keys, &[tensor])).unwrap();
    };
    (0..COUNT).for_each(|number| write(number, 1));
    let checkpoint = Checkpoint::open(path(0)).unwrap();
    let read = |number: usize| Ok(checkpoint.tensor(&number.to_string())?.decode(DType::F32)?.to_f32());
    assert!((0..COUNT).all(|number| read(number).unwrap() == [number as f32]));
    #[cfg(target_os = "linux")]
    {
        let open =
            fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        assert!(open.filter(|file| file.starts_with(&draft)).count() <= 64);
    }
    write(COUNT - 1, 100);
    assert_refused(read(COUNT - 1), &["01201-of", "has changed"]);
}
