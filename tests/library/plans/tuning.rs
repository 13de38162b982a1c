//! Stored tuning files still steer the plans of a large GPU.

use serde_json::{Value, json};
use std::collections::BTreeMap;
use wgsparse::attention::{Attention, AttentionConfig};
use wgsparse::blocksparse::{Layout, Matmul, MatmulConfig, Mode};
use wgsparse::ffn::{SparseFfn, SparseFfnConfig};
use wgsparse::{Context, DType};
use wgsparse_gpu::{describe_driver, with};

use crate::support::hopper;

/// The same choices, as each version names them. None is the built-in one, and the last is no longer offered.
const FILES: [&str; 2] = [
    include_str!("../../data/released/tuning-v1-hopper.json"),
    include_str!("../../data/released/tuning-v2.json"),
];

/// What the plans of a few operators choose, by class.
fn chosen(context: &Context) -> BTreeMap<String, String> {
    let opaque = context.with_capabilities(|capabilities| capabilities.has_quad_layout = false);
    let layout = Layout::causal(32, 16).unwrap();
    let matmul = |mode, size| Matmul::inspect(context, &MatmulConfig::new(DType::Bf16, mode, &layout, size));
    let attention = |dtype| AttentionConfig::new(dtype, [4, 16, 1024, 64], [16, 1024]);
    let sparse = with!(attention(DType::Bf16), layout = Some(Layout::diagonal(16, 64).unwrap()));
    let ffn = with!(SparseFfnConfig::new(DType::Bf16, 16384, 512, 4096), group_size = 32, backward = true);
    let plans = [
        SparseFfn::inspect(context, &ffn),
        matmul(Mode::Sdd, 1023),
        matmul(Mode::Sdd, 256),
        matmul(Mode::Dsd, 1023),
        matmul(Mode::Dds, 32768),
        Attention::inspect(context, &attention(DType::Bf16)),
        Attention::inspect(context, &sparse),
        Attention::inspect(&opaque, &attention(DType::F16)),
    ];
    plans
        .into_iter()
        .flat_map(|plan| plan.unwrap().decisions)
        .map(|decision| (decision.class, decision.chosen))
        .collect()
}

#[test]
fn renamed_choices_are_carried_over_and_a_retired_one_is_ignored() {
    let built_in = chosen(&hopper());
    let mut expected: BTreeMap<String, String> = serde_json::from_value(
        serde_json::from_str::<Value>(FILES[1]).unwrap()["devices"][0]["choices"].take(),
    )
    .unwrap();
    let retired = "scores nt 1x16384x1024x512 bf16 matrix";
    assert!(expected.remove(retired).unwrap().ends_with("holding"));
    assert!(expected.len() >= 10 && expected.iter().all(|(class, choice)| built_in[class] != *choice));

    for text in FILES {
        let (context, file) = (hopper(), tempfile::NamedTempFile::new().unwrap());
        let (mut stored, info) = (serde_json::from_str::<Value>(text).unwrap(), context.adapter_info());
        let choices = stored["devices"][0]["choices"].take();
        stored["devices"][0] = json!({ "name": info.name, "driver": describe_driver(info), "backend": info.backend.to_string(), "choices": choices });
        std::fs::write(file.path(), stored.to_string()).unwrap();
        let tuned = chosen(&context.with_tuning(file.path()).unwrap());
        expected.iter().for_each(|(class, choice)| assert_eq!(tuned[class], *choice, "{class}"));
        assert_eq!(tuned[retired], built_in[retired]);
    }
}
