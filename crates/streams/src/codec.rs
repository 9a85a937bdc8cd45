//! Moving `f32` vectors to and from memory in each float format.

use tilewright_core::{FloatEncoding, Format};
use tilewright_vector::{Vector, prefetch};

const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xff << 23;

/// A float format that fits in `f32`.
///
/// # Safety of the methods
/// The processor has `V`'s instructions, and the first `count` elements, at most a vector's, are valid. With a constant
/// count of `V::LANES` the move is a plain one.
#[allow(clippy::missing_safety_doc)]
pub trait Codec: 'static {
    /// What memory holds.
    type Item: Copy;

    /// Widens exactly. Lanes past `count` are zero.
    unsafe fn load<V: Vector>(from: *const Self::Item, count: usize, constants: &Constants) -> V;
    /// Rounds to nearest even.
    unsafe fn store<V: Vector>(values: V, to: *mut Self::Item, count: usize, constants: &Constants);
}

/// What a [`Codec`] knows only at run time. One kernel serves every FP8 format and scale through these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Constants {
    /// Magnitudes are clamped to this before they are rounded.
    limit: f32,
    /// The mantissa bits that `f32` has and the format lacks.
    shift: u32,
    smallest_normal: f32,
    /// The bits of the largest magnitude that loses its sign; -1 if there is a negative zero.
    unsigned_up_to: u32,
    nan: u32,
    /// A byte is not finite if `(byte + offset) & mask > above`.
    special: Special,
}

#[derive(Clone, Copy, Debug, Default)]
struct Special {
    offset: u32,
    mask: u32,
    above: u32,
    /// The bits to set in such a byte's value.
    marks: u32,
}

impl Constants {
    /// For a float format of at most 32 bits; `saturate` makes stores clamp.
    #[inline]
    pub fn new(format: Format, saturate: bool) -> Self {
        match format.float_encoding() {
            Some(encoding) if format.dtype().is_fp8() => Self::fp8(&encoding, saturate),
            Some(encoding) if saturate => Self { limit: encoding.largest() as f32, ..Self::default() },
            _ => Self { limit: f32::INFINITY, ..Self::default() },
        }
    }

    fn fp8(encoding: &FloatEncoding, saturate: bool) -> Self {
        let shift = 23 - encoding.mantissa_bits;
        let smallest_normal = ((encoding.min_exponent + 127) as u32) << 23;
        let one_zero = encoding.nan == encoding.sign;
        // The code after the largest is what overflow gives, in every FP8 format.
        let limit_code = encoding.max_code as u32 + u32::from(!saturate);
        Self {
            limit: f32::from_bits((limit_code << shift) + smallest_normal - (1 << 23)),
            shift,
            smallest_normal: f32::from_bits(smallest_normal),
            unsigned_up_to: if one_zero { smallest_normal - ((encoding.mantissa_bits + 1) << 23) } else { u32::MAX },
            nan: encoding.nan as u32,
            special: match one_zero {
                true => Special { offset: 0x7f, mask: 0xff, above: 0xfe, marks: f32::NAN.to_bits() },
                false => Special { offset: 0, mask: 0x7f, above: encoding.max_code as u32, marks: EXPONENT },
            },
        }
    }

    /// Keeps NaN.
    #[inline(always)]
    fn clamp<V: Vector>(&self, values: V) -> V {
        // Most casts do not saturate, and the test costs less than the two instructions.
        if self.limit.to_bits() == EXPONENT {
            return values;
        }
        values.filled(self.limit).min(values.filled(-self.limit).max(values))
    }
}

/// A vector with these bits in every lane.
#[inline(always)]
pub(crate) fn bits<V: Vector>(proof: V, bits: u32) -> V {
    proof.filled(f32::from_bits(bits))
}

/// `f32`.
pub struct Single;
/// `f16`.
pub struct Half;
/// `bf16`.
pub struct Brain;
/// The FP8 formats.
pub struct Quarter;

impl Single {
    /// Reads the first `count` lanes.
    ///
    /// # Safety
    /// As for [`Codec`].
    #[inline(always)]
    pub unsafe fn read<V: Vector>(from: *const f32, count: usize) -> V {
        // SAFETY: the caller vouches for the instructions and the lanes.
        unsafe { if count >= V::LANES { V::load(from) } else { V::load_masked(from, V::first(count)) } }
    }

    /// Writes the first `count` lanes.
    ///
    /// # Safety
    /// As for [`Codec`].
    #[inline(always)]
    pub unsafe fn write<V: Vector>(values: V, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for the lanes.
        unsafe { if count >= V::LANES { values.store(to) } else { values.store_masked(to, V::first(count)) } }
    }
}

impl Codec for Single {
    type Item = f32;

    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const f32, count: usize, _: &Constants) -> V {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::read(from, count) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(values: V, to: *mut f32, count: usize, constants: &Constants) {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::write(constants.clamp(values), to, count) }
    }
}

impl Codec for Half {
    type Item = u16;

    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u16, count: usize, _: &Constants) -> V {
        // SAFETY: the caller vouches for the instructions and the elements.
        unsafe { V::load_f16(from, count) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(values: V, to: *mut u16, count: usize, constants: &Constants) {
        // SAFETY: the caller vouches for the elements.
        unsafe { constants.clamp(values).store_f16(to, count) }
    }
}

impl Codec for Brain {
    type Item = u16;

    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u16, count: usize, _: &Constants) -> V {
        // SAFETY: the caller vouches for the instructions and the elements.
        unsafe { V::load_u16(from, count) }.shift_left(16)
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(values: V, to: *mut u16, count: usize, constants: &Constants) {
        let x = constants.clamp(values);
        let rounded = x.add_bits(bits(x, 0x7fff)).add_bits(x.shift_right(16).and(bits(x, 1)));
        // SAFETY: the caller vouches for the elements.
        unsafe { x.if_nan(x.filled(f32::NAN), rounded).shift_right(16).store_u16(to, count) }
    }
}

impl Codec for Quarter {
    type Item = u8;

    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u8, count: usize, constants: &Constants) -> V {
        let Constants { shift, smallest_normal, special, .. } = *constants;
        // SAFETY: the caller vouches for the instructions and the elements.
        let x = unsafe { V::load_u8(from, count) };
        // Read as if every code had a leading one. That is too much only for subnormals, and the line corrects it.
        let normal = x.and(bits(x, 0x7f)).shift_left(shift).add_bits(x.filled(smallest_normal / 2.0));
        let magnitude = normal.min(normal.mul_add(x.filled(2.0), x.filled(-smallest_normal)));
        let value = magnitude.or(x.shift_left(24).and(bits(x, SIGN)));
        let key = x.add_bits(bits(x, special.offset)).and(bits(x, special.mask));
        bits(x, special.above).if_bits_less(key, value.or(bits(x, special.marks)), value)
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(x: V, to: *mut u8, count: usize, constants: &Constants) {
        let Constants { limit, shift, smallest_normal, unsigned_up_to, nan, .. } = *constants;
        let magnitude = x.abs().min(x.filled(limit));
        let binade = magnitude.and(bits(x, EXPONENT)).max(x.filled(smallest_normal));
        // The last place of `offset` is the format's spacing here, so the sum rounds once. The low bits of `offset`
        // count the codes of lower binades, so the sum's low byte is the code.
        let lift = (shift << 23) - (smallest_normal.to_bits() >> shift);
        let offset = binade.add_bits(binade.shift_right(shift)).add_bits(bits(x, lift));
        let code = magnitude + offset;
        let signed =
            bits(x, unsigned_up_to).if_bits_less(magnitude, code.or(x.shift_right(24).and(bits(x, 0x80))), code);
        // SAFETY: the caller vouches for the elements.
        unsafe { x.if_nan(bits(x, nan), signed).store_u8(to, count) }
    }
}

/// Whether a single ascending run is worth asking for ahead. That gains a tenth on Zen 5, but loses a fifth of memory's
/// bandwidth on Zen 3, so processors without AVX-512 are left to their own prefetching.
#[inline(always)]
pub(crate) const fn asks_ahead(lanes: usize) -> bool {
    lanes >= 16
}

/// Asks for the cache lines of `len` elements. Any address will do.
#[inline(always)]
pub(crate) fn prefetch_run<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(64) {
        prefetch(start.wrapping_byte_add(64 * line));
    }
}

/// Runs `$body` for each vector of a run, with `$at` its first element and `$count` its elements. The count is a
/// constant for all but the last.
macro_rules! for_each_vector {
    ($vector:ty, $len:expr, |$at:ident, $count:ident| $body:expr) => {{
        let (len, mut $at): (usize, usize) = ($len, 0);
        while $at + <$vector>::LANES <= len {
            let $count = <$vector>::LANES;
            $body;
            $at += $count;
        }
        if $at < len {
            let $count = len - $at;
            $body;
        }
    }};
}

pub(crate) use for_each_vector;
