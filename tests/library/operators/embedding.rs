//! The embedding.

use wgsparse::WeightFormat::{self, *};
use wgsparse::embedding::{Config, Embedding, EmbeddingKernels};
use wgsparse::{Context, DType, HostTensor, HostWeights};
use wgsparse_gpu::with;
use wgsparse_reference::{Sources, embedding};

use crate::support::{self, Outcome, assert_error};

#[track_caller]
fn check(context: &Context, config: &Config, shape: &[usize], ids: &[i32]) -> Outcome {
    let table =
        HostWeights::random(config.format, config.dtype, &[config.vocabulary, config.d], 1, 0.5).unwrap();
    let sources =
        Sources::new().with("ids", &HostTensor::from_i32(shape, ids).unwrap()).with_weights("table", &table);
    // Guard regions round rows this short cannot span bindings.
    let is_small = context.capabilities().binding_bytes < 1 << 20;
    let run =
        if is_small { support::unguarded::<EmbeddingKernels> } else { support::guarded::<EmbeddingKernels> };
    run(context, config, &sources).matching([&embedding::expected(config, &table, ids)])
}

#[test]
fn every_format_gives_its_rows_times_the_scale() {
    for &format in WeightFormat::ALL {
        let config = with!(Config::new(DType::Bf16, 48, 512), format, scale = 12.0);
        check(&support::context(), &config, &[4], &[47, 0, 17, 17]);
    }
}

#[test]
fn ids_are_a_row_or_a_column_and_are_clamped() {
    for dtype in DType::FLOATS {
        for shape in [&[5][..], &[5, 1]] {
            check(&support::context(), &Config::new(dtype, 7, 13), shape, &[3, -1, 7, i32::MAX, 1]);
        }
    }
    check(&support::context(), &Config::new(DType::F32, 7, 13), &[0], &[]);
}

#[test]
fn the_table_may_span_more_bindings_than_a_kernel_has() {
    let context = support::with_binding_limit(&support::default_limits_context(), 4096);
    for format in [Plain, Q4K] {
        let ids: Vec<_> = (0..12).map(|token| token * 29).collect();
        let outcome = check(&context, &with!(Config::new(DType::F16, 320, 256), format), &[12], &ids);
        assert!(outcome["table"].bindings().len() > 8 && outcome.spans(&["y"]));
    }
}

#[test]
fn an_empty_vocabulary_is_refused() {
    assert_error(Embedding::new(&support::context(), &Config::new(DType::F32, 0, 4)), &["vocabulary"]);
}
