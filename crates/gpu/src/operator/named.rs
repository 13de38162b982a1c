//! The arguments of a call, by their names.

use crate::host::shape::{byte_count, rows_and_cols};
use crate::{AnyTensor, DType, Error, Result, TensorFault};

/// The tensors of a call by their names, and its numbers if it takes any.
///
/// ```
/// use wgsparse::dense::{Config, Dense};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor, Named};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let config = Config::new(DType::F32, 8, 1, 2);
/// let a = context.upload(&HostTensor::from_f32(DType::F32, &[1, 2], &[1.0, 2.0])?)?;
/// let b = context.upload(&HostTensor::from_f32(DType::F32, &[2, 1], &[3.0, 4.0])?)?;
/// let inputs = Named::new().with("a", &a).with("b", &b);
///
/// // The inputs decide what the output must be.
/// let signature = Dense::signature(&config, &inputs)?;
/// let spec = signature.iter().find(|spec| spec.is_output).unwrap();
/// let output = context.zeros(spec.dtype, &spec.shape)?;
/// let dense = Dense::new(&context, &config)?;
/// context.submit(|encoder| dense.record_named(encoder, &inputs.with(spec.name, &output)))?;
/// assert_eq!(context.download(&output)?.to_f32(), [11.0]);
/// # Ok::<(), wgsparse::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Named<'a>(Vec<(&'a str, Value<'a>)>);

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    Tensor(&'a dyn AnyTensor),
    Shape(&'a [usize]),
    Number(f64),
}

impl<'a> Named<'a> {
    /// No arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a [`Tensor`](crate::Tensor) or a [`WeightTensor`](crate::WeightTensor), in place of any of that name.
    pub fn with(self, name: &'a str, tensor: &'a dyn AnyTensor) -> Self {
        self.set(name, Value::Tensor(tensor))
    }

    /// Adds a tensor's shape alone. That is enough for a signature, but not for a call.
    pub fn with_shape(self, name: &'a str, shape: &'a [usize]) -> Self {
        self.set(name, Value::Shape(shape))
    }

    /// Adds a number that belongs to the call and not to the plan, such as a schedule's `shift`.
    pub fn with_number(self, name: &'a str, number: f64) -> Self {
        self.set(name, Value::Number(number))
    }

    fn set(mut self, name: &'a str, value: Value<'a>) -> Self {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some(entry) => entry.1 = value,
            None => self.0.push((name, value)),
        }
        self
    }

    fn get(&self, name: &str) -> Option<Value<'a>> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&'a dyn AnyTensor> {
        let Value::Tensor(tensor) = self.get(name)? else { return None };
        Some(tensor)
    }

    /// The number of this name.
    pub fn number(&self, name: &str) -> Option<f64> {
        let Value::Number(number) = self.get(name)? else { return None };
        Some(number)
    }

    /// The shape of a tensor, or an error that it is missing.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        match self.get(name) {
            Some(Value::Tensor(tensor)) => Ok(tensor.shape()),
            // No tensor has vouched for it, and its rows must not overflow.
            Some(Value::Shape(shape)) => byte_count(DType::F16, shape).map(|_| shape),
            _ => Err(TensorFault::Missing.of(name)),
        }
    }

    /// Like [`shape`](Self::shape), and an error if all dimensions but the last make more rows than were `planned`.
    pub fn shape_up_to(&self, name: &str, planned: usize) -> Result<&'a [usize]> {
        let shape = self.shape(name)?;
        match rows_and_cols(shape).0 {
            found if found > planned => Err(TensorFault::TooManyRows { planned, found }.of(name)),
            _ => Ok(shape),
        }
    }

    /// The `N` dimensions of a tensor; `form` names them for the error, as in `"[M, K]"`.
    pub fn dims<const N: usize>(&self, name: &str, form: &str) -> Result<[usize; N]> {
        crate::host::shape::dims(name, self.shape(name)?, form)
    }

    /// Those of the tensors, and of the shapes that stand for tensors.
    pub(crate) fn tensor_names(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(|(_, value)| !matches!(value, Value::Number(_))).map(|&(name, _)| name)
    }

    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&'a str, &'a dyn AnyTensor)> {
        self.0.iter().filter_map(|&(name, value)| match value {
            Value::Tensor(tensor) => Some((name, tensor)),
            _ => None,
        })
    }

    /// Fails if there is a number here that `used` lacks.
    pub(crate) fn require_numbers_in(&self, used: &Named) -> Result<()> {
        let mut numbers = self.0.iter().filter(|(_, value)| matches!(value, Value::Number(_)));
        numbers.find(|(name, _)| used.number(name).is_none()).map_or(Ok(()), |(name, _)| {
            Err(Error::invalid(format!("the number `{name}` is given, but the call has no use for it")))
        })
    }
}
