//! The baseline: a pass over memory for each step, as an eager framework runs the gate.

use serde::Serialize;
use wgsparse_gpu::{
    Call, DType, Kernel, Named, Operator, Planner, Result, Scratch, Shader, TensorSpec, row_segments,
};
use wgsparse_ops::gelu_sparse::{Approximate, Config, GeluSparseKernels, Tensors, check_row_loops};

const STEP_THREADS: usize = 256;

#[derive(Serialize)]
struct StatisticsConstants {
    threads: usize,
}

#[derive(Serialize)]
struct StepConstants {
    threads: usize,
    step: &'static str,
    is_tanh: bool,
    skew: usize,
}

pub struct Unfused {
    measure: Kernel,
    steps: Vec<Kernel>,
    statistics: Scratch,
    cutoffs: Scratch,
    /// The steps alternate between these.
    activations: [Scratch; 2],
}

impl Operator for Unfused {
    const NAME: &'static str = "gelu-unfused";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        GeluSparseKernels::signature(config, given)
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        config.check_size(planner)?;
        let threads =
            if config.chunks() > 1024 && planner.capabilities().workgroup_threads >= 512 { 512 } else { 256 };
        let measure = planner.kernel(
            Shader::new("statistics", "gelu_sparse/unfused_statistics.wgsl")
                .constants(StatisticsConstants { threads }),
        )?;
        check_row_loops(planner, &measure, config, threads)?;
        let step = |name| {
            // A constant varies only in the step that uses it, so that the others compile once.
            let constants = StepConstants {
                threads: STEP_THREADS,
                step: name,
                is_tanh: name == "gelu" && config.approximate == Approximate::Tanh,
                skew: if name == "multiply" { config.skew() } else { 0 },
            };
            planner.kernel(Shader::new(name, "gelu_sparse/unfused_step.wgsl").constants(constants))
        };
        let steps = ["cutoff", "subtract", "relu", "gelu", "multiply"].into_iter().map(step);
        let steps = steps.collect::<Result<_>>()?;
        let rows = config.max_rows;
        let statistics = planner.scratch("statistics", DType::F32, &[rows, 2])?;
        let cutoffs = planner.scratch("cutoffs", config.dtype, &[rows, 1])?;
        let mut activation = || planner.scratch("activations", config.dtype, &[rows, config.d]);
        let activations = [activation()?, activation()?];

        Ok(Self { measure, steps, statistics, cutoffs, activations })
    }

    fn dispatch(&self, config: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        let Config { d, std_multiplier, .. } = *config;
        let [odd, even] = &self.activations;
        // Each step reads one of these and writes the next.
        let chain = [&*self.statistics, &*self.cutoffs, odd, even, odd, tensors.y];
        let all: Vec<_> = [tensors.x].into_iter().chain(chain).collect();
        for rows in row_segments(&all, usize::MAX).into_iter().filter(|_| d > 0) {
            let x = tensors.x.row_range(rows.clone());
            let chain = chain.map(|tensor| tensor.row_range(rows.clone()));
            let launch = call.launch(&self.measure, rows.len()).param("width", d);
            launch.bind("x", &x).bind("statistics", &chain[0]).add()?;
            for (kernel, [before, result]) in self.steps.iter().zip(chain.array_windows()) {
                let chunks = result.cols().div_ceil(config.dtype.per_chunk());
                call.launch(kernel, (rows.len() * chunks).div_ceil(STEP_THREADS))
                    .bind("x", &x)
                    .bind("before", before)
                    .bind("result", result)
                    .param("width", d)
                    .param("chunks", chunks)
                    .param("multiplier", std_multiplier)
                    .add()?;
            }
        }
        Ok(())
    }
}
