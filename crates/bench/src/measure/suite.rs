//! What a suite tells the runner: its cases, and how to run and verify each variant.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::pin::Pin;
use std::str::FromStr;
use wgsparse_gpu::{
    Context, DType, Error, HostTensor, Op, Operator, Plan, Result, Sequence, Tensor, named_choices,
};
use wgsparse_reference::{Expected, Placed, Verdict};

use super::footprint::Footprint;
use super::results::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preset {
    /// Small ragged sizes in every type: what `check` runs.
    Check,
    /// The rows of `Full` at small sizes.
    Quick,
    Full,
}
named_choices!(Preset, "preset", { Check => "check", Quick => "quick", Full => "full" });

pub struct Suite {
    pub name: &'static str,
    /// The operators of `run` that it times under another name, each with the flags that select it.
    pub operators: &'static [(&'static str, &'static str)],
    /// Its operators on tensors from files.
    #[cfg(feature = "run")]
    pub commands: &'static [crate::run::Command],
    pub mode: Mode,
    /// The last is the one that users run.
    pub variants: &'static [&'static str],
    /// What each dimension means, for `--help`.
    pub flags: &'static [(&'static str, &'static str)],
    /// The cases are every combination of these. Each preset lists the same names.
    pub dimensions: fn(Preset) -> Vec<Dimension>,
    /// Further combinations, each of which replaces some of those dimensions. Its first is its subject: a flag
    /// for that keeps only such grids, or none if it repeats the usual values. Without the flag, their cases that
    /// other flags make invalid are left out.
    /// Where the subject is exhaustive, the grids rank with `dimensions`, and the flag keeps those that list its value.
    pub grids: fn(Preset) -> Vec<Vec<Dimension>>,
    /// Validates a case and describes its inputs. It touches no GPU, and but for reading a user's matrix is
    /// quick at any size.
    pub case: fn(&Dimensions, seed: u32) -> Result<Box<dyn Case>>,
}

/// One axis of a suite, and the flag that sets it.
#[derive(Clone)]
pub struct Dimension {
    pub name: &'static str,
    /// With no values, the dimension is absent from a case unless its flag is given.
    pub values: Vec<String>,
    /// The flag that, where given, decides this dimension instead.
    pub yields_to: Option<&'static str>,
    /// No other values exist, so a flag's value that only another suite or grid lists is left to that one.
    pub is_exhaustive: bool,
    /// Its values are paths, which are kept as they were typed.
    pub is_path: bool,
    /// An earlier dimension, and its values in the cases that lack this one.
    pub absent_where: Option<(&'static str, Vec<String>)>,
}

impl Dimension {
    pub fn new<T: Display>(name: &'static str, values: &[T]) -> Self {
        Self { values: values.iter().map(T::to_string).collect(), ..Self::optional(name) }
    }

    pub fn optional(name: &'static str) -> Self {
        Self {
            name,
            values: Vec::new(),
            yields_to: None,
            is_exhaustive: false,
            is_path: false,
            absent_where: None,
        }
    }

    pub fn exhaustive<T: Display>(name: &'static str, values: &[T]) -> Self {
        Self { is_exhaustive: true, ..Self::new(name, values) }
    }

    pub fn path(name: &'static str) -> Self {
        Self { is_path: true, ..Self::optional(name) }
    }

    pub fn yielding_to(self, flag: &'static str) -> Self {
        Self { yields_to: Some(flag), ..self }
    }

    pub fn absent_where<T: Display>(self, dimension: &'static str, values: &[T]) -> Self {
        Self { absent_where: Some((dimension, values.iter().map(T::to_string).collect())), ..self }
    }
}

/// The values of one case.
#[derive(Clone, Debug, Default)]
pub struct Dimensions(pub BTreeMap<String, String>);

impl Dimensions {
    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |value: &String| {
            value.parse().map_err(|error| Error::invalid(format!("--{name} {value}: {error}")))
        };
        self.0.get(name).map(parse).transpose()
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(format!("--{name} needs a value")))
    }

    /// A size. It is held to 31 bits, so that products of a few sizes cannot overflow unnoticed.
    pub fn size(&self, name: &str) -> Result<usize> {
        let size: usize = self.get(name)?;
        if size > i32::MAX as usize {
            return Err(Error::invalid(format!("--{name} {size}: a size is at most {}", i32::MAX)));
        }
        Ok(size)
    }

    /// A size that a case has only if its flag was given.
    pub fn size_or(&self, name: &str, default: usize) -> Result<usize> {
        if self.0.contains_key(name) { self.size(name) } else { Ok(default) }
    }
}

impl Display for Dimensions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let pairs: Vec<String> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.pad(&pairs.join(" "))
    }
}

/// The useful arithmetic and the least memory traffic of one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
}

/// Plans and compiles one variant. `tune` calls it from several threads, with contexts that force choices.
pub type Prepare = Box<dyn Fn(&Context, &str) -> Result<Trial> + Send + Sync>;

pub trait Case {
    /// Whether one of the suite's variants applies to this case.
    fn has_variant(&self, _variant: &str) -> bool {
        true
    }

    /// Whether a variant is the same whatever this dimension is.
    fn ignores(&self, _dimension: &str, _variant: &str) -> bool {
        false
    }

    /// Quick at any size. The other methods may be called only once it is known to fit.
    fn footprint(&self, variant: &str) -> Footprint;

    fn work(&self, variant: &str) -> Work;

    /// Figures worth printing with the case, such as its group sizes.
    fn facts(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Computes the whole result on the CPU. This is what is timed when there is no adapter.
    fn run_reference(&self) -> Result<()>;

    /// What a variant would compile, without its tensors; nothing if it runs no kernel.
    fn plan(&self, context: &Context, variant: &str) -> Result<Option<Plan>>;

    /// Puts the tensors that the variants share on the GPU.
    fn load(&self, context: &Context) -> Result<Prepare>;
}

/// An async closure that can be boxed.
pub trait Step<T>: Send {
    fn run<'a>(&'a self, context: &'a Context) -> Pin<Box<dyn Future<Output = T> + 'a>>;
}

impl<T: 'static, F: AsyncFn(&Context) -> T + Send> Step<T> for F {
    fn run<'a>(&'a self, context: &'a Context) -> Pin<Box<dyn Future<Output = T> + 'a>> {
        Box::pin(self(context))
    }
}

/// One variant, ready to run.
pub struct Trial {
    /// Absent for a variant that runs no kernel.
    pub plan: Option<Plan>,
    pub job: Job,
    /// The outputs and the float scratch, which are filled with NaN before the accuracy check. Index scratch keeps what the
    /// last call left, as it does between timed calls.
    pub outputs: Vec<Tensor>,
    /// Tensors that the job reads and writes, and what they are reset to before the accuracy check.
    pub initial: Vec<(Tensor, HostTensor)>,
    /// Judges what the job has just produced.
    pub verify: Box<dyn Step<Verdict>>,
}

pub enum Job {
    Device {
        /// Puts the calls together. The runner records them as often as it needs.
        prepare: Box<dyn Fn() -> Result<Sequence> + Send>,
        /// The runs of the operator that they are, by which their time is divided.
        runs: usize,
    },
    /// Does all the work, waits included. It can only be timed by the wall clock.
    Host(Box<dyn Step<Result<()>>>),
    /// Likewise. The time by kernel is that of the calls for the last chunk of tokens.
    Model { run: Box<dyn Step<Result<()>>>, last_chunk: Box<dyn Fn() -> Result<Sequence> + Send> },
}

impl Job {
    pub fn runs(&self) -> usize {
        match self {
            Job::Device { runs, .. } => *runs,
            Job::Host(_) | Job::Model { .. } => 1,
        }
    }
}

impl Trial {
    /// One call by names, whose outputs are each held against their reference.
    pub fn new<O: Operator>(operator: Op<O>, placed: &Placed, expected: Vec<Expected>) -> Self {
        let judged = placed.clone();
        Self::in_turn(operator, vec![placed.clone()], async move |context: &Context| {
            judged.verify(context, &expected).await
        })
    }

    /// A call by names on each copy of the tensors.
    pub fn in_turn<O: Operator>(
        operator: Op<O>,
        copies: Vec<Placed>,
        verify: impl Step<Verdict> + 'static,
    ) -> Self {
        let outputs = copies
            .iter()
            .flat_map(Placed::outputs)
            .filter(|(spec, _)| !spec.is_input)
            .map(|(_, tensor)| tensor);
        Self {
            plan: Some(operator.plan().clone()),
            outputs: outputs.cloned().chain(float_scratch(&operator)).collect(),
            initial: copies.iter().flat_map(Placed::initial).cloned().collect(),
            job: Job::Device {
                runs: copies.len(),
                prepare: Box::new(move || copies.iter().map(|copy| copy.prepare(&operator)).collect()),
            },
            verify: Box::new(verify),
        }
    }

    /// Calls that make one run together, and one output to judge.
    pub fn of_calls(
        plan: Plan,
        output: Tensor,
        expected: Expected,
        prepare: impl Fn() -> Result<Sequence> + Send + 'static,
    ) -> Self {
        Self {
            plan: Some(plan),
            outputs: vec![output.clone()],
            initial: Vec::new(),
            job: Job::Device { runs: 1, prepare: Box::new(prepare) },
            verify: Box::new(async move |context: &Context| expected.verify_on(context, &output).await),
        }
    }
}

pub fn float_scratch<O: Operator>(operator: &Op<O>) -> impl Iterator<Item = Tensor> {
    operator.scratch().filter(|scratch| scratch.dtype() != DType::I32).cloned()
}
