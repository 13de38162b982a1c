//! Times a user's own call as `bench` times a case: between two checks against the reference.

use wgsparse_gpu::{Context, Plan};
use wgsparse_reference::{Accuracy, Failure, Placed, Verdict};

use super::job::CHOICE;
use super::{Job, Truth};
use crate::measure::accuracy;
use crate::measure::results::{Mode, Timing};
use crate::measure::sampler::Sampler;

pub struct Timed {
    pub timing: Timing,
    pub accuracy: Accuracy,
    pub plan: Plan,
}

impl Job {
    /// The inputs must be on the host, and `sampler` must be the context's.
    pub async fn time(&self, context: &Context, sampler: &mut Sampler, mode: Mode) -> Result<Timed, Failure> {
        let job = self.for_gpu()?;
        let (operator, placed) =
            (job.subject.build(context)?, Placed::new(context, &job.specs, &job.sources)?);
        let judged = placed.clone();
        let verify = async move |context: &Context| job.verify(context, &judged).await;
        let trial = operator.trial(placed, Box::new(verify));

        let accuracy = accuracy::pass(context, &trial).await?;
        let mut timing = sampler.sample(&[&trial.job], mode).await?.remove(0);
        timing.stages = sampler.stages(&trial.job, timing.mode).await?;
        accuracy::pass_again(context, &trial).await?;
        Ok(Timed { timing, accuracy, plan: operator.plan().clone() })
    }

    async fn verify(&self, context: &Context, placed: &Placed) -> Verdict {
        let chosen = match placed.outputs().find(|(spec, _)| spec.name == CHOICE) {
            Some((_, indices)) => Some(context.download_async(indices).await?.to_i32()),
            None => None,
        };
        let Truth { expected, exact } = (self.reference)(&self.sources, chosen.as_deref())?;
        for (name, tensor) in exact {
            if context.download_async(&placed[name]).await?.bytes() != tensor.bytes() {
                return Err(Failure::Wrong(format!("`{name}` differs from the reference")));
            }
        }
        placed.verify(context, &expected).await
    }
}

#[cfg(test)]
mod tests {
    use wgsparse_gpu::{ContextOptions, DType, HostTensor};
    use wgsparse_ops::copy::{Config, CopyKernels};
    use wgsparse_reference::{Bound, Exact, Expected, Sources};

    use super::*;
    use crate::measure::sampler::Sampling;

    #[test]
    fn a_result_that_differs_from_the_reference_gets_no_time() {
        let context = Context::new(&ContextOptions::with_software_fallback()).unwrap();
        let mut sampler = Sampler::new(&context, Sampling { samples: Some(2), warm_up: None }).unwrap();
        let one = |value| HostTensor::from_f32(DType::F32, &[1], &[value]).unwrap();
        let mut time = |close: f64, exact: f32| {
            let (config, sources) = (Config::new(DType::F32), Sources::new().with("source", &one(1.0)));
            let job = Job::with_truth::<CopyKernels>(&config, sources, move |_, _, _| {
                let block = move |_: &[usize], _: &[usize]| vec![Exact::only(close)];
                let expected = Expected::new("destination", DType::F32, &[1], Bound::Single, 1, block);
                Ok(Truth { expected: vec![expected], exact: vec![("destination", one(exact))] })
            });
            pollster::block_on(job.unwrap().time(&context, &mut sampler, Mode::Wall))
        };
        assert_eq!(time(1.0, 1.0).unwrap().timing.samples_ms.len(), 2);
        assert!(matches!(time(2.0, 1.0), Err(Failure::Wrong(_))));
        assert!(matches!(time(1.0, 2.0), Err(Failure::Wrong(_))));
    }
}
