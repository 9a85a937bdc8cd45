//! Casts: their settings, and their definition one element at a time.

use crate::{DType, Error, Format, Result, Scalar, View, ViewMut, ensure};

/// How values change format. Each is rounded once, however far apart the two formats are.
///
/// A float becomes an integer by truncating and clamping, with NaN giving 0. Anything but zero is true.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cast {
    /// Clamp to the finite range. Otherwise floats overflow to infinity, or NaN where there is none, and integers wrap.
    pub saturate: bool,
    /// Which neighbour a value between two floats goes to.
    pub rounding: Rounding,
}

/// Which neighbour a value between two floats goes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// The nearer, or the even one of a tie.
    #[default]
    Nearest,
    /// Either, with chances that keep the mean.
    Stochastic(Noise),
}

/// Random numbers that depend only on a seed and an element's row-major index, so not on strides or threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Noise(u64);

impl Noise {
    /// The sequence that a seed names.
    #[inline]
    pub fn new(seed: u64) -> Self {
        Self(Self(seed).bits(0))
    }

    /// The same sequence from `elements` further on, for a tensor that is cast in pieces.
    #[inline(always)]
    pub fn skip(self, elements: u64) -> Self {
        Self(self.0.wrapping_add(elements.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    /// An element's number, uniform in `[0, 1)`.
    #[inline(always)]
    pub fn at(self, index: u64) -> f64 {
        f64::from_bits(1f64.to_bits() | self.bits(index) >> 12) - 1.0
    }

    /// SplitMix64, whose state is a counter.
    #[inline(always)]
    fn bits(self, index: u64) -> u64 {
        let mix = |bits: u64, shift: u32| bits ^ bits >> shift;
        let state = self.skip(index.wrapping_add(1)).0;
        mix(mix(mix(state, 30).wrapping_mul(0xbf58_476d_1ce4_e5b9), 27).wrapping_mul(0x94d0_49bb_1331_11eb), 31)
    }
}

impl Rounding {
    /// `"nearest"`, or `"stochastic"` with its seed.
    pub fn from_name(name: &str, seed: u64) -> Result<Self> {
        match name {
            "nearest" => Ok(Self::Nearest),
            "stochastic" => Ok(Self::Stochastic(Noise::new(seed))),
            _ => Err(Error::Invalid(format!("rounding is {name:?}; it must be \"nearest\" or \"stochastic\""))),
        }
    }
}

impl Cast {
    /// Nearest even, clamping to the finite range.
    pub const SATURATING: Self = Self { saturate: true, rounding: Rounding::Nearest };

    /// Checks that these settings mean something for a target format.
    pub fn check_format(&self, to: DType) -> Result<()> {
        if self.rounding == Rounding::Nearest || to.is_float() {
            return Ok(());
        }
        Err(Error::UnsupportedType(format!("stochastic rounding needs a float format, but the cast is to {to}")))
    }

    /// Checks a cast between two tensors.
    pub fn check(&self, input: &View, out: &ViewMut) -> Result<()> {
        let (wanted, shape) = (input.shape(), out.shape());
        ensure!(wanted == shape, "out has shape {shape:?}, but the input has shape {wanted:?}");
        self.check_format(out.dtype())
    }

    /// The same cast for the part of a tensor that starts this many elements in.
    pub fn skip(self, elements: u64) -> Self {
        match self.rounding {
            Rounding::Nearest => self,
            Rounding::Stochastic(noise) => Self { rounding: Rounding::Stochastic(noise.skip(elements)), ..self },
        }
    }

    /// The definition: the bits that `value` gets as the element with this row-major index.
    #[inline]
    pub fn encode(&self, value: Scalar, to: Format, index: u64) -> u64 {
        if let Some(encoding) = to.float_encoding() {
            let value = match (value, to.dtype()) {
                (_, DType::F64) => return encoding.encode(value.to_f64(), self.saturate),
                (Scalar::Float(value), _) => value,
                (Scalar::Integer(value), _) => sticky_f64(value.unsigned_abs() as u64).copysign(value as f64),
            };
            return match self.rounding {
                Rounding::Nearest => encoding.encode(value, self.saturate),
                Rounding::Stochastic(noise) => {
                    encoding.encode(encoding.round_at(value, noise.at(index)), self.saturate)
                }
            };
        }
        let Some((least, most)) = to.dtype().integer_range() else { return (value.to_f64() != 0.0).into() };
        let integer = match value {
            Scalar::Float(value) => (value as i128).clamp(least, most),
            Scalar::Integer(value) if self.saturate => value.clamp(least, most),
            Scalar::Integer(value) => value,
        };
        (integer & (most - least)) as u64
    }

    /// The value that `value` has after this cast.
    #[inline]
    pub fn round(&self, value: f64, to: Format, index: u64) -> f64 {
        to.decode(self.encode(Scalar::Float(value), to, index)).to_f64()
    }

    /// Casts a tensor by the definition, without regard for speed.
    pub fn reference(&self, input: &View, out: &mut ViewMut) -> Result<()> {
        self.check(input, out)?;
        out.assign_scalars(input.scalars(), self);
        Ok(())
    }
}

/// An `f64` that any narrower format rounds as it would round `value`: bits that do not fit leave a trace below the rest.
#[inline(always)]
pub fn sticky_f64(value: u64) -> f64 {
    const LOW: u64 = 0x7ff;
    (if value >> 53 == 0 { value } else { (value | ((value & LOW) + LOW)) & !LOW }) as f64
}

/// How far a value may move: by `absolute + relative * |value|`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    /// The share of the value.
    pub relative: f64,
    /// The part that does not depend on the value.
    pub absolute: f64,
}

/// What a cast does to a tensor's values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CastAccuracy {
    /// How many values there are.
    pub count: u64,
    /// Values that move by more than the tolerance. A NaN or infinity that stays what it was has not moved.
    pub beyond_tolerance: u64,
    /// Finite values that do not fit the format's range, whether they are then clamped or not.
    pub overflowed: u64,
    /// Values other than zero that become zero.
    pub underflowed: u64,
    /// The farthest that a value moves, among those that are finite before and after.
    pub max_error: f64,
    /// The sum of the squares of those moves.
    pub error_squares: f64,
    /// The sum of the squares of those values.
    pub value_squares: f64,
}

impl CastAccuracy {
    /// Whether every value stays within the tolerance.
    pub fn survives(&self) -> bool {
        self.beyond_tolerance == 0
    }

    /// The root mean square of the moves over that of the values.
    pub fn relative_error(&self) -> f64 {
        if self.error_squares == 0.0 { 0.0 } else { (self.error_squares / self.value_squares).sqrt() }
    }

    /// The figures of two parts together.
    pub fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            beyond_tolerance: self.beyond_tolerance + other.beyond_tolerance,
            overflowed: self.overflowed + other.overflowed,
            underflowed: self.underflowed + other.underflowed,
            max_error: self.max_error.max(other.max_error),
            error_squares: self.error_squares + other.error_squares,
            value_squares: self.value_squares + other.value_squares,
        }
    }
}

impl Format {
    /// The FP8 format with the least scale that still holds `largest`: nothing overflows, and the fewest values underflow.
    pub fn fitting(dtype: DType, largest: f64) -> Result<Self> {
        let encoding = Self::from(dtype).float_encoding().filter(|_| dtype.is_fp8());
        let encoding =
            encoding.ok_or_else(|| Error::UnsupportedType(format!("{dtype} has no scale; only FP8 does")))?;
        let least = Self::SCALES.into_iter().find(|&scale| largest <= libm::scalbn(encoding.largest(), scale));
        Self::new(dtype, if largest == 0.0 { 0 } else { least.unwrap_or(*Self::SCALES.end()) })
    }
}
