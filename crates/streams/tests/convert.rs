//! The cast kernels against the scalar definition, on every instruction set.

use bytemuck::{cast_slice, cast_slice_mut};
use tilewright_core::{Cast, DType, Format, MemoryOrder, Noise, Rounding, Scalar, Tensor};
use tilewright_streams::Converter;
use tilewright_vector::Supported;

fn tensor(format: Format, patterns: &[u64]) -> Tensor {
    let size = format.dtype().size();
    let mut tensor = Tensor::zeros(format, &[patterns.len()], MemoryOrder::default()).unwrap();
    for (element, bits) in tensor.view_mut().bytes_mut().chunks_mut(size).zip(patterns) {
        element.copy_from_slice(&bits.to_le_bytes()[..size]);
    }
    tensor
}

fn check(input: &Tensor, to: Format, cast: &Cast) {
    let [mut expected, mut got] = [(); 2].map(|()| Tensor::zeros(to, input.shape(), MemoryOrder::default()).unwrap());
    cast.reference(&input.view(), &mut expected.view_mut()).unwrap();
    for isa in Supported::all() {
        got.view_mut().bytes_mut().fill(0x55);
        Converter::new(isa, input.format(), to, cast).convert(input.view().bytes(), got.view_mut().bytes_mut());
        let size = to.dtype().size();
        let (got, expected) = (got.view(), expected.view());
        for (at, pair) in got.bytes().chunks(size).zip(expected.bytes().chunks(size)).enumerate() {
            if pair.0 != pair.1 {
                let value = |bytes: &[u8]| to.decode(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
                // All NaNs are alike, and so are all true bytes.
                let alike = match (value(pair.0), value(pair.1)) {
                    (Scalar::Float(a), Scalar::Float(b)) => a.is_nan() && b.is_nan(),
                    (a, b) => a == b,
                };
                assert!(
                    alike,
                    "{isa:?} {cast:?}: {:?} in {} to {to}: {pair:?}",
                    input.view().scalars().nth(at),
                    input.format()
                );
            }
        }
    }
}

/// Every pattern of a narrow format. For a wide one, the ties of narrower formats and their neighbours at many sizes.
fn patterns(dtype: DType) -> Vec<u64> {
    let bits = 8 * dtype.size() as u32;
    if bits <= 16 {
        return (0..1 << bits).chain(0..3).collect();
    }
    let noise = Noise::new(1);
    let random = |index: u64| noise.at(index).to_bits().wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let sample = |index: u64| {
        let [digits, zeros, exponent] = [0, 1, 2].map(|part| random(3 * index + part));
        let exponent = exponent >> 32;
        let tie = ((digits | 1) << ((zeros >> 32) % 64)).wrapping_add_signed(index as i64 % 3 - 1);
        match dtype {
            DType::F64 if !index.is_multiple_of(8) => tie & !(0x7ff << 52) | (1023 - 155 + exponent % 290) << 52,
            DType::F64 => tie,
            DType::F32 => tie & 0x7f_ffff | (exponent % 512) << 23,
            _ => ((tie as i64) >> (exponent % 64)) as u64,
        }
    };
    let powers = (0..bits).flat_map(|shift| [1u64 << shift, !0 << shift, !0 << shift & !(1 << (bits - 1))]);
    let edges =
        [0.0, 127.0, 128.0, 255.0, 65504.0, 65520.0, 2f64.powi(31), 2f64.powi(32), 2f64.powi(63), 2f64.powi(64)];
    let edges = edges.into_iter().flat_map(|x| [x, -x]).map(|x| Cast::default().encode(x.into(), dtype.into(), 0));
    let near = powers.chain(edges).flat_map(|bits| [bits.wrapping_sub(1), bits, bits.wrapping_add(1)]);
    (0..20_001).map(sample).chain(near).collect()
}

fn casts(to: DType) -> Vec<Cast> {
    let roundings = [Rounding::Nearest, Rounding::Stochastic(Noise::new(7))];
    let all = roundings.into_iter().flat_map(|rounding| [false, true].map(|saturate| Cast { saturate, rounding }));
    all.filter(|cast| cast.check_format(to).is_ok()).collect()
}

#[test]
fn every_pair_of_formats_matches_the_definition() {
    for from in DType::ALL {
        let input = tensor(from.into(), &patterns(from));
        for to in DType::ALL {
            casts(to).iter().for_each(|cast| check(&input, to.into(), cast));
        }
    }
}

#[test]
fn scales_match_the_definition() {
    let fp8 = DType::ALL.into_iter().filter(|dtype| dtype.is_fp8());
    for scaled in fp8.flat_map(|dtype| [-32, -5, 31].map(|scale| Format::new(dtype, scale).unwrap())) {
        let others = [DType::F64, DType::F32, DType::BF16, DType::I32].map(Format::from);
        for other in others.into_iter().chain([Format::new(DType::F143, 3).unwrap()]) {
            for (from, to) in [(scaled, other), (other, scaled)] {
                let input = tensor(from, &patterns(from.dtype()));
                casts(to.dtype()).iter().for_each(|cast| check(&input, to, cast));
            }
        }
    }
}

#[test]
fn every_short_length_is_whole() {
    let floats = [DType::F32, DType::F16, DType::BF16, DType::E4M3];
    for (from, len) in floats.into_iter().flat_map(|from| (0..35).map(move |len| (from, len))) {
        let input = tensor(from.into(), &(0..len).map(|n| 0x3c20_3c20 + n * 0x1_0101).collect::<Vec<_>>());
        floats.into_iter().for_each(|to| check(&input, to.into(), &Cast::default()));
    }
}

#[test]
#[ignore = "takes minutes, even with --release"]
fn every_f32_matches_the_definition() {
    const RUN: usize = 1 << 12;
    for to in DType::ALL.into_iter().filter(|to| to.is_float() && to.size() < 4) {
        let encoding = Format::from(to).float_encoding().unwrap();
        let converters: Vec<_> =
            Supported::all().map(|isa| Converter::new(isa, DType::F32, to, &Cast::default())).collect();
        let [mut expected, mut got] = [(); 2].map(|()| vec![0u16; RUN * to.size() / 2]);
        for first in (0..=u32::MAX).step_by(RUN) {
            let input: [f32; RUN] = std::array::from_fn(|at| f32::from_bits(first + at as u32));
            let codes = input.iter().map(|&value| encoding.encode(value.into(), false));
            match to.size() {
                1 => {
                    cast_slice_mut::<_, u8>(&mut expected).iter_mut().zip(codes).for_each(|(to, code)| *to = code as u8)
                }
                _ => expected.iter_mut().zip(codes).for_each(|(to, code)| *to = code as u16),
            }
            let same_bits = converters.iter().all(|converter| {
                converter.convert(cast_slice(&input), cast_slice_mut(&mut got));
                got == expected
            });
            // NaNs may differ in their bits, which the slower check allows for.
            if !same_bits {
                check(&Tensor::from_slice(&input, &[RUN]).unwrap(), to.into(), &Cast::default());
            }
        }
    }
}
