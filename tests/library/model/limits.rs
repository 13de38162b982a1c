//! Memory: what is refused before loading, and what is chosen by default.

use wgsparse::error::Memory;
use wgsparse::model::{Model, Options};
use wgsparse::sample::Sampling;
use wgsparse::{Context, DType, Error};
use wgsparse_bench::measure::selection::Request;
use wgsparse_bench::measure::suite::Preset;
use wgsparse_bench::suites::SUITES;
use wgsparse_gpu::with;
use wgsparse_reference::model::Shape;

use super::{data, load, options, read};
use crate::support::{self, assert_error};

fn with_memory(bytes: u64) -> Context {
    support::private_context().with_capabilities(|capabilities| capabilities.memory_bytes = Some(bytes))
}

#[test]
fn a_cache_that_does_not_fit_is_refused_with_a_context_that_does() {
    let (context, weights) = (with_memory(8 << 20), read(&data("mixtral")).unwrap());
    let refusal = Model::load(&context, &weights, &options(DType::F32, 1 << 40), |_, _| panic!("it loads"))
        .unwrap_err();
    assert!(
        matches!(&refusal, Error::OutOfMemory(shortage) if shortage.cause.memory == Memory::Gpu),
        "{refusal}"
    );
    assert_eq!(context.allocated_bytes(), 0);

    let message = refusal.to_string();
    let fitting: usize =
        message.split("--context ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert_error(
        options(DType::F32, fitting + 1).resolve(&context, &weights),
        &["for its weights", "would fit"],
    );
    // Long chunks do not fit beside that, so the prompt takes short ones.
    let mut model = load(&context, &weights, DType::F32, fitting);
    assert_eq!(model.generate(&[5; 1100], Sampling::default(), 2).unwrap().map(Result::unwrap).count(), 2);
}

#[test]
fn the_suite_loads_a_model_that_fits_only_once() {
    let request = Request { suites: vec!["model".into()], ..Request::default() };
    let selected = request.select(SUITES, Preset::Quick, 0).unwrap().remove(0);
    let case = (selected.suite.case)(&selected.dimensions, 0).unwrap();
    let context = support::private_context();
    let tight = std::iter::successors(Some(1u64 << 20), |bytes| bytes.checked_add(bytes / 4))
        .map(|bytes| context.with_capabilities(|capabilities| capabilities.memory_bytes = Some(bytes)))
        .find(|context| case.plan(context, "model").is_ok())
        .unwrap();
    let _loaded = case.load(&tight).unwrap();
    assert_error(case.plan(&tight, "model"), &["for its weights"]);
}

#[test]
fn weights_that_do_not_fit_are_refused_at_once() {
    let (context, weights) = (with_memory(8 << 30), Shape::Qwen3A3b.generate(48, 0).unwrap());
    let loaded = Model::load(&context, &weights, &Options::default(), |_, _| panic!("it loads"));
    assert_error(loaded, &["GB for its weights", "no context would fit"]);
}

#[test]
fn the_default_context_is_the_models_own_or_one_that_fits() {
    let mut weights = read(&data("mixtral")).unwrap();
    let default = |context: &Context, weights: &_| {
        with!(Options::default(), dtype = Some(DType::F32))
            .resolve(context, weights)
            .unwrap()
            .context
            .unwrap()
    };
    assert_eq!(default(&support::context(), &weights), 2048);
    weights.architecture.max_positions = 1 << 20;
    assert_eq!(default(&support::context(), &weights), 32768);
    let small = with_memory(8 << 20);
    let positions = default(&small, &weights);
    assert!((4096..16384).contains(&positions), "{positions}");
    load(&small, &weights, DType::F32, positions);
}

#[test]
fn without_matrix_units_the_default_type_is_the_files_own() {
    let [_, context] = support::contexts();
    for (name, dtype) in [("mixtral", DType::Bf16), ("gguf_q4_k_m.gguf", DType::F16)] {
        assert_eq!(
            Options::default().resolve(&context, &read(&data(name)).unwrap()).unwrap().dtype,
            Some(dtype)
        );
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_scratch_memory_does_not_grow_with_the_prompt() {
    let (context, weights) = (support::private_context(), read(&data("mixtral")).unwrap());
    let mut model = load(&context, &weights, DType::F32, 4300);
    let held = [1100, 4300].map(|tokens| {
        model
            .generate(&vec![tokens as u32 % 96; tokens], Sampling::default(), 1)
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        context.allocated_bytes()
    });
    assert_eq!(held[0], held[1]);
}
