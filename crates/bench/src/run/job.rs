//! One call of an operator, whose configuration and inputs are known to fit each other.

use std::sync::Arc;
use wgsparse_gpu::{Context, DType, Error, HostTensor, Operator, Result, TensorSpec};
use wgsparse_reference::{Expected, Failure, Placed, Sources};

use super::Outputs;
use crate::measure::subject::{Subject, subject};

/// The tensor that holds a top-k choice.
pub(super) const CHOICE: &str = "indices";

type Tensors = Vec<(&'static str, HostTensor)>;

type Finish = dyn Fn(&mut Tensors) -> Result<()> + Send + Sync;

/// Gets the inputs. With the choice that the GPU made, it verifies that and goes on from it.
type Reference = dyn Fn(&Sources, Option<&[i32]>) -> Result<Truth, Failure> + Send + Sync;

/// What the CPU reference says of a call's outputs.
pub struct Truth {
    pub expected: Vec<Expected>,
    /// Those that must agree in every bit.
    pub exact: Tensors,
}

impl From<Vec<Expected>> for Truth {
    fn from(expected: Vec<Expected>) -> Self {
        Self { expected, exact: Vec::new() }
    }
}

#[derive(Clone)]
pub struct Job {
    pub subject: Arc<dyn Subject>,
    pub sources: Sources,
    pub specs: Vec<TensorSpec>,
    pub(super) reference: Arc<Reference>,
    /// Outputs that only pass from the forward call to the backward one, and are not kept.
    pub(crate) internal: &'static [&'static str],
    /// Whether the outputs lose their first dimension, because no input had a batch.
    pub(crate) is_unbatched: bool,
    /// What the host does to the outputs.
    pub(crate) finish: Option<Arc<Finish>>,
    /// What the GPU runs in place of `subject`, on inputs that the host has widened from f16.
    in_f32: Option<Arc<dyn Subject>>,
}

impl Job {
    pub fn new<O: Operator>(
        config: &O::Config,
        sources: Sources,
        reference: impl Fn(&O::Config, &Sources) -> Result<Vec<Expected>> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_truth::<O>(config, sources, move |config, sources, _| {
            Ok(reference(config, sources)?.into())
        })
    }

    /// For an operator that makes a top-k choice, or has other exact outputs.
    pub fn with_truth<O: Operator>(
        config: &O::Config,
        sources: Sources,
        reference: impl Fn(&O::Config, &Sources, Option<&[i32]>) -> Result<Truth, Failure> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (subject, config) = (subject::<O>(config.clone()), config.clone());
        Ok(Self {
            specs: subject.signature(&sources)?,
            subject,
            sources,
            reference: Arc::new(move |sources, chosen| reference(&config, sources, chosen)),
            internal: &[],
            is_unbatched: false,
            finish: None,
            in_f32: None,
        })
    }

    /// For a softmax, whose backward call starts from `y`. In f16 its small entries would have lost their digits, so a
    /// job with gradients is then run as `in_f32`, and its outputs are rounded.
    pub(crate) fn of_softmax<O: Operator>(self, in_f32: O::Config) -> Self {
        let loses_digits = self.sources.get("dy").is_some_and(|dy| dy.dtype() == DType::F16);
        Self { in_f32: loses_digits.then(|| subject::<O>(in_f32)), ..self }
    }

    /// Whether it takes more than a call of `subject`, so that only [`run`](Self::run) can do it.
    pub fn needs_host(&self) -> bool {
        self.finish.is_some() || self.in_f32.is_some()
    }

    /// What the user gets: the outputs but the internal ones, and the choice also where it was an input.
    pub fn results(&self) -> impl Iterator<Item = &TensorSpec> {
        self.specs
            .iter()
            .filter(|spec| spec.is_output && !self.internal.contains(&spec.name) || spec.name == CHOICE)
    }

    /// The shape that the user gets one of the [`results`](Self::results) in.
    pub fn result_shape<'a>(&self, shape: &'a [usize]) -> &'a [usize] {
        &shape[usize::from(self.is_unbatched)..]
    }

    /// The job that the GPU is given.
    pub fn for_gpu(&self) -> Result<Self> {
        let Some(subject) = self.in_f32.clone() else { return Ok(self.clone()) };
        let sources = self.sources.clone().converted(DType::F16, DType::F32)?;
        Ok(Self { specs: subject.signature(&sources)?, subject, sources, in_f32: None, ..self.clone() })
    }

    /// The operator of [`for_gpu`](Self::for_gpu).
    pub fn gpu_subject(&self) -> &Arc<dyn Subject> {
        self.in_f32.as_ref().unwrap_or(&self.subject)
    }

    /// Computes on the GPU, or without a context by the reference. The inputs must be on the host.
    pub fn run(&self, context: Option<&Context>) -> Result<Outputs> {
        let mut outputs = match context {
            Some(context) => self.for_gpu()?.run_on(context)?,
            None => Outputs { tensors: self.evaluate()?, plan: None },
        };
        for (_, tensor) in &mut outputs.tensors {
            let dtype = if self.in_f32.is_some() { DType::F16 } else { tensor.dtype() };
            *tensor = tensor.convert(dtype)?.reshaped(self.result_shape(tensor.shape()));
        }
        self.finish.iter().try_for_each(|finish| finish(&mut outputs.tensors))?;
        Ok(outputs)
    }

    fn run_on(&self, context: &Context) -> Result<Outputs> {
        let operator = self.subject.build(context)?;
        let placed = Placed::new(context, &self.specs, &self.sources)?;
        let call = operator.prepare(&placed.named())?;
        context.submit(|encoder| {
            call.record(encoder);
            Ok(())
        })?;
        let tensors = self.results().map(|spec| Ok((spec.name, context.download(&placed[spec.name])?)));
        Ok(Outputs { tensors: tensors.collect::<Result<_>>()?, plan: Some(operator.plan().clone()) })
    }

    fn evaluate(&self) -> Result<Tensors> {
        let Truth { expected, exact } =
            (self.reference)(&self.sources, None).map_err(|failure| match failure {
                Failure::Error(error) => error,
                Failure::Wrong(problem) => Error::invalid(problem),
            })?;
        let evaluated = expected.iter().map(|output| Ok((output.name(), output.evaluate()?)));
        evaluated.chain(exact.into_iter().map(Ok)).collect()
    }

    /// An index input, if the host can see it and so validate it.
    pub(crate) fn entries(&self, name: &str) -> Option<Vec<i32>> {
        self.sources.optional(name).map(HostTensor::to_i32)
    }
}
