//! Number formats.

use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::Error;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident: $element:ty = $name:literal $(| $alias:literal)*,)*) => {
        /// The format of a tensor's elements. It is written, and parsed, by its NumPy name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "&str")]
        pub enum DType {
            $($(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every format.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// Bytes per element.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$element>(),)*
                }
            }

            /// The name that NumPy and ml_dtypes give it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl FromStr for DType {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                match name.trim().to_ascii_lowercase().as_str() {
                    $($name $(| $alias)* => Ok(Self::$variant),)*
                    _ => Err(Error::UnsupportedType(format!(
                        "{name:?} is not a number format; the formats are {}",
                        [$($name),*].join(", ")
                    ))),
                }
            }
        }

        $(impl Element for $element {
            const DTYPE: DType = DType::$variant;
        })*
    };
}

dtypes! {
    /// IEEE double precision.
    F64: f64 = "float64" | "f64" | "double",
    /// IEEE single precision.
    F32: f32 = "float32" | "f32" | "float",
    /// IEEE half precision.
    F16: half::f16 = "float16" | "f16" | "half",
    /// The upper half of an `f32`.
    BF16: half::bf16 = "bfloat16" | "bf16",
    /// The IPU's FP8 with 4 exponent bits: up to 240, with one zero, one NaN and no infinity.
    F143: F143 = "float8_e4m3fnuz" | "f143" | "e4m3fnuz",
    /// The IPU's FP8 with 5 exponent bits: up to 57344, with one zero, one NaN and no infinity.
    F152: F152 = "float8_e5m2fnuz" | "f152" | "e5m2fnuz",
    /// The OCP's FP8 with 4 exponent bits: up to 448, with no infinity.
    E4M3: E4M3 = "float8_e4m3fn" | "e4m3" | "e4m3fn",
    /// The OCP's FP8 with 5 exponent bits: the upper half of an `f16`.
    E5M2: E5M2 = "float8_e5m2" | "e5m2",
    /// Signed, 8 bits.
    I8: i8 = "int8" | "i8",
    /// Signed, 16 bits.
    I16: i16 = "int16" | "i16",
    /// Signed, 32 bits.
    I32: i32 = "int32" | "i32",
    /// Signed, 64 bits.
    I64: i64 = "int64" | "i64",
    /// Unsigned, 8 bits.
    U8: u8 = "uint8" | "u8",
    /// Unsigned, 16 bits.
    U16: u16 = "uint16" | "u16",
    /// Unsigned, 32 bits.
    U32: u32 = "uint32" | "u32",
    /// Unsigned, 64 bits.
    U64: u64 = "uint64" | "u64",
    /// One byte; any value but zero is true.
    Bool: Bool = "bool",
}

impl DType {
    /// Whether this is one of the four 8-bit float formats.
    #[inline]
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::F143 | Self::F152 | Self::E4M3 | Self::E5M2)
    }

    /// Whether this is a floating-point format of any width.
    #[inline]
    pub const fn is_float(self) -> bool {
        self.is_fp8() || matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::BF16)
    }

    /// Whether `f32` holds every value exactly.
    #[inline]
    pub const fn fits_f32(self) -> bool {
        self.size() <= 2 || matches!(self, Self::F32)
    }

    /// The least and greatest values of an integer format. `Bool` is not one.
    #[inline]
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let values = 1 << (8 * self.size());
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some((-values / 2, values / 2 - 1)),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some((0, values - 1)),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl From<DType> for &str {
    fn from(dtype: DType) -> Self {
        dtype.name()
    }
}

impl TryFrom<String> for DType {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

/// A Rust type that stores one element of a format.
pub trait Element: Pod + Send + Sync {
    /// The format that this type stores.
    const DTYPE: DType;
}

macro_rules! byte_elements {
    ($($name:ident),*) => {$(
        #[doc = concat!("The byte of a [`DType::", stringify!($name), "`].")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u8);
    )*};
}

byte_elements!(F143, F152, E4M3, E5M2, Bool);
