//! The entry point for libFuzzer.
//!
//! `TILEWRIGHT_FUZZ` names the reader. Its seeds are written to the folder that `TILEWRIGHT_FUZZ_SEEDS` names.
#![no_main]

use std::sync::LazyLock;
use std::{env, fs, path::Path};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use tilewright_fuzz::{mutate, targets};

static TARGET: LazyLock<&targets::Target> = LazyLock::new(|| {
    let name = env::var("TILEWRIGHT_FUZZ").unwrap_or_default();
    let names = targets::ALL.iter().map(|target| target.name).collect::<Vec<_>>();
    targets::ALL.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("the fuzzers are {names:?}"))
});

fn write_seeds() {
    let Some(folder) = env::var_os("TILEWRIGHT_FUZZ_SEEDS") else { return };
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).expect("a folder to write in");
    }
}

fuzz_target!(init: write_seeds(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});

fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    match (random.u8(..4) > 0).then(|| mutate::json(&bytes[..size], &mut random)).flatten() {
        Some(changed) if changed.len() <= most => {
            bytes[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        _ => fuzzer_mutate(bytes, size, most),
    }
});
