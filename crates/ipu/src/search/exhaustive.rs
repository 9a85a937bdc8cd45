//! The search against costing every plan, which uses none of its floors or ranges.

#[path = "../../tests/ipu/layers.rs"]
mod layers;

use fastrand::Rng;

use super::{Brief, Family, Rules, Search};
use crate::plan::totals;
use crate::{Job, Machine, Partition, Pass, Precision, Proportion, Split};

/// Every partition of a family, written from the rules alone.
fn partitions(family: &Family) -> Vec<Partition> {
    let (model, mut all) = (&family.model, vec![Partition::whole(family.model.counts.rank())]);
    let rank = model.counts.rank();
    for split in Split::parallel(rank).chain([Split::InSerial, Split::OutSerial]) {
        let most = match split {
            Split::Out | Split::InSerial if family.brief.joint => 1,
            Split::Kernel(axis) if axis + 1 == rank => 1,
            Split::InSerial => model.most_iterations(Split::In),
            Split::OutSerial => model.most_iterations(Split::Out),
            _ => model.counts[split].min(model.job.machine.tiles),
        };
        let with = |partition: &Partition, parts| {
            let mut partition = partition.clone();
            partition[split] = parts;
            (partition.tiles() <= model.job.machine.tiles).then_some(partition)
        };
        all = all.iter().flat_map(|partition| (1..=most).filter_map(move |parts| with(partition, parts))).collect();
    }
    all.retain(|partition| {
        let fits = |split| match family.takes_one_grain(split) {
            true => partition.parts(split) == model.counts[split],
            false => partition.parts(split) <= model.counts[split],
        };
        Split::parallel(rank).all(fits) && partition[Split::InSerial].min(partition[Split::OutSerial]) == 1
    });
    all
}

/// The cycles and bytes of every plan.
fn costs(search: &Search) -> Vec<(u64, u64)> {
    let mut costs = Vec::new();
    for family in (0..search.variants.len()).filter_map(|variant| search.family(variant)) {
        for partition in partitions(&family) {
            if search.brief.rules == Rules::Ours || family.poplibs_considers(&partition) {
                let broadcasts = [false].into_iter().chain((partition[Split::OutSerial] > 1).then_some(true));
                costs.extend(
                    broadcasts
                        .map(|broadcast| family.cost(&partition, broadcast))
                        .map(|cost| (cost.time as u64, cost.bytes)),
                );
            }
        }
    }
    costs
}

fn random_job(rng: &mut Rng, joint: bool) -> Job {
    let machine = Machine::builtin(rng.choice(Machine::BUILTIN).unwrap()).unwrap().with_tiles(rng.u64(1..40)).unwrap();
    let input = [Precision::Float, Precision::Half, Precision::Quarter][rng.usize(..if joint { 2 } else { 3 })];
    let layer =
        if joint { layers::product([(); 3].map(|()| rng.usize(1..100))) } else { layers::random_layer(rng, 3e5) };
    let mut job = Job::new(machine, input, layer);
    let options = &mut job.options;
    let passes =
        [Pass::None, Pass::NoneMatmul, Pass::TrainingFwd, Pass::TrainingWu, Pass::FcInferenceFwd, Pass::FcTrainingBwd];
    options.pass = if joint { Pass::FcTrainingFwd } else { rng.choice(passes).unwrap() };
    [options.partials_type, options.inter_tile_partials_type] =
        [(); 2].map(|()| if rng.bool() { Precision::Half } else { Precision::Float });
    [options.use_128bit_conv_unit_load, options.enable_fast_reduce, options.enable_multi_stage_reduce] =
        [(); 3].map(|()| rng.bool());
    [options.enable_tile_level_expand_dims, options.experimental_conv_transforms_estimates] =
        [(); 2].map(|()| rng.u8(..4) == 0);
    job
}

#[test]
fn the_fastest_plan_the_smallest_and_the_curve_are_those_of_an_exhaustive_search() {
    let cases = std::env::var("TILEWRIGHT_TEST_CASES").map_or(120, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let rng = &mut Rng::with_seed(seed);
        let brief = Brief {
            joint: seed % 4 == 0,
            rules: if seed % 5 == 0 { Rules::PopLibs } else { Rules::Ours },
            hidden_by: None,
        };
        let mut job = random_job(rng, brief.joint);
        let search = Search::new(&job, brief).unwrap();
        let mut curve = costs(&search);
        curve.sort_by_key(|&(cycles, bytes)| (bytes, cycles));
        curve.dedup_by(|larger, smaller| larger.0 >= smaller.0);
        assert_eq!(
            search.frontier().iter().map(|passes| totals(passes)).collect::<Vec<_>>(),
            curve,
            "seed {seed}: {job:?}"
        );

        let best = |job: &Job| totals(&Search::new(job, brief).unwrap().best(job.goal())[0]);
        job.options.available_memory_proportion = Proportion(0.0);
        assert_eq!(best(&job), curve[0], "seed {seed}");
        for point in [curve[curve.len() / 2], curve[curve.len() - 1]] {
            job.options.memory_limit = Some(point.1);
            assert_eq!(best(&job), point, "seed {seed}");
        }
    }
}
