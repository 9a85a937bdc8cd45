//! Hand-built programs, whose cycles and memory can be worked out on paper.

use serde_json::json;
use tilewright_core::DType::F32;
use tilewright_ipu::program::{Cycles, Operand, Output, Piece, Program, Shard, StepKind, Variable, VariableId, Vertex};
use tilewright_ipu::{Machine, Plan, Precision, profile};

use crate::support::{assert_refused, job, machine, resnet, same};

/// Adds the sum of all that it can see to each of its outputs.
#[derive(Debug)]
struct AddAll;

impl Vertex for AddAll {
    fn name(&self) -> &str {
        "add all"
    }

    fn cycles(&self, _: &Machine, inputs: &[Piece], _: Piece) -> Cycles {
        Cycles::Worker(inputs[0].shard.len() as u64)
    }

    fn run(&self, inputs: &[Operand], output: &mut Output) {
        let sum: f64 = inputs[0].values.iter().sum();
        (0..output.shard.len()).for_each(|at| output.set(at, output.values()[at] + sum));
    }
}

/// A vector of floats; each piece is a tile, a start and an end.
fn vector(program: &mut Program, name: &str, len: usize, pieces: &[[usize; 3]]) -> VariableId {
    let shards = pieces.iter().map(|&[tile, start, end]| Shard::new(tile, std::iter::once(start..end).collect()));
    program.add(Variable::new(name, F32, &[len], shards.collect())).unwrap()
}

#[test]
fn a_vertex_sees_only_its_own_tile_until_an_exchange_brings_more() {
    let mut program = Program::new(machine("ipu2", 4)).unwrap();
    let x = vector(&mut program, "x", 100, &[[0, 0, 40], [1, 40, 100]]);
    let copy = vector(&mut program, "copy", 100, &[[2, 0, 100], [3, 0, 100]]);
    let sums = [
        vector(&mut program, "own", 2, &[[0, 0, 1], [1, 1, 2]]),
        vector(&mut program, "all", 2, &[[2, 0, 1], [3, 1, 2]]),
    ];
    program.input(x, vec![]);
    program.compute("own", AddAll, &[x], sums[0]).unwrap();
    assert_refused(program.compute("early", AddAll, &[x], sums[1]), &["\"x\" on tile 2"]);
    program.exchange("send", x, copy, vec![]).unwrap();
    program.repeat(3, |program| program.compute("all", AddAll, &[copy], sums[1])).unwrap();
    sums.into_iter().for_each(|sums| program.output(sums, vec![]));
    assert_eq!(program.simulate(vec![vec![1.0; 100]], None).unwrap(), [[40.0, 60.0], [300.0, 300.0]]);

    let (profile, overheads) = (program.profile().unwrap(), program.machine().overheads);
    let steps: Vec<_> = profile.steps.iter().map(|step| (step.kind, step.cycles)).collect();
    // Tiles 2 and 3 pool their buses, so 400 bytes take them 50 cycles; tile 1 takes 60 to send its 240.
    let expected = [
        (StepKind::Compute, overheads.launch + 6 * 60),
        (StepKind::Sync, overheads.sync),
        (StepKind::Exchange, 60),
        (StepKind::Compute, 3 * (overheads.launch + 6 * 100)),
    ];
    assert_eq!(steps, expected);
    assert_eq!(profile.tile_bytes, [160 + 8, 240 + 8, 400 + 8, 400 + 8]);
}

#[test]
fn a_variable_takes_memory_only_while_it_is_needed() {
    let build = |bytes_per_tile| {
        let mut program = Program::new(Machine { bytes_per_tile, ..machine("ipu2", 4) }).unwrap();
        let chain = [("a", 10), ("b", 100), ("c", 20), ("d", 150)]
            .map(|(name, len)| vector(&mut program, name, len, &[[3, 0, len]]));
        for (name, pair) in ["first", "second", "third"].into_iter().zip(chain.windows(2)) {
            program.compute(name, AddAll, &pair[..1], pair[1]).unwrap();
        }
        program
    };
    assert_eq!(
        build(680).profile().unwrap().steps.iter().map(|step| step.live_bytes).collect::<Vec<_>>(),
        [440, 480, 680]
    );
    let causes = ["tile 3", "step \"third\"", "680 bytes", "\"d\" (600 bytes), \"c\" (80 bytes)"];
    assert_refused(build(679).profile(), &causes);
    assert_refused(build(679).simulate(vec![], None), &causes);
}

#[test]
fn a_profile_has_no_exchange_of_partials_where_the_estimate_has_one() {
    let job = resnet(
        json!({"plan_constraints": {"0": {"partition": {"inChanSplit": {"parallel": 1}, "kernelSplit": {"0": 1}}}}}),
    );
    assert!(Plan::new(&job).unwrap().pass().estimate.exchange.reduce_first > 0);
    assert!(profile(&job, false).unwrap().profile.steps.iter().all(|step| !step.name.contains("partials")));
}

#[test]
fn a_training_step_counts_three_passes_and_what_lies_between_them() {
    let step = profile(&resnet(json!({})), true).unwrap().profile;
    assert_eq!(step.steps.iter().map(|step| step.cycles).sum::<u64>(), step.cycles);
    assert_eq!((step.tile_bytes.len(), step.tile_bytes.iter().max()), (1472, Some(&step.peak_bytes)));
    for name in [
        "forward: convolve",
        "backward w: rearrange",
        "backward: convolve",
        "weight update: convolve",
        "weight update: add to w",
    ] {
        assert!(step.steps.iter().any(|step| step.name == name), "{name}");
    }
    // No chip beats its peak of 32 multiply-adds for each tile and cycle.
    assert!(step.cycles as f64 > 3.0 * resnet(json!({})).layer.multiply_adds() / (32.0 * 1472.0));
}

#[test]
fn a_plan_whose_program_overflows_gives_way_to_a_smaller_one_and_says_so() {
    let with_tile = |bytes_per_tile| {
        let machine = Machine { bytes_per_tile, ..machine("ipu2", 16) };
        profile(
            &job(
                machine,
                Precision::Float,
                same(&[1, 64, 16, 16], &[64, 64, 3, 3]),
                json!({"available_memory_proportion": 1}),
            ),
            false,
        )
    };
    let roomy = with_tile(1 << 20).unwrap();
    let tight = with_tile(roomy.profile.peak_bytes - 1).unwrap();
    assert!(roomy.lowered_memory_limit.is_none() && tight.lowered_memory_limit.is_some());
    assert!(tight.profile.peak_bytes < roomy.profile.peak_bytes && tight.to_string().contains("overflows"));
    assert_refused(with_tile(16 << 10), &["overflows at the step", "\"w\" (9216 bytes)"]);
}
