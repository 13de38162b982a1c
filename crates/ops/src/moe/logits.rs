//! The router's product, in f32.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::Config;
use crate::parts::gemm::{Operands, Problem, Product};
use crate::parts::groups::WeightBindings;
use crate::parts::matvec::{self, ThreadWork, Tiling, Tilings, size_class};

/// Up to this many tokens, there would be too few tiles to fill the GPU.
pub(super) const MOST_BY_ROWS: usize = 64;
/// An f32 product has only the FMA loop, whose few tiles leave most of a GPU idle up to this many logits.
/// Its sums are then cut into this many splits of whole steps.
const MOST_SPLIT_LOGITS: usize = 1 << 18;
const SPLITS: usize = 8;
const SPLIT_STEP: usize = 64;
const SUM_THREADS: usize = 128;
const BY_ROWS: Tiling = Tiling::new(1, 128, 1, 2);
const TILINGS: Tilings = Tilings {
    plain: BY_ROWS,
    packed: [BY_ROWS; 2],
    software: BY_ROWS,
    candidates: &[Tiling::new(4, 32, 1, 4), Tiling::new(4, 32, 2, 4), Tiling::new(2, 64, 2, 2)],
};

/// The type of `x`, in a kernel that has the router's type.
#[derive(Clone, Copy, Serialize)]
struct TokenType {
    has_narrow_tokens: bool,
    has_bf16_tokens: bool,
}

pub(super) struct Logits {
    by_rows: (Kernel, Tiling),
    by_tiles: Option<Product>,
    /// For split-K: the kernel that adds the splits up, and their sums.
    splits: Option<(Kernel, Scratch)>,
}

#[derive(Serialize)]
struct SplitConstants {
    threads: usize,
    splits: usize,
}

impl Logits {
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Self> {
        planner.in_dtype(config.router_dtype(), |planner| Self::plan_in_router_dtype(planner, config, tokens))
    }

    fn plan_in_router_dtype(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Self> {
        let Config { experts, d, .. } = *config;
        let token_type = TokenType {
            has_narrow_tokens: config.dtype != planner.dtype(),
            has_bf16_tokens: config.dtype == DType::Bf16,
        };
        let bindings = WeightBindings::plan(planner, "w_router", &[experts, d], [1, 0], [1, 2])?;
        let products = [matvec::Product::new("router", bindings.matrices(&["w_router"]), d)];
        let class = format!("logits of few {}", size_class([tokens, experts, d]));
        let tiling = TILINGS.choose(planner, (tokens <= MOST_BY_ROWS).then_some(class), &products[0], false);
        let shader = Shader::new("logits of few", "moe/few_logits.wgsl");
        let work = ThreadWork { stays_rolled: true, ..ThreadWork::whole_rows(d) };
        let by_rows = (matvec::plan(planner, shader, token_type, &products, tiling, work)?, tiling);

        let is_split = planner.dtype() == DType::F32
            && tokens > MOST_BY_ROWS
            && tokens * experts <= MOST_SPLIT_LOGITS
            && d.is_multiple_of(SPLITS * SPLIT_STEP);
        let count = if is_split { SPLITS } else { 1 };
        let by_tiles = (tokens > MOST_BY_ROWS).then(|| {
            let shader = Shader::new("logits", "moe/logits.wgsl").spanning("w_router", bindings.pieces);
            let problem = Problem::new([tokens, experts, d / count], count);
            let operands = Operands { widens_left: token_type.has_narrow_tokens, ..Operands::default() };
            let product = Product::plan(planner, "logits", (shader, token_type), operands, problem)?;
            product.check_sum(planner, d).map(|()| product)
        });
        let splits = is_split.then(|| {
            let shader = Shader::new("sum logits", "moe/sum_splits.wgsl");
            let kernel =
                planner.kernel(shader.constants(SplitConstants { threads: SUM_THREADS, splits: SPLITS }))?;
            Result::<_>::Ok((
                kernel,
                planner.scratch("partial logits", DType::F32, &[SPLITS * tokens, experts])?,
            ))
        });
        Ok(Self { by_rows, by_tiles: by_tiles.transpose()?, splits: splits.transpose()? })
    }

    pub fn add(&self, call: &mut Call, x: &Tensor, w_router: &Tensor, logits: &Tensor) -> Result<()> {
        let (tokens, experts, (kernel, tiling)) = (x.rows(), w_router.rows(), &self.by_rows);
        let splits = self.splits.as_ref().filter(|_| tokens > MOST_BY_ROWS);
        let count = splits.map_or(1, |_| SPLITS);
        let launch = match self.by_tiles.as_ref().filter(|_| tokens > MOST_BY_ROWS) {
            Some(product) => call.launch(&product.kernel, count * product.tiles(tokens, experts)),
            None => call.launch(kernel, tokens * experts.div_ceil(tiling.tile_rows())),
        };
        launch
            .bind("x", x)
            .bind("w_router", w_router)
            .bind("logits", splits.map_or(logits, |(_, partial)| partial))
            .param("splits", count)
            .param("terms", x.cols() / count)
            .param("tokens", tokens)
            .param("d", x.cols())
            .param("experts", experts)
            .param("first_group", 0u32)
            .param("group_rows", 0u32)
            .add()?;
        let Some((kernel, partial)) = splits else { return Ok(()) };
        let launch = call.launch(kernel, (tokens * experts.div_ceil(4)).div_ceil(SUM_THREADS));
        launch
            .bind("partial", partial)
            .bind("logits", logits)
            .param("tokens", tokens)
            .param("experts", experts)
            .add()
    }
}
