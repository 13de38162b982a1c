//! Every family's logits against those of transformers, and for GGUF files against those of llama.cpp.

use wgsparse::{Context, DType};
use wgsparse_reference::model as reference;

use super::{data, load, read};
use crate::support::{self, assert_close};

/// The ids, and their true logits.
fn truth(name: &str) -> (Vec<u32>, Vec<f64>) {
    let bytes =
        std::fs::read(data(&format!("{}.expected.safetensors", name.trim_end_matches(".gguf")))).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let logits: Vec<f32> = bytemuck::pod_collect_to_vec(file.tensor("logits").unwrap().data());
    (
        bytemuck::pod_collect_to_vec(file.tensor("ids").unwrap().data()),
        logits.into_iter().map(f64::from).collect(),
    )
}

/// As one prompt, in chunks, and a token at a time.
fn check_on(context: &Context, name: &str, dtype: DType, bound: f64) {
    let (ids, expected) = truth(name);
    let mut model = load(context, &read(&data(name)).unwrap(), dtype, ids.len());
    for step in [ids.len(), 5, 1] {
        println!("{name} in steps of {step}");
        model.truncate(0);
        let logits: Vec<_> = ids.chunks(step).flat_map(|ids| model.logits(ids).unwrap().to_f64()).collect();
        assert_close(&logits, &expected, bound);
    }
}

fn check(name: &str) {
    let (ids, expected) = truth(name);
    assert_close(
        &reference::logits(&read(&data(name)).unwrap(), DType::F32, &ids).unwrap().to_f64(),
        &expected,
        1e-5,
    );
    check_on(&support::context(), name, DType::F32, 1e-5);
}

macro_rules! families {
    ($extension:literal: $($name:ident)+) => {$(
        #[test]
        fn $name() {
            check(concat!(stringify!($name), $extension));
        }
    )+};
}
families!("": llama llama_biased qwen3 qwen3_moe qwen3_moe_fp8 qwen2_moe olmoe mixtral granitemoe gpt_oss gpt_oss_mxfp4);
families!(".gguf": gguf_llama gguf_qwen3 gguf_qwen3_moe gguf_qwen2_moe gguf_olmoe gguf_mixtral gguf_granitemoe gguf_gpt_oss gguf_q4_k_m);

#[test]
#[ignore = "needs time"]
fn needs_time_the_portable_tier_has_bindings_for_every_family() {
    let [_, context] = support::contexts();
    for name in ["gpt_oss", "qwen2_moe", "gguf_q4_k_m.gguf"] {
        check_on(&context, name, DType::F32, 1e-5);
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_narrow_types_are_as_close_as_their_precision_allows() {
    for (dtype, bound) in [(DType::F16, 4e-3), (DType::Bf16, 3e-2)] {
        check_on(&support::context(), "llama_biased", dtype, bound);
    }
}

#[test]
#[ignore = "slow: it emulates the matrix units"]
fn a_real_gpus_kernels_give_the_same_logits_needs_emulation() {
    check_on(&support::quad_layout_context(), "gguf_q4_k_m.gguf", DType::F16, 4e-3);
}
