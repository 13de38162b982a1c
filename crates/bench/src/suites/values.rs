//! The dimension `values`: inputs that show the faults which centred values near 1 hide.

use wgsparse_gpu::{DType, Error, HostTensor, Result, named_choices};

use crate::measure::suite::{Dimension, Dimensions};

pub const VALUES: &str = "values";
/// Unlike normal values, equal ones and NaN take host memory.
const MOST_STORED: usize = 1 << 23;

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    /// What a case without the dimension has.
    Centred,
    Mean,
    Large,
    Small,
    /// Centred, with NaN wherever nothing may be read.
    Nan,
    /// All 0.1, so that the rounding errors of a long sum have one sign.
    Equal,
}
named_choices!(Values, "kind of values", {
    Centred => "centred", Mean => "mean", Large => "large", Small => "small", Nan => "nan", Equal => "equal",
});

/// How one input changes.
#[derive(Clone, Copy)]
pub struct Role {
    /// With [`Values::Mean`], in deviations.
    pub mean: u8,
    /// Large values are this power of 2⁸ in f16, and else of 2⁴⁰, times the usual ones. Small ones are the inverse.
    pub power: f32,
}

impl Role {
    /// The operands of a product, whose result then still fits f16.
    pub const OPERANDS: [Self; 2] = [Self { mean: 8, power: 1.0 }, Self { mean: 8, power: 0.0 }];
}

impl Values {
    /// What every suite's `check` has.
    pub const EXTREMES: [Self; 3] = [Self::Mean, Self::Large, Self::Small];

    pub fn of(dimensions: &Dimensions) -> Result<Self> {
        Ok(dimensions.optional(VALUES)?.unwrap_or(Self::Centred))
    }

    /// A grid of these values, with some `others` of its own.
    pub fn grid(values: &[Self], others: impl IntoIterator<Item = Dimension>) -> Vec<Dimension> {
        [Dimension::new(VALUES, values)].into_iter().chain(others).collect()
    }

    /// For a suite that has no use for `refused`.
    pub fn but_not(self, refused: &[Self]) -> Result<Self> {
        match refused.contains(&self) {
            true => Err(Error::invalid(format!("--{VALUES} {self} does not apply to this case"))),
            false => Ok(self),
        }
    }

    /// On the deviation of an input.
    pub fn factor(self, dtype: DType, role: Role) -> f32 {
        let exponent = role.power * if dtype == DType::F16 { 8.0 } else { 40.0 };
        match self {
            Self::Large => exponent.exp2(),
            Self::Small => (-exponent).exp2(),
            _ => 1.0,
        }
    }

    /// An input whose usual values are normal, with this deviation.
    pub fn tensor(
        self,
        role: Role,
        dtype: DType,
        shape: &[usize],
        seed: u32,
        deviation: f32,
    ) -> Result<HostTensor> {
        let normal = HostTensor::random(dtype, shape, seed, deviation * self.factor(dtype, role))?;
        self.check_stored(normal.element_count())?;
        match self {
            Self::Mean => Ok(normal.with_mean(role.mean)),
            Self::Equal => HostTensor::from_rows(dtype, shape, |_, row| row.fill(0.1)),
            _ => Ok(normal),
        }
    }

    /// With [`Values::Nan`], `tensor` with NaN at the rows and columns that are not read.
    pub fn spoil(
        self,
        tensor: HostTensor,
        is_unread: impl Fn(usize, usize) -> bool + Sync,
    ) -> Result<HostTensor> {
        if self != Self::Nan {
            return Ok(tensor);
        }
        self.check_stored(tensor.element_count())?;
        HostTensor::from_rows(tensor.dtype(), tensor.shape(), |row, values| {
            tensor.read(row, 0, values);
            values
                .iter_mut()
                .enumerate()
                .filter(|(col, _)| is_unread(row, *col))
                .for_each(|(_, value)| *value = f64::NAN);
        })
    }

    /// Refuses a tensor that would take too much of the host's memory.
    pub fn check_stored(self, elements: usize) -> Result<()> {
        match matches!(self, Self::Nan | Self::Equal) && elements > MOST_STORED {
            true => Err(Error::invalid(format!(
                "--{VALUES} {self} allows tensors of up to {MOST_STORED} elements"
            ))),
            false => Ok(()),
        }
    }
}
