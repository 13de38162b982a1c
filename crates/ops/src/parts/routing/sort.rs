//! A stable counting sort of (token, group) pairs by group.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use crate::parts::gemm::SWIZZLE;
use crate::parts::groups::{Spans, TileMap};

/// The pairs that one workgroup counts.
const BLOCK: usize = 256;
/// Up to this many pairs and groups, comparing all pairs costs less than three more dispatches.
const FEW: usize = 512;

/// The constants of the kernels that include `shaders/routing/pairs.wgsl`.
#[derive(Serialize)]
struct Constants {
    allows_absent: bool,
    block: usize,
    /// These are for the sort of few pairs.
    most_pairs: usize,
    swizzle: usize,
}

pub(crate) struct Sort {
    few: Option<Kernel>,
    count: Kernel,
    total: Kernel,
    place: Kernel,
    counts: Scratch,
    sizes: Scratch,
    /// Takes the tally of a call that wants none.
    spare_tally: Scratch,
    /// Each group's rows in `order`.
    pub spans: Spans,
    /// The pair at each sorted row.
    pub order: Scratch,
    /// The sorted row of each pair.
    pub ranks: Scratch,
}

impl Sort {
    /// The bytes of the largest scratch tensor for each pair.
    pub fn bytes_per_pair(groups: usize) -> usize {
        (4 * groups.next_multiple_of(4)).div_ceil(BLOCK).max(4)
    }

    /// With `allows_absent`, a negative index is no group: its pair is in no group's span, and has the rank
    /// `u32::MAX`. Only a sort that `counts_loads` may be asked for them.
    pub fn plan(
        planner: &mut Planner,
        max_pairs: usize,
        groups: usize,
        allows_absent: bool,
        counts_loads: bool,
    ) -> Result<Self> {
        let shader = |name, path| Shader::new(name, path).dtype(DType::F32);
        let constants = Constants { allows_absent, block: BLOCK, most_pairs: FEW, swizzle: SWIZZLE };
        let over_pairs = |name, path| shader(name, path).constants(&constants);
        let few = over_pairs("sort few pairs", "routing/sort_few.wgsl");
        let count = planner.kernel(over_pairs("count pairs", "routing/count.wgsl"))?;
        planner.check_loops(&count, &[groups.div_ceil(BLOCK)], format_args!("sorting by {groups} groups"))?;
        Ok(Self {
            few: (!counts_loads && groups <= FEW).then(|| planner.kernel(few)).transpose()?,
            count,
            total: planner.kernel(shader("total counts", "routing/total.wgsl"))?,
            spans: Spans::plan(planner, groups, false, 0)?,
            place: planner.kernel(over_pairs("place pairs", "routing/place.wgsl"))?,
            counts: planner.scratch("counts", DType::I32, &[max_pairs.div_ceil(BLOCK), groups])?,
            ranks: planner.scratch("ranks", DType::I32, &[max_pairs])?,
            sizes: planner.scratch("sizes", DType::I32, &[groups])?,
            spare_tally: planner.scratch("tally", DType::I32, &[groups])?,
            order: planner.scratch("order", DType::I32, &[max_pairs])?,
        })
    }

    /// Sorts the pairs of `indices` `[tokens, k]`. `load` gets each group's count, added to it if the flag is set.
    /// Each of `maps`, of which there is at least one, then lists the groups' tiles.
    pub fn add(
        &self,
        call: &mut Call,
        indices: &Tensor,
        load: Option<(&Tensor, bool)>,
        maps: &[&TileMap],
    ) -> Result<()> {
        let (pairs, groups) = (indices.rows() * indices.cols(), self.spans.groups);
        let blocks = pairs.div_ceil(BLOCK);
        let over_pairs = |call: &mut Call, kernel: &Kernel, workgroups| {
            call.launch(kernel, workgroups)
                .bind("indices", indices)
                .bind("counts", &self.counts)
                .bind("ranks", &self.ranks)
                .bind("spans", &self.spans.table)
                .bind("order", &self.order)
                .bind("tiles", &maps[0].tiles)
                .param("tile_rows", maps[0].tile_rows)
                .param("slots", maps[0].slots(pairs))
                .param("pairs", pairs)
                .param("groups", groups)
                .param("k", indices.cols())
                .add()
        };
        let list = |call: &mut Call, maps: &[&TileMap]| {
            maps.iter().try_for_each(|map| map.add(call, &self.spans, pairs))
        };
        if let Some(few) = self.few.as_ref().filter(|_| pairs <= FEW) {
            over_pairs(call, few, pairs.div_ceil(BLOCK) + 1)?;
            return list(call, &maps[1..]);
        }
        over_pairs(call, &self.count, blocks)?;
        let (tally, continues) = load.unwrap_or((&self.spare_tally, false));
        let launch = call
            .launch(&self.total, groups)
            .bind("counts", &self.counts)
            .bind("sizes", &self.sizes)
            .bind("tally", tally);
        launch.param("blocks", blocks).param("continues", continues).add()?;
        self.spans.add(call, &self.sizes, None, pairs, 0)?;
        over_pairs(call, &self.place, blocks)?;
        list(call, maps)
    }
}
