//! What one of each feature takes, in cycles.

mod avx2;
mod avx512;

use tilewright_vector::Isa;

use super::features::COUNT;

/// Narrower vectors have not been fitted, and take the prices of the nearest.
#[inline]
pub(in crate::conv) fn prices(isa: Isa) -> &'static [f64; COUNT] {
    if isa == Isa::Avx512 { &avx512::PRICES } else { &avx2::PRICES }
}
