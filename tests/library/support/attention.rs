//! Inputs of attention, for the tests of its reference and of its kernels.

use wgsparse::attention::AttentionConfig;
use wgsparse::blocksparse::Layout;
use wgsparse_gpu::{DType, HostTensor, with};
use wgsparse_reference::Expected;
use wgsparse_reference::attention::{Inputs, all_outputs};

use super::random;

#[derive(Clone)]
pub struct Case {
    pub config: AttentionConfig,
    pub q: HostTensor,
    pub k: HostTensor,
    pub v: HostTensor,
    pub d_o: HostTensor,
    pub lengths: Option<Vec<i32>>,
    pub mask: Option<HostTensor>,
    pub sinks: Option<HostTensor>,
}

impl Case {
    /// With the backward pass.
    pub fn random(dtype: DType, q_shape: [usize; 4], [key_heads, keys]: [usize; 2]) -> Self {
        let k_shape = [q_shape[0], key_heads, keys, q_shape[3]];
        let [q, k, v, d_o] = [(q_shape, 0), (k_shape, 1), (k_shape, 2), (q_shape, 3)]
            .map(|(shape, seed)| random(dtype, &shape, seed));
        let config = with!(AttentionConfig::new(dtype, q_shape, [key_heads, keys]), backward = true);
        Self { config, q, k, v, d_o, lengths: None, mask: None, sinks: None }
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    /// With the blocks whose head, row and column `is_stored` accepts.
    pub fn with_layout(&self, block: usize, heads: usize, is_stored: impl Fn([usize; 3]) -> bool) -> Self {
        let [rows, cols] = self.inputs().sizes(self.config.order).map(|size| size.div_ceil(block));
        let places =
            (0..heads * rows * cols).map(|place| [place / cols / rows, place / cols % rows, place % cols]);
        let layout =
            Layout::from_mask(block, [heads, rows, cols], &places.map(is_stored).collect::<Vec<_>>());
        self.with(|case| case.config.layout = Some(layout.unwrap()))
    }

    /// Two sequences under each combination of the rules that hide keys. One layout has an empty row.
    pub fn under_every_mask(&self, block: usize) -> Vec<Self> {
        let is_stored =
            |[head, row, col]: [usize; 3]| (head + 3 * row + col) % 5 != 1 && [head, row] != [1, 0];
        let [shared, by_head] = [1, self.config.heads].map(|heads| self.with_layout(block, heads, is_stored));
        let (layouts, keys) = ([&shared, &by_head, self], self.config.max_keys);
        let under = |rules: usize| {
            layouts[rules / 8].with(|case| {
                case.config.causal = rules & 1 != 0;
                case.config.window = (rules & 2 != 0).then_some(keys / 3 - 1);
                case.lengths = (rules & 4 != 0).then(|| vec![keys as i32 - 7, keys as i32 / 4]);
            })
        };
        (0..24).map(under).collect()
    }

    pub fn inputs(&self) -> Inputs<'_> {
        let Self { q, k, v, lengths, mask, sinks, .. } = self;
        Inputs { q, k, v, lengths: lengths.as_deref(), mask: mask.as_ref(), sinks: sinks.as_ref() }
    }

    pub fn d_o(&self) -> Option<&HostTensor> {
        self.config.backward.then_some(&self.d_o)
    }

    /// o, lse, and with the backward pass the gradients.
    pub fn expected(&self) -> Vec<Expected> {
        all_outputs(&self.config, &self.inputs(), self.d_o())
    }
}
