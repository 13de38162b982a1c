//! The built-in choice of a kernel's tiling, and the candidates for tuning.

use wgsparse_gpu::{Capabilities, DType, Error, Planner, QUAD_SIDE, Reachable, Result};

use super::AttentionConfig;
use super::role::Role;
use super::schedule::sharing_rows;
use super::tiling::{MainLoop, Tiling};
use crate::parts::long_sums::{CHAIN_ALLOWANCE, longest_matrix_sum};

/// The most rows of a tile.
const TALLEST: usize = 128;
/// From this many query rows, direct tiles still reach every core of a large GPU when they share workgroups.
const MANY_ROWS: usize = 1 << 16;
/// Up to this many query rows, the tallest tiles fill a large GPU at most twice.
const FEW_ROWS: usize = 1 << 15;
/// With half as many rows and up to this many keys, tiles of half the height are faster than splits of the keys.
const FEW_KEYS: usize = 1024;
/// From this many key heads in all, with this many keys in all, decoding is faster without merging.
const MANY_CACHES: [usize; 2] = [64, 1 << 20];
/// lavapipe's time to compile a kernel grows with the square of the head size, to half a minute at 128.
const WIDEST_SOFTWARE_HEAD: usize = 32;

/// The units that a plan's kernels multiply on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Fma,
    /// With the side of a fragment.
    SmemScores(usize),
    RegisterScores,
}

/// The units for all of a plan's kernels.
pub(super) fn choose_family(planner: &mut Planner, config: &AttentionConfig) -> Family {
    let (dtype, capabilities) = (config.dtype, planner.capabilities());
    let seen =
        |count: usize| config.window.filter(|_| config.causal).map_or(count, |window| window.min(count));
    let by_keys = if config.backward { config.sharing() * seen(config.max_queries) } else { 0 };
    let terms = seen(config.max_keys).max(by_keys);
    let reason = match capabilities.fragment_for(dtype) {
        Ok(_) if terms > CHAIN_ALLOWANCE * longest_matrix_sum(dtype) => {
            format!("matrix units would lose accuracy in sums of {terms} terms")
        }
        Ok(_) if capabilities.has_quad_layout => return Family::RegisterScores,
        Ok(_) if capabilities.software && config.head_size > WIDEST_SOFTWARE_HEAD => {
            format!(
                "a software adapter is slow to compile matrix kernels for heads over {WIDEST_SOFTWARE_HEAD}"
            )
        }
        Ok(side) => return Family::SmemScores(side),
        Err(reason) => reason.into(),
    };
    planner.note(format!("{dtype} attention takes the FMA loop: {reason}"));
    Family::Fma
}

/// What a tiling is chosen by.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    family: Family,
    role: Role,
    dtype: DType,
    head_size: usize,
    /// The most rows that can share a tile, as a power of two.
    rows: usize,
    has_many_tiles: bool,
    /// Whether the forward pass is so brief that a dispatch to reduce its splits would count.
    is_short: bool,
}

impl Problem {
    pub fn new(config: &AttentionConfig, family: Family, role: Role, queries: usize) -> Self {
        let AttentionConfig { dtype, batch, heads, head_size, max_keys, .. } = *config;
        let row_count = if role.by_keys() { max_keys } else { queries };
        let sharing: usize = sharing_rows(config, role.by_keys(), row_count).iter().product();
        let (all_rows, caches) = (batch * heads * queries, batch * config.key_heads);
        let has_little_work = match sharing <= QUAD_SIDE {
            true => caches < MANY_CACHES[0] || caches.saturating_mul(max_keys) < MANY_CACHES[1],
            false => all_rows <= FEW_ROWS,
        };
        let is_short = (family, role) == (Family::RegisterScores, Role::Forward)
            && config.layout.is_none()
            && has_little_work;
        let is_halved = is_short && all_rows <= FEW_ROWS / 2 && max_keys <= FEW_KEYS;
        let rows = sharing.clamp(4, if is_halved { TALLEST / 2 } else { TALLEST }).next_power_of_two();
        let has_many = config.layout.is_some() && all_rows >= MANY_ROWS;
        Self { family, role, dtype, head_size, rows, has_many_tiles: false, is_short }
            .with_many_tiles_if(has_many)
    }

    /// Only tiles that are then direct can share a workgroup. A direct tile sums a score in an order of its own,
    /// and the gradients' kernels must agree on every bit of it.
    fn with_many_tiles_if(self, has_many: bool) -> Self {
        let is_direct = self.role == Role::Forward && self.width() <= 128;
        let can_share = is_direct && self.family == Family::RegisterScores && self.rows == QUAD_SIDE;
        Self { has_many_tiles: has_many && can_share, ..self }
    }

    pub fn choose(self, planner: &mut Planner) -> Result<Tiling> {
        let capabilities = planner.capabilities().clone();
        let fits = |tiling: &Tiling| tiling.fits(&capabilities, self.role, self.head_size);
        let best = |problem: Self| problem.preferred(&capabilities).into_iter().find(fits);
        let default =
            best(self).ok_or_else(|| Error::unsupported("no attention tile fits this device's limits"))?;
        let kernel = format!("{} d<={}", self.role.name(), self.width());
        let long = [4, 8, 16, 32, 64, TALLEST]
            .map(|rows| Self { rows, is_short: false, ..self }.with_many_tiles_if(true));
        let short = [8, 16].map(|rows| Self {
            rows,
            is_short: self.role == Role::Forward,
            has_many_tiles: false,
            ..self
        });
        let choices = long.into_iter().chain(short).filter_map(best).collect();
        let reachable = Reachable { family: format!("{kernel} {}", self.dtype), choices };
        let size = if self.has_many_tiles {
            " many tiles"
        } else if self.is_short {
            " short"
        } else {
            ""
        };
        let class = format!("{kernel} rows<={}{size}", self.rows);
        // On some GPUs the matrix units are no faster. The gradients of keys follow the choice for dq.
        let on_fma = best(Self { family: Family::Fma, ..self }).filter(|_| !self.role.by_keys());
        let candidates = self.candidates(default).into_iter().filter(fits).chain(on_fma);
        let chosen = planner.choose_by_rules(class, default, reachable, candidates);
        if chosen.main_loop == MainLoop::Fma && self.family != Family::Fma {
            let reason = if default.main_loop == MainLoop::Fma {
                "no matrix tile fits"
            } else {
                "tuning found it faster"
            };
            planner.note(format!("an attention kernel takes the FMA loop: {reason}"));
        }
        Ok(chosen)
    }

    /// The class of the head size.
    fn width(self) -> usize {
        self.head_size.next_power_of_two().max(64)
    }

    /// Best first. With wide subgroups, most tiles would spill unless they save registers.
    fn preferred(self, capabilities: &Capabilities) -> Vec<Tiling> {
        let saves_registers = capabilities.has_wide_subgroups();
        self.shapes(capabilities).into_iter().map(|tiling| Tiling { saves_registers, ..tiling }).collect()
    }

    fn shapes(self, capabilities: &Capabilities) -> Vec<Tiling> {
        let rows = self.rows;
        match self.family {
            Family::Fma if capabilities.software => vec![Tiling::fma(if rows > 8 { 16 } else { 4 }, 32)],
            // Decoding: more splits only add to their reduction.
            Family::Fma if rows <= 8 && self.role == Role::Forward => {
                [128, 64].map(|step| Tiling { waves: 1, ..Tiling::fma(rows, step) }).into()
            }
            Family::Fma if rows <= 8 => vec![Tiling::fma(rows, 128), Tiling::fma(rows, 64)],
            Family::Fma => vec![Tiling::fma(rows.min(32), 64)],
            Family::SmemScores(side) if capabilities.software => vec![Tiling::smem_scores(16, 16 / side, 16)],
            // Rows this wide may fit shared memory only by 32, and one subgroup's share of the columns would spill.
            Family::SmemScores(_) if capabilities.has_wide_subgroups() && self.width() > 128 => {
                let tiling = |rows| Tiling::smem_scores(rows, rows / QUAD_SIDE, 16);
                vec![tiling(rows.clamp(32, 64)), tiling(32), Tiling::fma(16, 32)]
            }
            Family::SmemScores(_) => {
                let rows = rows.clamp(QUAD_SIDE, 64);
                let tiling = |step| Tiling::smem_scores(rows, rows / QUAD_SIDE, step);
                let step = if rows == 64 && self.width() == 64 { 32 } else { 16 };
                vec![tiling(step), tiling(16), Tiling::smem_scores(QUAD_SIDE, 1, 16), Tiling::fma(16, 32)]
            }
            Family::RegisterScores => vec![self.with_register_scores(), Tiling::smem(QUAD_SIDE, 1, 16)],
        }
    }

    /// Two fragments of rows to a subgroup halve its reads of shared memory, where its registers allow them. Steps
    /// are as long as still leaves a core eight subgroups.
    fn with_register_scores(self) -> Tiling {
        let is_joint = self.role == Role::DkAndDv;
        let [rows, subgroups, step] = match (self.rows, self.width()) {
            (..=16, width @ ..=128) if self.has_many_tiles => return Tiling::direct(1024 / width, 16),
            (..=16, ..=128) if self.is_short => return Tiling::merging(self.rows.max(8), 4, 16),
            // Decoding: more splits only add to their reduction.
            (..=16, ..=128) if self.role == Role::Forward => {
                return Tiling { waves: 1, ..Tiling::direct(1, 16) };
            }
            (..=16, _) => [16, 1, 16],
            (32, 64) if is_joint => [32, 2, 32],
            (32, 64) => [32, 1, 16],
            (32, _) => [32, 2, 16],
            (_, 64) if is_joint => [64, 4, 64],
            (64, ..=128) if !is_joint => [64, 4, 32],
            (64, _) => [64, 4, 16],
            (_, 64) if self.role == Role::Forward => [128, 4, 64],
            (_, 64) => [128, 4, 32],
            (_, 128) if !is_joint && self.role != Role::Dq => [128, 8, 64],
            _ => [128, 8, 32],
        };
        let tiling = Tiling::smem(rows, subgroups, step);
        if self.is_short { Tiling { waves: 1, ..tiling } } else { tiling }
    }

    fn candidates(self, default: Tiling) -> Vec<Tiling> {
        let Tiling { block_m: rows, subgroups, block_n: step, .. } = default;
        let with_rows = |block_m, subgroups| Tiling { block_m, subgroups, ..default };
        let mut candidates = Vec::from([1, 2, 4].map(|waves| Tiling { waves, ..default }));
        candidates.extend(default.saves_registers.then_some(Tiling { saves_registers: false, ..default }));
        let shortest = if default.main_loop == MainLoop::Fma { 32 } else { 16 };
        candidates.extend([step / 2, 2 * step].map(|step| Tiling { block_n: step.max(shortest), ..default }));
        match default.main_loop {
            MainLoop::Fma => candidates.extend([16, 32, 64].map(|rows| with_rows(rows.min(self.rows), 1))),
            MainLoop::Direct if default.merges => {
                candidates.extend([
                    with_rows(rows, 2),
                    with_rows(rows, 8),
                    Tiling { waves: 1, ..Tiling::direct(1, step) },
                ]);
            }
            MainLoop::Direct => {
                candidates.extend([1, 4, 8, 16].map(|workgroup_tiles| with_rows(rows, workgroup_tiles)));
                candidates.push(Tiling::smem(rows, 1, step));
            }
            MainLoop::SmemScores | MainLoop::Smem => {
                let heights = [rows / 2, rows, 2 * rows].into_iter();
                for height in heights.filter(|height| (QUAD_SIDE..=self.rows.max(rows)).contains(height)) {
                    candidates.push(with_rows(height, (height * subgroups / rows).max(1)));
                    candidates.extend([16, 32].map(|own| with_rows(height, height.div_ceil(own))));
                }
            }
        }
        candidates
    }
}
