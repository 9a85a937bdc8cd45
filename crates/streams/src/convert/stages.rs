//! The kernels that casts are made of.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use tilewright_core::{Bool, DType, Format, Noise, sticky_f64};
use tilewright_vector::{Kernel, Supported, Vector};

use crate::codec::{Brain, Codec, Constants, Half, Quarter, Single, asks_ahead, for_each_vector, prefetch_run};

pub(super) type Stage = unsafe fn(&Run);

/// `len` elements of a stage's formats are readable at `from` and writable at `to`, and `settings` is readable.
pub(super) struct Run {
    pub from: *const u8,
    pub to: *mut u8,
    pub len: usize,
    /// The first element's index, and the step to the next.
    pub indices: [u64; 2],
    pub settings: *const Settings,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub source: Constants,
    pub target: Constants,
    /// The whole cast's target.
    pub format: Format,
    pub noise: Noise,
}

/// A long run goes in strides of this many elements, each of which asks for both tensors' memory [`AHEAD`] elements on.
const STRIDE: usize = 64;
const AHEAD: usize = 320;

/// How much of a run goes in strides: no more than keeps what they ask for within it.
#[inline(always)]
fn strided_len(len: usize) -> usize {
    len.saturating_sub(AHEAD) / STRIDE * STRIDE
}

#[inline(always)]
fn ask_ahead<From, To>(lanes: usize, from: *const From, to: *mut To, at: usize) {
    if asks_ahead(lanes) {
        prefetch_run(from.wrapping_add(at + AHEAD), STRIDE);
        prefetch_run(to.wrapping_add(at + AHEAD), STRIDE);
    }
}

/// Between two float formats that fit in `f32`.
struct Floats<From, To>(PhantomData<(From, To)>);

impl<From: Codec, To: Codec> Kernel for Floats<From, To> {
    type Args = Run;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(run: &Run) {
        let (from, to) = (run.from.cast::<From::Item>(), run.to.cast::<To::Item>());
        // SAFETY: the caller vouches for the run, and `at` and `count` stay within it.
        unsafe {
            let Settings { source, target, .. } = *run.settings;
            let done = strided_len(run.len);
            for start in (0..done).step_by(STRIDE) {
                ask_ahead(V::LANES, from, to, start);
                for vector in 0..STRIDE / V::LANES {
                    let at = start + vector * V::LANES;
                    To::store(From::load::<V>(from.add(at), V::LANES, &source), to.add(at), V::LANES, &target)
                }
            }
            let (from, to) = (from.add(done), to.add(done));
            for_each_vector!(V, run.len - done, |at, count| {
                To::store(From::load::<V>(from.add(at), count, &source), to.add(at), count, &target)
            });
        }
    }
}

/// Copies this many bytes, in whole cache lines, past the caches.
pub(super) struct Stream;

impl Kernel for Stream {
    type Args = (*const u8, *mut u8, usize);
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(&(from, to, bytes): &Self::Args) {
        for at in (0..bytes / 4).step_by(V::LANES) {
            // SAFETY: the caller vouches for both runs and the alignment.
            unsafe { V::load(from.cast::<f32>().add(at)).store_streaming(to.cast::<f32>().add(at)) }
        }
    }
}

/// Defines kernels by what they do to one element. The compiler vectorises the loop for each instruction set.
macro_rules! element_kernels {
    ($($kernel:ty: |$x:ident: $from:ty, $settings:pat_param, $index:pat_param| -> $to:ty $body:block)*) => {$(
        impl Kernel for $kernel {
            type Args = Run;
            type Output = ();

            #[inline(always)]
            unsafe fn run<V: Vector>(&Run { from, to, len, indices: [first, step], settings }: &Run) {
                #[inline(always)]
                #[allow(clippy::unnecessary_cast)]
                fn each(from: &[$from], to: &mut [MaybeUninit<$to>], [first, step]: [u64; 2], $settings: &Resolved) {
                    for at in 0..from.len().min(to.len()) {
                        let ($x, $index) = (from[at], first.wrapping_add(step.wrapping_mul(at as u64)));
                        to[at].write($body);
                    }
                }

                let (from, to) = (from.cast::<$from>(), to.cast::<MaybeUninit<$to>>());
                let indices = |at: usize| [first.wrapping_add(step.wrapping_mul(at as u64)), step];
                // Pairs of the widest elements are seldom a whole cast, and a second loop for them is only more code.
                let done = if size_of::<$from>().min(size_of::<$to>()) < 8 { strided_len(len) } else { 0 };
                // SAFETY: the caller vouches for the settings and for the runs, which the strides and the rest make up.
                unsafe {
                    let settings = &Resolved::new(&*settings);
                    for at in (0..done).step_by(STRIDE) {
                        ask_ahead(V::LANES, from, to, at);
                        each(from_raw_parts(from.add(at), STRIDE), from_raw_parts_mut(to.add(at), STRIDE), indices(at), settings);
                    }
                    let (at, rest) = (done, len - done);
                    each(from_raw_parts(from.add(at), rest), from_raw_parts_mut(to.add(at), rest), indices(at), settings);
                }
            }
        }
    )*};
}

/// The settings as a loop wants them.
struct Resolved {
    encoding: tilewright_core::FloatEncoding,
    least: i64,
    most: i64,
    noise: Noise,
}

impl Resolved {
    #[inline(always)]
    fn new(settings: &Settings) -> Self {
        let (least, most) = settings.format.dtype().integer_range().unwrap_or_default();
        let encoding = settings.format.float_encoding().unwrap_or_default();
        Self { encoding, least: least as i64, most: most.min(i64::MAX.into()) as i64, noise: settings.noise }
    }
}

/// As Rust's `as` does it.
struct Direct<From, To>(PhantomData<(From, To)>);
/// To an `f64` or `f32` that a narrower format rounds as it would the original.
pub(super) struct StickySigned;
pub(super) struct StickyUnsigned;
pub(super) struct StickySingle;
/// To the neighbour in the target format that the element's random number picks.
pub(super) struct Dither;
pub(super) struct ClampDouble;
struct ClampSigned;
struct ClampUnsigned;

element_kernels! {
    StickySigned: |x: i64, _, _| -> f64 { f64::from_bits(sticky_f64(x.unsigned_abs()).to_bits() | (x as u64 & 1 << 63)) }
    StickyUnsigned: |x: u64, _, _| -> f64 { sticky_f64(x) }
    StickySingle: |x: f64, _, _| -> u32 {
        let nearest = x as f32;
        let (size, rounded) = (x.abs(), f64::from(nearest).abs());
        (nearest.to_bits() - u32::from(rounded > size)) | u32::from(rounded != size)
    }
    Dither: |x: f64, settings, index| -> f64 { settings.encoding.round_at(x, settings.noise.at(index)) }
    ClampDouble: |x: f64, _, _| -> f64 { x.clamp(f64::MIN, f64::MAX) }
    ClampSigned: |x: i64, settings, _| -> i64 { x.max(settings.least).min(settings.most) }
    ClampUnsigned: |x: u64, settings, _| -> u64 { x.min(settings.most as u64) }
    Direct<f32, f64>: |x: f32, _, _| -> f64 { x.into() }
    Direct<f64, f32>: |x: f64, _, _| -> f32 { x as f32 }
    Direct<f32, Bool>: |x: f32, _, _| -> u8 { (x != 0.0).into() }
    Direct<f64, Bool>: |x: f64, _, _| -> u8 { (x != 0.0).into() }
    Direct<Bool, f32>: |x: u8, _, _| -> f32 { (x != 0).into() }
    Direct<Bool, f64>: |x: u8, _, _| -> f64 { (x != 0).into() }
    Direct<Bool, i64>: |x: u8, _, _| -> i64 { (x != 0).into() }
}

/// `x as $integer`, written so that it vectorises.
macro_rules! truncate {
    ($x:ident: $float:ty => $integer:ty) => {{
        let (least, most) = (<$integer>::MIN as $float, <$integer>::MAX as $float);
        // A wide integer's greatest value is no float, so `most` is one more.
        let exact = <$integer>::BITS <= <$float>::MANTISSA_DIGITS;
        let highest = if exact { most } else { most.next_down() };
        let raised = if $x > least { $x } else { least };
        let inside = if raised < highest { raised } else { highest };
        // SAFETY: `inside` lies within the integer's range.
        let whole: $integer = unsafe { if $x.is_nan() { 0.0 } else { inside }.to_int_unchecked() };
        if !exact && $x >= most { <$integer>::MAX } else { whole }
    }};
}

macro_rules! integers {
    ($($dtype:ident $integer:ty),*; $($narrow_dtype:ident $narrow:ty),*) => {
        $(element_kernels! {
            Direct<$integer, f32>: |x: $integer, _, _| -> f32 { x as f32 }
            Direct<$integer, f64>: |x: $integer, _, _| -> f64 { x as f64 }
            Direct<$integer, Bool>: |x: $integer, _, _| -> u8 { (x != 0).into() }
            Direct<f32, $integer>: |x: f32, _, _| -> $integer { truncate!(x: f32 => $integer) }
            Direct<f64, $integer>: |x: f64, _, _| -> $integer { truncate!(x: f64 => $integer) }
        })*
        $(element_kernels! {
            Direct<$narrow, i64>: |x: $narrow, _, _| -> i64 { x as i64 }
            Direct<i64, $narrow>: |x: i64, _, _| -> $narrow { x as $narrow }
        })*

        fn with_integer(isa: Supported, from: DType, to: DType) -> Option<Stage> {
            Some(match (from, to) {
                $(
                    (DType::$dtype, DType::F32) => isa.function::<Direct<$integer, f32>>(),
                    (DType::$dtype, DType::F64) => isa.function::<Direct<$integer, f64>>(),
                    (DType::$dtype, DType::Bool) => isa.function::<Direct<$integer, Bool>>(),
                    (DType::F32, DType::$dtype) => isa.function::<Direct<f32, $integer>>(),
                    (DType::F64, DType::$dtype) => isa.function::<Direct<f64, $integer>>(),
                )*
                $(
                    (DType::$narrow_dtype, DType::I64) => isa.function::<Direct<$narrow, i64>>(),
                    (DType::I64, DType::$narrow_dtype) => isa.function::<Direct<i64, $narrow>>(),
                )*
                _ => return None,
            })
        }
    };
}

integers!(
    I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64;
    I8 i8, I16 i16, I32 i32, U8 u8, U16 u16, U32 u32, U64 u64
);

macro_rules! short_integers {
    ($($($dtype:ident)|+ $from:ty => $size:literal $to:ty,)*) => {
        $(element_kernels! { Direct<$from, $to>: |x: $from, _, _| -> $to { x as $to } })*

        /// Wraps an integer of up to 32 bits into another size, in which the sign no longer matters.
        pub(super) fn resize_integer(isa: Supported, from: DType, size: usize) -> Option<Stage> {
            match (from, size) {
                $(($(DType::$dtype)|+, $size) => Some(isa.function::<Direct<$from, $to>>()),)*
                _ => None,
            }
        }
    };
}

short_integers! {
    I8 i8 => 2 u16, I8 i8 => 4 u32, U8 u8 => 2 u16, U8 u8 => 4 u32, I16 i16 => 4 u32, U16 u16 => 4 u32,
    I16 | U16 u16 => 1 u8, I32 | U32 u32 => 1 u8, I32 | U32 u32 => 2 u16,
}

/// Clamps 64-bit integers to the target format's range.
pub(super) fn clamp_integer(isa: Supported, unsigned: bool) -> Stage {
    if unsigned { isa.function::<ClampUnsigned>() } else { isa.function::<ClampSigned>() }
}

/// The kernel between two formats, one of which is `f32`, `f64`, `i64` or bool unless both are floats that fit in `f32`.
pub(super) fn direct(isa: Supported, from: DType, to: DType) -> Stage {
    fn floats<From: Codec>(isa: Supported, to: DType) -> Stage {
        match to {
            DType::F32 => isa.function::<Floats<From, Single>>(),
            DType::F16 => isa.function::<Floats<From, Half>>(),
            DType::BF16 => isa.function::<Floats<From, Brain>>(),
            _ => isa.function::<Floats<From, Quarter>>(),
        }
    }

    with_integer(isa, from, to).unwrap_or_else(|| match (from, to) {
        (DType::F32, DType::F64) => isa.function::<Direct<f32, f64>>(),
        (DType::F64, DType::F32) => isa.function::<Direct<f64, f32>>(),
        (DType::F32, DType::Bool) => isa.function::<Direct<f32, Bool>>(),
        (DType::F64, DType::Bool) => isa.function::<Direct<f64, Bool>>(),
        (DType::Bool, DType::F32) => isa.function::<Direct<Bool, f32>>(),
        (DType::Bool, DType::F64) => isa.function::<Direct<Bool, f64>>(),
        (DType::Bool, DType::I64) => isa.function::<Direct<Bool, i64>>(),
        _ if !(from.is_float() && to.is_float() && from.fits_f32() && to.fits_f32()) => {
            unreachable!("no route has a stage from {from} to {to}")
        }
        (DType::F32, _) => floats::<Single>(isa, to),
        (DType::F16, _) => floats::<Half>(isa, to),
        (DType::BF16, _) => floats::<Brain>(isa, to),
        _ => floats::<Quarter>(isa, to),
    })
}
