"""Tile machines as Python sees them. The planner's and the simulator's own tests are in Rust."""

import json

import ml_dtypes
import numpy as np
import pytest
import tilewright as tw
from support import assert_accurate, channels_last, randn, reference

LAYER = tw.ConvParams.from_shapes((4, 64, 14, 14), (64, 64, 3, 3), padding=1)


def job(layer=LAYER, **options):
    return {"target": "ipu2", "input_type": "half", "layer": layer, "options": options}


def error(got, expected):
    return np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("target", ["ipu1", "ipu2", "ipu21"])
@pytest.mark.parametrize("settings", [{"stride": 2, "padding": 1}, {"groups": 3, "dilation": 2}, {"transposed": True}])
def test_every_pass_of_a_layer_is_simulated(target, settings):
    x, w = channels_last(randn(2, 6, 9, 8)), randn(6, 6 // settings.get("groups", 1), 3, 2)
    layer = tw.Conv(tw.ConvParams.from_shapes(x.shape, w.shape, **settings), target=target, tiles=40)
    y = layer.forward(x, layer.pack(w))
    assert_accurate(y, reference(x, w, **settings))
    assert y.strides == channels_last(y).strides
    dy = randn(*y.shape)
    dx, dw = reference(x, w, dy, **settings)
    assert_accurate(layer.input_grad(dy, w), dx)
    assert_accurate(layer.weight_grad(x, dy), dw)
    assert_accurate(layer.bias_grad(dy), dy.sum((0, 2, 3), np.float64))


def test_the_other_operators_are_simulated():
    a, b, bias = randn(3, 1, 5, 70), randn(2, 70, 9), randn(9)
    assert_accurate(tw.matmul(a, b, target="ipu2"), a.astype(np.float64) @ b)
    assert_accurate(tw.linear(a, b[0].T, bias, target="ipu2"), a.astype(np.float64) @ b[0] + bias)
    dy = randn(3, 1, 5, 9)
    assert_accurate(tw.linear_input_grad(dy, b[0].T, target="ipu2"), dy.astype(np.float64) @ b[0].T)
    assert_accurate(tw.linear_weight_grad(a, dy, target="ipu2"), np.einsum("abco,abci->oi", dy, a, dtype=np.float64))
    assert_accurate(tw.reduce(a, "square_add", axes=[0, 3], target="ipu2"), (a.astype(np.float64) ** 2).sum((0, 3)))
    assert_accurate(tw.elementwise("relu(2 * x + y)", {"x": b, "y": bias}, target="ipu2"), np.maximum(2 * b + bias, 0))
    assert tw.cast(a, "float8_e4m3fnuz", target="ipu2").tobytes() == a.astype(ml_dtypes.float8_e4m3fnuz).tobytes()


def test_the_simulator_shows_what_half_partials_and_fp8_cost():
    x, w = randn(1, 256, 6, 6).astype(np.float16), (randn(16, 256, 3, 3) / 32).astype(np.float16)
    exact = reference(x, w)
    usual, narrow = (error(tw.conv(x, w, target="ipu2", tiles=4, partialsType=t), exact) for t in ("float", "half"))
    assert usual < 3e-4 and 3 * usual < narrow < 1e-2
    x8, w8 = tw.cast(x, "float8_e4m3fnuz", scale=-5), tw.cast(w, "float8_e4m3fnuz", scale=-10)
    assert 0.02 < error(tw.conv(x8, w8, scales=(-5, -10), dtype="float16", target="ipu21"), exact) < 0.06


def test_a_plan_is_plain_data_and_its_constraints_give_it_again():
    plan = tw.plan(job())
    data = json.loads(json.dumps(plan.to_dict()))
    assert (data["cycles"], data["temp_bytes"]) == (plan.cycles, plan.temp_bytes)
    assert plan.seconds is None and plan.training_cycles is None
    assert data["plan"]["tiles_used"] <= 1472 and f"{plan.cycles} cycles" in str(plan)
    assert tw.plan(job(plan_constraints=plan.constraints)).to_dict()["plan"] == data["plan"]
    assert tw.plan(job(planConstraints=json.dumps(plan.poplibs_constraints()))).cycles >= plan.cycles
    assert tw.plan(job() | {"tiles": 16}).cycles > 10 * plan.cycles


def test_a_gradient_is_planned_as_the_layer_that_computes_it():
    backward = tw.plan(job() | {"pass": "input_grad"})
    assert backward.cycles == tw.plan(job(**{"pass": "training_bwd"})).cycles


def test_candidates_are_dicts():
    first = tw.candidates(job())[0]
    assert (first["method"], first["conv_units"], first["partial_type"]) == ("amp", 8, "float")
    assert {candidate["method"] for candidate in tw.candidates(job(), tile_expand_dims=True)} == {"amp"}


def test_the_curve_runs_from_the_smallest_plan_to_the_fastest():
    curve = tw.memory_curve(job())
    assert curve[0].temp_bytes == tw.plan(job(available_memory_proportion=0)).temp_bytes
    assert curve[-1].cycles == tw.plan(job()).cycles
    with pytest.raises(ValueError, match=f"least that would do is {curve[0].temp_bytes} bytes"):
        tw.plan(job(memory_limit=16))


def test_profiles_add_up():
    forward, step = tw.profile(job()), tw.profile(job(), training=True)
    assert sum(s.cycles for s in step.steps) == step.cycles == step.to_dict()["cycles"] > 2.5 * forward.cycles
    assert {s.kind for s in forward.steps} == {"sync", "exchange", "compute"} and "AMP" in str(forward)
    assert len(step.tile_bytes) == 1472 and max(step.tile_bytes) == step.peak_bytes
    assert tw.profile_reduce((12, 100), "float32", "add", 1, target="ipu2", tiles=1).steps[0].vertices == [
        "reduce, continuous"
    ]
    assert [len(tw.profile_cast(4096, "float32", "f143", target=t).steps) for t in ("ipu2", "ipu21")] == [3, 1]


def test_small_layers_finish_sooner_side_by_side():
    layers = [tw.ConvParams.from_shapes((1, 16, 7, 7), (16, 16, k, k)) for k in (1, 3)]
    together = tw.plan_together([job(layer) for layer in layers])
    assert together.cycles < together.sequential_cycles and together.first_tiles[1] > 0 and len(together.plans) == 2
    assert together.profile().cycles < sum(tw.profile(job(layer)).cycles for layer in layers)


def test_a_machine_file_is_a_target(tmp_path):
    path = tmp_path / "fast links.toml"
    path.write_text('base = "ipu2"\nexchange_bytes_per_cycle = 16\n')
    assert tw.describe_target(path)["exchange_bytes_per_cycle"] == 16
    assert tw.plan(job() | {"target": path}).cycles < tw.plan(job()).cycles
    x, w = randn(1, 4, 9), randn(2, 4, 3)
    assert_accurate(tw.conv(x, w, target=path), reference(x, w))


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda: tw.plan(job(partial_type="half")), ValueError, 'did you mean "partials_type"'),
        (lambda: tw.plan(job(reproducible=True)), ValueError, "an option of the host"),
        (lambda: tw.plan(job() | {"tiles": 0}), ValueError, "tiles is 0"),
        (lambda: tw.plan(job() | {"input_type": "bfloat16"}), TypeError, "not bfloat16"),
        (lambda: tw.plan(job() | {"target": "missing.toml"}), ValueError, "machine file missing.toml"),
        (lambda: tw.profile({"layer": LAYER}), ValueError, "needs a tile machine"),
        (lambda: tw.profile(job() | {"pass": "input_grad"}, training=True), ValueError, "starts from the forward"),
        (lambda: tw.time_plans(job()), ValueError, "simulated"),
        (lambda: tw.plan_together([]), ValueError, "no jobs"),
        (lambda: tw.profile_cast(1 << 50, "float32", "half", target="ipu2"), ValueError, "tile 0 overflows"),
        (lambda: tw.profile_reduce((1 << 40, 1 << 40), "half", "add", target="ipu2"), ValueError, "overflows"),
        (lambda: tw.conv(randn(1, 2, 4), randn(1, 2, 1).astype("f2"), target="ipu2"), TypeError, "of one width"),
    ],
)
def test_bad_input_is_refused(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()


def test_a_program_that_overflows_a_tile_leaves_out_untouched():
    x, w, out = randn(1, 512, 4, 4), randn(512, 512, 1, 1), np.full((1, 512, 4, 4), 7, np.float32)
    with pytest.raises(ValueError, match=r'tile 0 overflows at the step .* "w"'):
        tw.conv(x, w, out=out, target="ipu2", tiles=1, available_memory_proportion=2)
    assert (out == 7).all()
