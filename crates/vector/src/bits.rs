//! A vector's lanes as bits, and moves to and from narrower elements.

/// Operations on each lane's 32 bits, from which the number formats are built.
///
/// Narrow loads and stores touch the first `count` elements, at most a vector's; the other lanes load as zero. They are
/// unsafe on the terms of [`Vector`](crate::Vector)'s.
#[allow(clippy::missing_safety_doc)]
pub trait Bits: Copy {
    /// The bits set in both.
    fn and(self, other: Self) -> Self;
    /// The bits set in either.
    fn or(self, other: Self) -> Self;
    /// The wrapping sum as integers.
    fn add_bits(self, other: Self) -> Self;
    /// Shifts by less than 32.
    fn shift_left(self, count: u32) -> Self;
    /// Shifts by less than 32, bringing in zeros.
    fn shift_right(self, count: u32) -> Self;
    /// The lesser as signed integers.
    fn min_bits(self, other: Self) -> Self;
    /// The greater as signed integers.
    fn max_bits(self, other: Self) -> Self;
    /// `then` where `self < other` as signed integers, else `otherwise`.
    fn if_bits_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// In each lane, the lane of `self` whose number `lanes` has there as an integer.
    fn permute(self, lanes: Self) -> Self;

    /// Reads a byte into the low bits of each lane.
    unsafe fn load_u8(from: *const u8, count: usize) -> Self;
    /// Reads 16 bits into the low bits of each lane.
    unsafe fn load_u16(from: *const u16, count: usize) -> Self;
    /// Reads half-precision numbers.
    unsafe fn load_f16(from: *const u16, count: usize) -> Self;
    /// Writes each lane's low byte.
    unsafe fn store_u8(self, to: *mut u8, count: usize);
    /// Writes each lane's low 16 bits.
    unsafe fn store_u16(self, to: *mut u16, count: usize);
    /// Writes half-precision numbers, rounding to nearest even.
    unsafe fn store_f16(self, to: *mut u16, count: usize);
    /// Writes every lane past the caches. `to` is aligned to a vector, and [`finish_streaming`] comes before any other
    /// access to it.
    unsafe fn store_streaming(self, to: *mut f32);
}

/// Orders this thread's streaming stores before all that follows.
#[inline(always)]
pub fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// The first `count` elements, at most `N`, then zeros.
///
/// # Safety
/// Those elements are readable.
#[inline(always)]
pub(crate) unsafe fn read_some<T: Copy + Default, const N: usize>(from: *const T, count: usize) -> [T; N] {
    let mut elements = [T::default(); N];
    // SAFETY: the caller vouches for the elements.
    unsafe {
        if count >= N {
            return from.cast::<[T; N]>().read();
        }
        from.copy_to_nonoverlapping(elements.as_mut_ptr(), count);
    }
    elements
}

/// Writes the first `count` elements, at most `N`.
///
/// # Safety
/// Those elements are writable.
#[inline(always)]
pub(crate) unsafe fn write_some<T: Copy, const N: usize>(elements: [T; N], to: *mut T, count: usize) {
    // SAFETY: the caller vouches for the elements.
    unsafe { to.copy_from_nonoverlapping(elements.as_ptr(), count.min(N)) }
}
