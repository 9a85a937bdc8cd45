//! The three floating-point widths of the chip.

use std::fmt;

use serde::{Deserialize, Serialize};
use tilewright_core::{DType, Error, Result};

/// A floating-point type as the planner sees it, narrowest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// Eight bits, in either FP8 format.
    #[serde(alias = "float8_e4m3fnuz", alias = "float8_e5m2fnuz")]
    Quarter,
    /// IEEE half precision.
    #[serde(alias = "float16")]
    Half,
    /// IEEE single precision.
    #[default]
    #[serde(alias = "float32")]
    Float,
}

/// The bytes that one load or store moves.
pub(crate) const DATA_PATH_BYTES: u64 = 8;

/// The loads that it takes to feed one unit of the matrix engine.
const CHAIN_LENGTH: u64 = 4;

impl Precision {
    /// The width of a format that the chip can multiply.
    pub fn of(dtype: DType) -> Result<Self> {
        match dtype {
            DType::F143 | DType::F152 => Ok(Self::Quarter),
            DType::F16 => Ok(Self::Half),
            DType::F32 => Ok(Self::Float),
            _ => Err(Error::UnsupportedType(format!(
                "a tile machine multiplies float32, float16, {} and {}, not {dtype}",
                DType::F143,
                DType::F152
            ))),
        }
    }

    /// The format of this width; for quarter, the one with four exponent bits.
    pub const fn dtype(self) -> DType {
        [DType::F143, DType::F16, DType::F32][self as usize]
    }

    /// Bytes per element.
    pub const fn size(self) -> u64 {
        match self {
            Self::Quarter => 1,
            Self::Half => 2,
            Self::Float => 4,
        }
    }

    /// Elements per load.
    pub const fn vector(self) -> u64 {
        DATA_PATH_BYTES / self.size()
    }

    /// The weights that one unit of the matrix engine holds.
    pub const fn weights_per_unit(self) -> u64 {
        CHAIN_LENGTH * self.vector()
    }

    /// 1 for float and 0 otherwise, for the cycle counts that differ by that.
    pub(crate) fn is_float(self) -> u64 {
        u64::from(self == Self::Float)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Quarter => "quarter",
            Self::Half => "half",
            Self::Float => "float",
        })
    }
}
