//! The operations of element-wise expressions, and their definitions.

use crate::Activation;

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnaryOp {
    /// `-x`.
    Neg,
    /// The magnitude.
    Abs,
    /// `x * x`.
    Square,
    /// The square root.
    Sqrt,
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The error function.
    Erf,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The whole number at or below.
    Floor,
    /// The whole number at or above.
    Ceil,
    /// The nearest whole number, ties going to the even one.
    Round,
    /// 1 for zero, else 0.
    Not,
    /// One of the functions that can end a convolution.
    Activation(Activation),
}

/// A function of two values. Comparisons and logic give 0 or 1, and take anything but zero as true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`, always as floats.
    Div,
    /// `a` to the power `b`, always as floats.
    Pow,
    /// The larger, or NaN if either is.
    Max,
    /// The smaller, or NaN if either is.
    Min,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessEqual,
    /// `a > b`.
    Greater,
    /// `a >= b`.
    GreaterEqual,
    /// `a == b`.
    Equal,
    /// `a != b`.
    NotEqual,
    /// Whether both are true.
    And,
    /// Whether either is true.
    Or,
}

impl UnaryOp {
    /// The definition on floats.
    #[inline(always)]
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Square => x * x,
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => 1.0 / x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Erf => libm::erf(x),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Not => (x == 0.0).into(),
            Self::Activation(activation) => activation.apply(x),
        }
    }

    /// The definition on integers, which wrap; `None` if the operation gives floats.
    #[inline(always)]
    pub fn apply_to_integer(self, x: i64) -> Option<i64> {
        Some(match self {
            Self::Neg => x.wrapping_neg(),
            Self::Abs => x.wrapping_abs(),
            Self::Square => x.wrapping_mul(x),
            Self::Floor | Self::Ceil | Self::Round => x,
            Self::Not => (x == 0).into(),
            Self::Activation(Activation::Relu) => x.max(0),
            Self::Activation(Activation::Relu6) => x.clamp(0, 6),
            _ => return None,
        })
    }
}

impl BinaryOp {
    /// The definition on floats.
    #[inline(always)]
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Pow => a.powf(b),
            Self::Max if a > b || a.is_nan() => a,
            Self::Min if a < b || a.is_nan() => a,
            Self::Max | Self::Min => b,
            _ => self.test(a, b, 0.0).unwrap_or_default().into(),
        }
    }

    /// The definition on integers, which wrap; `None` if the operation gives floats.
    #[inline(always)]
    pub fn apply_to_integers(self, a: i64, b: i64) -> Option<i64> {
        Some(match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            _ => self.test(a, b, 0)?.into(),
        })
    }

    /// Whether this is a comparison or logic.
    pub fn gives_bool(self) -> bool {
        self.test(0, 0, 0).is_some()
    }

    #[inline(always)]
    fn test<T: PartialOrd>(self, a: T, b: T, zero: T) -> Option<bool> {
        Some(match self {
            Self::Less => a < b,
            Self::LessEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterEqual => a >= b,
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::And => (a != zero) & (b != zero),
            Self::Or => (a != zero) | (b != zero),
            _ => return None,
        })
    }
}
