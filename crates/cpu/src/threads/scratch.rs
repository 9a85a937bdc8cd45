//! Temporary memory that each thread keeps between calls.

use std::cell::RefCell;

use memmap2::MmapMut;
use tilewright_core::{Error, Result};

const SMALLEST: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// From this size a buffer goes on huge pages, where it takes few TLB entries and spreads evenly over L2's sets.
const HUGE_FROM: usize = 256 << 10;
/// A larger buffer goes back to the system after its call.
const LARGEST_KEPT: usize = 256 << 20;

thread_local! {
    /// A stack, so each depth of nesting meets its own buffer again.
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

struct Buffer {
    pages: MmapMut,
    start: usize,
}

/// Lends `work` this many floats, which start on a cache line and hold whatever an earlier call left.
///
/// Calls may nest. Nothing is allocated once the thread has had a buffer as large.
pub fn with_scratch<R>(floats: usize, work: impl FnOnce(&mut [f32]) -> R) -> Result<R> {
    let bytes = floats.saturating_mul(size_of::<f32>());
    let mut buffer = Buffer::take(bytes)?;
    let result = work(bytemuck::cast_slice_mut(&mut buffer.pages[buffer.start..][..bytes]));
    if bytes <= LARGEST_KEPT {
        // While the thread is ending there is nowhere to keep it.
        let _ = SPARE.try_with(|spare| spare.borrow_mut().push(buffer));
    }
    Ok(result)
}

impl Buffer {
    #[inline]
    fn take(bytes: usize) -> Result<Self> {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let large_enough = spare.filter(|buffer| buffer.pages.len() - buffer.start >= bytes);
        large_enough.or_else(|| Self::new(bytes)).ok_or(Error::OutOfMemory(bytes))
    }

    #[cold]
    fn new(bytes: usize) -> Option<Self> {
        if bytes < HUGE_FROM {
            return Some(Self { pages: MmapMut::map_anon(bytes.next_power_of_two().max(SMALLEST)).ok()?, start: 0 });
        }
        let pages = MmapMut::map_anon(bytes.checked_next_multiple_of(HUGE_PAGE)?.checked_add(HUGE_PAGE)?).ok()?;
        // Only advice: small pages serve where the system has no huge ones.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        Some(Self { start: pages.as_ptr().addr().wrapping_neg() % HUGE_PAGE, pages })
    }
}

/// Asks for huge pages under as much of a buffer as they can cover, before it is first written.
pub fn prefer_huge_pages(buffer: &mut [u8]) {
    let skipped = buffer.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let len = buffer.len().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: the pages lie inside the buffer, and this advice leaves their contents alone.
        unsafe {
            libc::madvise(buffer[skipped..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE);
        }
    }
}
