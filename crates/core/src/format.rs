//! What the bits of each format mean.

use std::fmt;
use std::ops::RangeInclusive;

use crate::{DType, Error, Result, ensure};

/// A number format and, for FP8, its tensor's scale: an element's value is what its bits say times `2^scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    dtype: DType,
    scale: i8,
}

/// Any element's value, exactly. A boolean is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// From a float format.
    Float(f64),
    /// From an integer format, or a boolean.
    Integer(i128),
}

/// The fields of a float format: a sign bit, then a *code* of exponent and mantissa that rises with the magnitude.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatEncoding {
    /// Stored bits of the mantissa.
    pub mantissa_bits: u32,
    /// The exponent of the smallest normal number, scale included.
    pub min_exponent: i32,
    /// The sign bit.
    pub sign: u64,
    /// The code of the largest finite number.
    pub max_code: u64,
    /// Whether the next code is infinity. All other codes above `max_code` are NaN.
    pub has_infinity: bool,
    /// The NaN that casts produce. Where this is the sign bit alone, there is no negative zero.
    pub nan: u64,
}

const METADATA_F143: u8 = 0x80;

impl Format {
    /// The scales that the IPU's metadata byte can hold.
    pub const SCALES: RangeInclusive<i32> = -32..=31;

    /// A format whose values are multiplied by `2^scale`. Only FP8 has a scale other than 0.
    pub fn new(dtype: DType, scale: i32) -> Result<Self> {
        ensure!(scale == 0 || dtype.is_fp8(), "the scale is {scale}, but {dtype} has none; only FP8 formats do");
        ensure!(Self::SCALES.contains(&scale), "the scale is {scale}; it is an exponent of two from -32 to 31");
        Ok(Self { dtype, scale: scale as i8 })
    }

    /// Reads the IPU's metadata byte: the format in bit 7, and the scale in bits 5 to 0.
    pub fn from_metadata(byte: u8) -> Result<Self> {
        ensure!(byte & 0x40 == 0, "the metadata byte is {byte:#04x}; bit 6 has no meaning and must be clear");
        let dtype = if byte & METADATA_F143 == 0 { DType::F152 } else { DType::F143 };
        Ok(Self { dtype, scale: (byte << 2) as i8 >> 2 })
    }

    /// The IPU's metadata byte, which only F143 and F152 have.
    pub fn metadata(self) -> Result<u8> {
        let scale = self.scale as u8 & 0x3f;
        match self.dtype {
            DType::F143 => Ok(METADATA_F143 | scale),
            DType::F152 => Ok(scale),
            other => Err(Error::UnsupportedType(format!(
                "{other} has no metadata byte; only {} and {} do",
                DType::F143,
                DType::F152
            ))),
        }
    }

    /// The format without its scale.
    #[inline]
    pub const fn dtype(self) -> DType {
        self.dtype
    }

    /// The exponent of two by which values are multiplied.
    #[inline]
    pub const fn scale(self) -> i32 {
        self.scale as i32
    }

    /// The fields of a float format.
    #[inline]
    pub const fn float_encoding(self) -> Option<FloatEncoding> {
        let (mantissa_bits, bias, max_code, has_infinity, nan) = match self.dtype {
            DType::F64 => (52, 1023, 0x7fef_ffff_ffff_ffff, true, 0x7ff8 << 48),
            DType::F32 => (23, 127, 0x7f7f_ffff, true, 0x7fc0_0000),
            DType::F16 => (10, 15, 0x7bff, true, 0x7e00),
            DType::BF16 => (7, 127, 0x7f7f, true, 0x7fc0),
            DType::F143 => (3, 8, 0x7f, false, 0x80),
            DType::F152 => (2, 16, 0x7f, false, 0x80),
            DType::E4M3 => (3, 7, 0x7e, false, 0x7f),
            DType::E5M2 => (2, 15, 0x7b, true, 0x7e),
            _ => return None,
        };
        let (min_exponent, sign) = (1 - bias + self.scale(), 1 << (8 * self.dtype.size() - 1));
        Some(FloatEncoding { mantissa_bits, min_exponent, sign, max_code, has_infinity, nan })
    }

    /// The value of an element, given as the low bits of `bits`.
    #[inline]
    pub fn decode(self, bits: u64) -> Scalar {
        match (self.float_encoding(), self.dtype.integer_range()) {
            (Some(encoding), _) => Scalar::Float(encoding.decode(bits)),
            (_, Some((least, most))) if i128::from(bits) > most => Scalar::Integer(i128::from(bits) + 2 * least),
            (_, Some(_)) => Scalar::Integer(bits.into()),
            (None, None) => Scalar::Integer((bits != 0).into()),
        }
    }
}

impl From<DType> for Format {
    #[inline]
    fn from(dtype: DType) -> Self {
        Self { dtype, scale: 0 }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scale {
            0 => self.dtype.fmt(f),
            scale => write!(f, "{} x 2^{scale}", self.dtype),
        }
    }
}

impl Scalar {
    /// The nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
        }
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

/// `2^exponent`, for the exponents of normal numbers.
#[inline(always)]
const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl FloatEncoding {
    /// The largest finite value.
    pub fn largest(&self) -> f64 {
        self.decode(self.max_code)
    }

    /// The value of an element's bits.
    #[inline]
    pub fn decode(&self, bits: u64) -> f64 {
        let code = bits & (self.sign - 1);
        let magnitude = if self.mantissa_bits == 52 {
            f64::from_bits(code)
        } else if self.has_infinity && code == self.max_code + 1 {
            f64::INFINITY
        } else if code > self.max_code || bits == self.nan {
            f64::NAN
        } else {
            let binade = (code >> self.mantissa_bits).saturating_sub(1);
            let exponent = i64::from(self.min_exponent) + binade as i64 - i64::from(self.mantissa_bits);
            (code - (binade << self.mantissa_bits)) as f64 * power_of_two(exponent)
        };
        if bits & self.sign == 0 { magnitude } else { -magnitude }
    }

    /// The bits of the nearest value, ties going to the even code. Overflow gives infinity, or NaN in a format
    /// without one; with `saturate` it gives the largest value, and so does infinity.
    #[inline]
    pub fn encode(&self, value: f64, saturate: bool) -> u64 {
        let code = if self.mantissa_bits == 52 {
            value.abs().to_bits()
        } else {
            let (steps, exponent) = self.in_steps(value);
            let binade = (exponent - i64::from(self.min_exponent)) as u64;
            // Beyond 2^52 an `f64` has no fraction, so the addition rounds.
            let nearest = (steps + power_of_two(52)).to_bits() - power_of_two(52).to_bits();
            (binade << self.mantissa_bits) + nearest
        };
        let sign = if value.is_sign_negative() { self.sign } else { 0 };
        match code {
            _ if value.is_nan() => self.nan,
            0 if self.nan == self.sign => 0,
            _ if code <= self.max_code => sign | code,
            _ if saturate => sign | self.max_code,
            _ if self.has_infinity => sign | (self.max_code + 1),
            _ => sign | self.nan,
        }
    }

    /// The neighbour of `value` that is farther from zero if `value` lies more than `threshold` of the way to it,
    /// else the nearer to zero. For formats narrower than `f64`.
    #[inline(always)]
    pub fn round_at(&self, value: f64, threshold: f64) -> f64 {
        let (steps, exponent) = self.in_steps(value);
        let whole = steps.floor();
        let chosen = whole + if steps - whole > threshold { 1.0 } else { 0.0 };
        (chosen * power_of_two(exponent - i64::from(self.mantissa_bits))).copysign(value)
    }

    /// A magnitude in units of the spacing of this format's values around it, and the exponent of those values.
    #[inline(always)]
    fn in_steps(&self, value: f64) -> (f64, i64) {
        let exponent = ((value.abs().to_bits() >> 52) as i64 - 1023).max(self.min_exponent.into()).min(1000);
        (value.abs() * power_of_two(i64::from(self.mantissa_bits) - exponent), exponent)
    }
}
