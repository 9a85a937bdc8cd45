//! Times convolution plans beside what the cost model counts for them. `bench/fit.py` drives it.
//!
//! Each line of input is a [`Request`], and gets a line of output.

use std::error::Error;
use std::time::Instant;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};
use tilewright_core::conv::Role;
use tilewright_core::{Cast, ConvParams, DType, Epilogue, Layout, MemoryOrder, Pass, Tensor};
use tilewright_cpu::conv::{
    Constraints, ConvJob, ConvPlan, FEATURES, InputStaging, Order, PackedWeights, WeightStaging, Weights,
};
use tilewright_cpu::{Machine, Options};

/// A plan that is expected to take this many times the best one's time teaches nothing about choosing.
const HOPELESS: f64 = 2.5;
const ROUNDS: usize = 2;

#[derive(Deserialize)]
struct Request {
    layer: ConvParams,
    pass: Pass,
    layout: MemoryOrder,
    packed: bool,
    dtype: Option<String>,
    options: Options,
    /// How many of the planner's best to take.
    methods: usize,
    /// How many random changes to them to add.
    changes: usize,
    /// How long to time each; with 0, nothing runs.
    seconds: f64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let names: Vec<&str> = FEATURES.iter().map(|feature| feature.0).collect();
    println!("{}", json!({"features": names, "machine": Machine::host()}));
    for line in std::io::stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        println!("{}", answer(&request).unwrap_or_else(|error| json!({"error": error.to_string(), "plans": []})));
    }
    Ok(())
}

fn answer(request: &Request) -> Result<Value, Box<dyn Error>> {
    let Request { pass, packed, .. } = *request;
    let (params, machine) = (&request.layer, Machine::host());
    let order = |role: Role| if role == Role::Weights { MemoryOrder::ChannelsFirst } else { request.layout };
    let [x, w, y] = pass.roles().map(|role| Layout::dense(&params.shape(role), order(role)));
    let dtype = request.dtype.as_deref().map_or(Ok(DType::F32), str::parse)?;
    let job = ConvJob { params: params.clone(), pass, layouts: [x?, w?, y?], dtypes: [dtype; 3], packed };
    let start = Instant::now();
    let mut plans = vec![ConvPlan::new(&job, machine, &request.options)?];
    let planning = start.elapsed().as_secs_f64();

    let mut candidates = Vec::new();
    if request.methods > 1 {
        candidates = ConvPlan::shortlist(&job, machine, &request.options, request.methods)?;
    }
    let (methods, mut random) = (candidates.len(), Rng::new());
    for _ in 0..8 * request.changes {
        let base = random.choice(&candidates[..methods]).filter(|_| random.bool()).unwrap_or(&plans[0]);
        let options = Options { plan_constraints: changed(&mut random, base.constraints()), ..request.options.clone() };
        candidates.extend(ConvPlan::new(&job, machine, &options));
    }
    for plan in candidates {
        let is_new = plans.iter().all(|other| other.constraints() != plan.constraints());
        if is_new && plan.seconds() < HOPELESS * plans[0].seconds() && plans.len() < request.methods + request.changes {
            plans.push(plan);
        }
    }

    let mut times = vec![None; plans.len()];
    if request.seconds > 0.0 {
        // A pattern for each, or the operands would correlate and the peaks would pass for outliers.
        let [x, w, y] = pass.roles().map(|role| {
            let values: Vec<f32> = std::iter::repeat_with(|| random.f32() + random.f32() - 1.0).take(4093).collect();
            filled(&values, dtype, &params.shape(role), order(role))
        });
        times = time(&plans, [x?, w?, y?], request.seconds)?.into_iter().map(Some).collect();
    }
    let describe = |(plan, seconds): (&ConvPlan, Option<f64>)| {
        let features = &plan.features().0[..];
        json!({"constraints": plan.constraints(), "features": features, "estimate": plan.seconds(), "seconds": seconds})
    };
    Ok(json!({"planning": planning, "plans": plans.iter().zip(times).map(describe).collect::<Vec<_>>()}))
}

/// A plan's constraints with one or two decisions changed, or with all but one left to the planner.
fn changed(random: &mut Rng, mut constraints: Constraints) -> Constraints {
    if random.u8(..3) == 0 {
        let Constraints { swap_operands, fold_phases, pair_channels, lanes, algorithms, slide_axis, .. } = constraints;
        constraints = Constraints {
            swap_operands,
            fold_phases,
            pair_channels,
            lanes,
            algorithms,
            slide_axis,
            ..Constraints::default()
        };
    }
    for _ in 0..random.usize(1..3) {
        match (random.u8(..13), &mut constraints.blocks) {
            (0..6, Some(blocks)) => {
                let leading =
                    [&mut blocks.groups, &mut blocks.batch, &mut blocks.out_channels, &mut blocks.in_channels];
                for block in leading.into_iter().chain(&mut blocks.outputs).chain(&mut blocks.taps) {
                    let options = [block.div_ceil(4), block.div_ceil(2), 2 * *block, 4 * *block];
                    *block = options.get(random.usize(..14)).copied().unwrap_or(*block);
                }
            }
            (0 | 6, _) => constraints.vectors = Some(random.usize(1..7)),
            (1 | 2 | 7, _) => {
                constraints.input = random.choice([InputStaging::InPlace, InputStaging::Packed, InputStaging::Padded])
            }
            (3 | 4 | 8, _) => {
                constraints.weights =
                    random.choice([WeightStaging::InPlace, WeightStaging::PerBlock, WeightStaging::Ahead])
            }
            (5 | 9, _) => constraints.order = random.choice([Order::InputStays, Order::WeightsStay]),
            (10 | 11, _) => constraints.prefetch = constraints.prefetch.map(|prefetch| !prefetch),
            _ => (constraints.workers, constraints.summed_parts) = (Some(random.usize(1..3)), Some(random.usize(1..3))),
        }
    }
    constraints
}

fn filled(values: &[f32], dtype: DType, shape: &[usize], order: MemoryOrder) -> tilewright_core::Result<Tensor> {
    let mut pattern = Tensor::zeros(dtype, &[values.len()], order)?;
    let source = Tensor::from_slice(values, &[values.len()])?;
    tilewright_cpu::cast::cast(&source.view(), &mut pattern.view_mut(), &Cast::default(), &Options::default())?;
    let (mut tensor, pattern) = (Tensor::zeros(dtype, shape, order)?, pattern.view());
    // As NumPy does.
    tilewright_cpu::threads::prefer_huge_pages(tensor.view_mut().bytes_mut());
    for piece in tensor.view_mut().bytes_mut().chunks_mut(pattern.bytes().len()) {
        piece.copy_from_slice(&pattern.bytes()[..piece.len()]);
    }
    Ok(tensor)
}

/// Each plan's least time. They take turns, so that a slow spell of the machine falls on all alike.
fn time(plans: &[ConvPlan], [x, w, mut y]: [Tensor; 3], seconds: f64) -> tilewright_core::Result<Vec<f64>> {
    let (x, w, mut y) = (x.view(), w.view(), y.view_mut());
    let pack = |plan: &ConvPlan| plan.job().packed.then(|| PackedWeights::new(&w)).transpose();
    let packed = plans.iter().map(pack).collect::<Result<Vec<_>, _>>()?;
    let mut least = vec![f64::INFINITY; plans.len()];
    for _ in 0..ROUNDS {
        for ((plan, packed), least) in plans.iter().zip(&packed).zip(&mut least) {
            let (begun, mut calls) = (Instant::now(), 0);
            while calls < 2 || begun.elapsed().as_secs_f64() < seconds / ROUNDS as f64 {
                let start = Instant::now();
                plan.run(
                    &x,
                    packed.as_ref().map_or(Weights::Plain(&w), Weights::Packed),
                    &Epilogue::default(),
                    &mut y,
                )?;
                (*least, calls) = (least.min(start.elapsed().as_secs_f64()), calls + 1);
            }
        }
    }
    Ok(least)
}
