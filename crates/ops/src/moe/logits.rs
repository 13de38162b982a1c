//! The router's product, in f32.

use wgsparse_gpu::{Call, Kernel, Planner, Result, Shader, Tensor};

use super::matvec::{MatvecProduct, Split, Splits, ThreadWork, size_class};
use super::{Config, matvec};
use crate::parts::gemm::{Operands, Problem, Product};
use crate::parts::groups::WeightBindings;

/// Up to this many tokens, too few tiles would walk the whole depth.
const MOST_BY_ROWS: usize = 64;
const BY_ROWS: Split = Split::new(1, 128, 1, 2);
const SPLITS: Splits = Splits {
    plain: BY_ROWS,
    packed: [BY_ROWS; 2],
    software: BY_ROWS,
    candidates: &[Split::new(4, 32, 1, 4), Split::new(4, 32, 2, 4), Split::new(2, 64, 2, 2)],
};

pub(super) struct Logits {
    by_rows: (Kernel, Split),
    by_tiles: Option<Product>,
}

impl Logits {
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Self> {
        planner.in_dtype(config.router_dtype(), |planner| Self::plan_in_router_dtype(planner, config, tokens))
    }

    fn plan_in_router_dtype(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Self> {
        let Config { experts, d, .. } = *config;
        let narrow_tokens = Some(config.dtype).filter(|&dtype| dtype != planner.dtype());
        let bindings = WeightBindings::plan(planner, "w_router", &[experts, d], [1, 0], [1, 2])?;
        let products = [MatvecProduct::new("routed", &bindings, &["w_router"], d)];
        let class = format!("logits of few {}", size_class([tokens, experts, d]));
        let split = SPLITS.choose(planner, (tokens <= MOST_BY_ROWS).then_some(class), &products[0], false);
        let shader = Shader::new("logits of few", "moe/few_logits.wgsl").with("narrow_tokens", narrow_tokens);
        let by_rows = (matvec::plan(planner, shader, &products, split, ThreadWork::whole_rows(d))?, split);

        let by_tiles = (tokens > MOST_BY_ROWS).then(|| {
            let shader = Shader::new("logits", "moe/logits.wgsl")
                .with("narrow_tokens", narrow_tokens)
                .spanning("w_router", bindings.pieces);
            let problem = Problem::new([tokens, experts, d], 1);
            let operands = Operands { widens_left: narrow_tokens.is_some(), ..Operands::default() };
            let product = Product::plan(planner, "logits", shader, operands, problem)?;
            product.check_depth(planner, d).map(|()| product)
        });
        Ok(Self { by_rows, by_tiles: by_tiles.transpose()? })
    }

    pub fn add(&self, call: &mut Call, x: &Tensor, w_router: &Tensor, logits: &Tensor) -> Result<()> {
        let (tokens, experts, (kernel, split)) = (x.rows(), w_router.rows(), &self.by_rows);
        let launch = match self.by_tiles.as_ref().filter(|_| tokens > MOST_BY_ROWS) {
            Some(product) => call.launch(&product.kernel, product.tiles(tokens, experts)),
            None => call.launch(kernel, tokens * experts.div_ceil(split.workgroup_rows())),
        };
        launch
            .bind("x", x)
            .bind("w_router", w_router)
            .bind("logits", logits)
            .param("tokens", tokens)
            .param("d", x.cols())
            .param("experts", experts)
            .param("first_group", 0u32)
            .param("group_rows", 0u32)
            .add()
    }
}
