//! The formats that weights come in.

use crate::{DType, Error, Result, named_choices};

/// How a weight matrix is stored. A quantized one has blocks along its rows, as in GGUF.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// Elements of the operator's own type.
    #[default]
    Plain,
    /// 4 bits, and a scale for every 32.
    Q4_0,
    /// 4 bits, and a scale and an offset for every 32.
    Q4_1,
    /// 5 bits, and a scale for every 32.
    Q5_0,
    /// 5 bits, and a scale and an offset for every 32.
    Q5_1,
    /// 8 bits, and a scale for every 32.
    Q8_0,
    /// 4 bits in blocks of 256, with a 6-bit scale and offset for every 32.
    Q4K,
    /// 5 bits in blocks of 256, with a 6-bit scale and offset for every 32.
    Q5K,
    /// 6 bits in blocks of 256, with an 8-bit scale for every 16.
    Q6K,
    /// 4-bit floats, and a power of two for every 32.
    Mxfp4,
    /// E4M3 floats, and a scale for every 128. Rows may have any length.
    Fp8,
    /// 2 bits in blocks of 256, with a 4-bit scale and offset for every 16.
    Q2K,
    /// 3 bits in blocks of 256, with a 6-bit scale for every 16.
    Q3K,
    /// 4 bits that pick one of 16 unevenly spaced values, and a scale for every 32.
    Iq4Nl,
    /// The same codes in blocks of 256, with a 6-bit scale for every 32.
    Iq4Xs,
}
named_choices!(WeightFormat, "weight format", {
    Plain => "plain", Q4_0 => "q4_0", Q4_1 => "q4_1", Q5_0 => "q5_0", Q5_1 => "q5_1", Q8_0 => "q8_0",
    Q4K => "q4_k", Q5K => "q5_k", Q6K => "q6_k", Mxfp4 => "mxfp4", Fp8 => "fp8",
    Q2K => "q2_k", Q3K => "q3_k", Iq4Nl => "iq4_nl", Iq4Xs => "iq4_xs",
});

impl WeightFormat {
    /// Whether it is anything but plain.
    pub fn is_quantized(self) -> bool {
        self != Self::Plain
    }

    /// A block's elements and bytes on the host. They are GGUF's; an FP8 block is its codes and then an f32 scale.
    #[doc(hidden)]
    pub fn block(self, plain: DType) -> (usize, usize) {
        match self {
            Self::Plain => (1, plain.size()),
            Self::Q4_0 | Self::Iq4Nl => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::Q8_0 => (32, 34),
            Self::Q2K => (256, 84),
            Self::Q3K => (256, 110),
            Self::Iq4Xs => (256, 136),
            Self::Q4K => (256, 144),
            Self::Q5K => (256, 176),
            Self::Q6K => (256, 210),
            Self::Mxfp4 => (32, 17),
            Self::Fp8 => (128, 132),
        }
    }

    /// The bytes of a row on the host.
    #[doc(hidden)]
    pub fn row_bytes(self, plain: DType, cols: usize) -> usize {
        let (elements, bytes) = self.block(plain);
        cols.div_ceil(elements) * bytes
    }

    /// Fails unless rows of `cols` can be stored in this format.
    #[doc(hidden)]
    pub fn check_cols(self, name: &str, cols: usize) -> Result<()> {
        let (elements, _) = self.block(DType::F32);
        if self == Self::Fp8 || cols.is_multiple_of(elements) {
            return Ok(());
        }
        Err(Error::tensor(name, format!("rows of {self} are a multiple of {elements} long, not {cols}")))
    }
}
