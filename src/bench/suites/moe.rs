//! A whole MoE layer, at the sizes of Qwen3-30B-A3B.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::routed::{self, LastChoice};
use crate::bench::footprint::Footprint;
use crate::bench::results::Mode;
use crate::bench::suite::{
    Case, Dimension, Dimensions, Job, Prepare, Preset, Suite, Trial, Work, verify_all,
};
use crate::moe::{Config, Moe};
use crate::reference::moe::Layer;
use crate::reference::swiglu::{Block, random_weights};
use crate::resident::moe::Resident;
use crate::{Context, DType, HostTensor, Plan, Result};

pub const SUITE: Suite =
    Suite { name: "moe", operators: &[], mode: Mode::Hot, variants: &["moe"], dimensions, case };

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (tokens, [experts, top_k, d, intermediate]): (&[usize], _) = match preset {
        Preset::Check => (&[3, 50, 610], [13, 3, 141, 75]),
        Preset::Quick => (&[1, 8, 32, 128], [16, 4, 128, 48]),
        Preset::Full => (&[1, 8, 512, 4096], [128, 8, 2048, 768]),
    };
    vec![
        Dimension::new("tokens", tokens),
        Dimension::new("experts", &[experts]),
        Dimension::new("top-k", &[top_k]),
        Dimension::new("d", &[d]),
        Dimension::new("intermediate", &[intermediate]),
        Dimension::new("dtype", if preset == Preset::Check { &DType::FLOATS } else { &[DType::Bf16] }),
    ]
}

struct Workload {
    config: Config,
    block: Block,
    w_router: HostTensor,
    experts_used: OnceLock<usize>,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (dtype, tokens, experts) =
        (dimensions.get("dtype")?, dimensions.size("tokens")?, dimensions.size("experts")?);
    let (d, i) = (dimensions.size("d")?, dimensions.size("intermediate")?);
    let config = Config { top_k: dimensions.size("top-k")?, ..Config::new(dtype, tokens, experts, d, i) };
    config.validate()?;
    let [block_seeds @ .., router_seed] = super::seeds::<5>(seed);
    Ok(Box::new(Workload {
        block: Block::random(dtype, [&[tokens, d], &[experts, i, d], &[experts, d, i]], block_seeds)?,
        w_router: random_weights(dtype, &[experts, d], router_seed)?,
        config,
        experts_used: OnceLock::new(),
    }))
}

impl Workload {
    fn layer(&self) -> Layer {
        Layer::new(&self.config, &self.block, &self.w_router)
    }

    fn experts_used(&self) -> usize {
        *self.experts_used.get_or_init(|| self.layer().choose().into_iter().collect::<HashSet<_>>().len())
    }
}

impl Case for Workload {
    fn footprint(&self, _: &str) -> Footprint {
        let Config { dtype, experts, top_k, .. } = self.config;
        let block = routed::footprint(&self.block, top_k, experts);
        block.input(dtype, self.w_router.shape())
    }

    fn work(&self, _: &str) -> Work {
        let Config { max_tokens, experts, d, intermediate, top_k, .. } = self.config;
        let [tokens, experts, d, i, k, used] =
            [max_tokens, experts, d, intermediate, top_k, self.experts_used()].map(|size| size as f64);
        let bytes = (2.0 * tokens + experts + 3.0 * used * i) * d * self.config.dtype.size() as f64;
        Work { flops: Some(2.0 * tokens * d * (experts + 3.0 * k * i)), bytes: Some(bytes) }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        vec![("experts used", self.experts_used().to_string())]
    }

    fn run_reference(&self) -> Result<()> {
        let layer = self.layer();
        layer.y(&layer.choose()).evaluate().map(drop)
    }

    fn plan(&self, context: &Context, _: &str) -> Result<Option<Plan>> {
        Moe::inspect(context, &self.config).map(Some)
    }

    fn load(&self, mut context: &Context) -> Result<Prepare> {
        let resident = Resident::new(&mut context, &self.config, &self.block, &self.w_router)?;
        let (config, judge) = (self.config.clone(), Arc::new((self.layer(), LastChoice::default())));
        Ok(Box::new(move |context, _| {
            let moe = Moe::new(context, &config)?;
            let (resident, judge) = (resident.clone(), Arc::clone(&judge));
            let (y, indices) = (resident.tensors().y.clone(), resident.tensors().indices.clone());
            Ok(Trial {
                plan: Some(moe.plan().clone()),
                job: Job::Device(Box::new(move || moe.call(&resident.tensors()))),
                outputs: vec![y.clone(), indices.clone()],
                verify: Box::new(move |context| {
                    let (layer, last) = &*judge;
                    let chosen = context.download(&indices)?.to_i32();
                    let expected = last.expected(chosen, |chosen| {
                        layer.verify_choice(chosen).map(|()| vec![layer.y(chosen)])
                    })?;
                    verify_all(context, &[y.clone()].into_iter().zip(expected).collect::<Vec<_>>())
                }),
            })
        }))
    }
}
