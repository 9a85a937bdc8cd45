//! Number formats.

use serde::{Deserialize, Serialize};

/// The format of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DType {
    /// IEEE double precision.
    F64,
    /// IEEE single precision.
    F32,
}

impl DType {
    /// Every format.
    pub const ALL: [Self; 2] = [Self::F64, Self::F32];

    /// NumPy's name for the format.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F64 => "float64",
            Self::F32 => "float32",
        }
    }

    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
        }
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl std::str::FromStr for DType {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        let name = if name == "float" { "float32" } else { name };
        Self::ALL.into_iter().find(|dtype| dtype.name() == name).ok_or_else(|| {
            crate::Error::UnsupportedType(format!("{name} is not one of {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}

/// A Rust type that stores one element of a format.
pub trait Element: bytemuck::Pod + Send + Sync {
    /// The format that this type stores.
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for f64 {
    const DTYPE: DType = DType::F64;
}
