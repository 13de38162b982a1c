//! Configurations as serde types.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wgsparse::ffn::{DenseFfnConfig, SparseFfnConfig};
use wgsparse::{
    DType, WeightFormat, attention, blocksparse, copy, csr, decode_attention, dense, embedding, gelu_sparse,
    grouped_gemm, linear, moe, rope, sample, sigma_schedule,
};
use wgsparse_gpu::with;
use wgsparse_reference::moe::Family;

#[track_caller]
fn assert_refused<Config: DeserializeOwned>(value: Value, cause: &str) {
    let message = serde_json::from_value::<Config>(value).err().expect("an error").to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

#[track_caller]
fn assert_round_trip<Config: Serialize + DeserializeOwned + PartialEq>(config: Config) {
    let text = serde_json::to_string(&config).unwrap();
    assert!(serde_json::from_str::<Config>(&text).unwrap() == config, "{text}");
    let mut misspelt: Value = serde_json::from_str(&text).unwrap();
    misspelt["dtpye"] = json!("f32");
    assert_refused::<Config>(misspelt, "dtpye");
}

#[test]
fn each_comes_back_equal_and_refuses_an_unknown_field() {
    let dtype = DType::Bf16;
    let layout = blocksparse::Layout::diagonal(16, 4).unwrap();
    let pattern = csr::Pattern::new(5, &[0, 2, 2, 3], &[1, 4, 0]).unwrap();
    assert_round_trip(copy::Config::new(DType::I32));
    assert_round_trip(dense::Config::new(dtype, 1, 2, 3));
    assert_round_trip(gelu_sparse::Config::new(dtype, 1, 2));
    assert_round_trip(sigma_schedule::Config::new(50));
    assert_round_trip(with!(grouped_gemm::Config::new(dtype, 1, 2, 3, 256), format = WeightFormat::Q4K));
    assert_round_trip(Family::DeepseekV3.configure(moe::Config::new(dtype, 1, 16, 32, 64)));
    assert_round_trip(Family::GptOss.configure(moe::Config::new(dtype, 1, 16, 32, 64)));
    assert_round_trip(with!(linear::Config::new(dtype, 1, 2, 3), residual = linear::Residual::InPlace));
    assert_round_trip(embedding::Config::new(dtype, 3, 2));
    let rope = rope::Config::new(dtype, [1, 2, 8], [4, 1], 500.0);
    assert_round_trip(with!(rope.clone(), norm = Some((rope::NormOver::Heads, 1e-6))));
    assert_round_trip(decode_attention::Config::new(rope));
    assert_round_trip(sample::Config::new(3, sample::Sampling::with_temperature(0.7)));
    assert_round_trip(SparseFfnConfig::new(dtype, 8, 64, 512));
    assert_round_trip(DenseFfnConfig::new(dtype, 8, 64, 512));
    assert_round_trip(blocksparse::MatmulConfig::new(dtype, blocksparse::Mode::Dsd, &layout, 8));
    assert_round_trip(blocksparse::SoftmaxConfig::new(dtype, &layout));
    assert_round_trip(csr::SpmmConfig::new(dtype, &pattern, 8));
    assert_round_trip(csr::SddmmConfig::new(dtype, &pattern, 8));
    assert_round_trip(csr::SoftmaxConfig::new(dtype, &pattern));
    let attention = attention::AttentionConfig::new(dtype, [1, 1, 64, 16], [1, 64]);
    assert_round_trip(with!(
        attention,
        layout = Some(layout),
        order = attention::Order::Tokens,
        mask = Some([1, 1])
    ));
}

#[test]
fn patterns_and_layouts_are_validated_as_they_are_read() {
    assert_refused::<csr::Pattern>(json!({ "cols": 2, "indptr": [0, 1], "indices": [2] }), "indices");
    assert_refused::<csr::Pattern>(json!({ "cols": 2, "indptr": [0, 3], "indices": [1] }), "indptr");
    let layout = |block, position| json!({ "block": block, "shape": [1, 2, 2], "positions": [position] });
    assert_refused::<blocksparse::Layout>(layout(24, [0, 0, 0]), "24");
    assert_refused::<blocksparse::Layout>(layout(16, [0, 2, 0]), "within the shape [1, 2, 2]");
}
