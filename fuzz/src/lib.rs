//! Feeds each reader arbitrary bytes. It may refuse them, but not panic, hang, exhaust memory or give a wrong result.

pub mod mutate;
pub mod targets;

#[test]
fn seeds_are_accepted_and_changes_to_them_do_no_harm() {
    let mut random = fastrand::Rng::with_seed(0);
    for target in targets::ALL {
        for mut seed in (target.seeds)() {
            assert!((target.run)(&seed).is_some(), "{} refuses {}", target.name, String::from_utf8_lossy(&seed));
            for _ in 0..8 {
                seed = mutate::json(&seed, &mut random).unwrap_or_else(|| seed[..random.usize(..=seed.len())].to_vec());
                (target.run)(&seed);
            }
        }
    }
}
