"""Plans, their constraints, the cache and tuning files."""

import copy
import json
import pickle
import re

import numpy as np
import pytest
import tilewright as tw
from support import assert_accurate, ones, randn, reference

SMALL = tw.ConvParams.from_shapes((1, 16, 14, 14), (32, 16, 3, 3))
JOBS = [
    {"layer": layer, "pass": which, "layout": layout}
    for layer in [
        SMALL,
        tw.ConvParams.from_shapes((2, 64, 28, 28), (64, 64, 3, 3), padding=1),
        tw.ConvParams.from_shapes((1, 48, 20, 20), (48, 1, 5, 5), stride=2, groups=48),
    ]
    for which in ("fwd", "input_grad", "weight_grad")
    for layout in ("channels_first", "channels_last")
]


@pytest.fixture(autouse=True)
def restore_process_settings():
    limit = tw.cache_info()["limit"]
    yield
    tw.set_cache_limit(limit)
    tw.clear_tuning()


def test_sizes_and_work():
    wide = tw.ConvParams.from_shapes((1, 3, 8, 32), (4, 3, 1, 5))
    assert (wide.output_shape, wide.multiply_adds) == ((1, 4, 8, 28), 13440)
    depthwise = tw.ConvParams.from_shapes((1, 8, 6, 6), (8, 1, 3, 3), groups=8)
    assert (np.prod(depthwise.output_shape), depthwise.multiply_adds) == (128, 1152)


def test_layers_are_values():
    params = tw.ConvParams.from_shapes((1, 4, 9), (4, 3, 3), stride=2, padding=1, groups=2, transposed=True)
    assert (params.input_shape, params.weight_shape, params.output_shape) == ((1, 4, 9), (4, 3, 3), (1, 6, 17))
    copies = [pickle.loads(pickle.dumps(params)), copy.deepcopy(params), eval("tw." + repr(params))]
    copies += [tw.ConvParams.from_dict(params.to_dict() | {"batch": np.int64(1), "input_size": np.array([9])})]
    assert {params, *copies, tw.Conv(params).params} == {params}
    assert params != SMALL


def test_every_stage_of_the_general_layer():
    layer = {"batch": 1, "groups": 1, "in_channels_per_group": 1, "out_channels_per_group": 1}
    layer |= {"input_size": [4], "kernel_size": [3]}
    layer["input"] = {"truncate_lower": [1], "dilation": [2], "pad_upper": [1], "flip": [True]}
    layer["kernel"] = {"truncate_upper": [1], "flip": [True]}
    layer["output"] = {"truncate_lower": [1], "stride": [3], "pad_lower": [1]}
    # The staged input is 0 4 0 3 0 2 and the kernel 10 1, which slide to 4 40 3 30 2.
    y = tw.Conv(tw.ConvParams.from_dict(layer)).forward(np.float32([[[1, 2, 3, 4]]]), np.float32([[[1, 10, 100]]]))
    assert y.tolist() == [[[0, 40, 2]]]


def test_a_plan_explains_itself():
    plan = tw.plan(JOBS[7])
    data = json.loads(json.dumps(plan.to_dict()))
    assert (data["method"], data["time"], data["temp_bytes"]) == (plan.method, plan.seconds, plan.temp_bytes)
    assert sum(term["time"] for term in data["terms"]) == pytest.approx(plan.seconds)
    assert data["runners_up"]
    assert all(rival["time"] >= plan.seconds and rival["method"] in str(plan) for rival in data["runners_up"])
    assert plan.method in str(plan)
    assert plan.cycles > 0


@pytest.mark.parametrize("job", JOBS)
def test_constraints_reproduce_every_shortlisted_plan(job):
    shortlist = [plan for plan, _ in tw.time_plans(job, seconds=0)]
    assert shortlist[0].constraints == tw.plan(job).constraints
    for plan in shortlist:
        pinned = tw.plan(job | {"options": {"plan_constraints": json.loads(json.dumps(plan.constraints))}})
        assert (pinned.constraints, pinned.seconds, pinned.temp_bytes) == (
            plan.constraints,
            plan.seconds,
            plan.temp_bytes,
        )


def test_constraints_that_cannot_be_met():
    job = {"layer": tw.ConvParams.from_shapes((8, 128, 28, 28), (128, 128, 3, 3)), "layout": "channels_last"}
    fast = tw.plan(job).constraints
    assert fast != tw.plan(job | {"options": {"direct_only": True}}).constraints
    with pytest.raises(ValueError, match=r"no plan meets the constraints: \w"):
        tw.plan(job | {"options": {"direct_only": True, "plan_constraints": fast}})


@pytest.mark.parametrize("job", JOBS)
def test_a_tiny_memory_limit_gives_a_plan_or_the_least_that_would_do(job):
    def plan(limit):
        return tw.plan(job | {"options": {"memory_limit": limit}})

    try:
        assert plan(16).temp_bytes <= 16
    except ValueError as error:
        least = int(re.fullmatch(r".*limit of 16 bytes; the least that would do is (\d+) bytes", str(error))[1])
        assert plan(least).temp_bytes == least
        with pytest.raises(ValueError, match=f"is {least} bytes"):
            plan(least - 1)


def test_direct_methods_are_exact_on_small_integers():
    x, w = np.round(4 * randn(2, 64, 28, 28)), np.round(4 * randn(64, 64, 3, 3))
    np.testing.assert_array_equal(tw.conv(x, w, padding=1, direct_only=True), reference(x, w, padding=1))


def test_the_cache_can_be_emptied_and_turned_off():
    x, w = randn(1, 2, 9), randn(3, 2, 3)
    tw.clear_cache()
    assert tw.cache_info()["bytes"] == 0
    tw.conv(x, w)
    held = tw.cache_info()["bytes"]
    tw.conv(x, w)
    assert tw.cache_info()["bytes"] == held > 0
    tw.set_cache_limit(0)
    assert_accurate(tw.conv(x, w), reference(x, w))
    assert tw.cache_info() == {"bytes": 0, "limit": 0}


def test_tuning_adds_to_its_file_and_replaces_earlier_winners(tmp_path):
    path = tmp_path / "tuning.json"
    winners = tw.tune(JOBS[:2], path, seconds=0)
    assert [tw.plan(job).constraints for job in JOBS[:2]] == [winner.constraints for winner in winners]
    tw.tune(JOBS[1:3], path, seconds=0)
    assert tw.load_tuning(path) == 3
    assert list(tmp_path.iterdir()) == [path]


def tuning_for_a_runner_up(path):
    """A tuning file whose winner is not the planner's choice, and the winner's constraints."""
    job = JOBS[7] | {"packed": False}
    tw.tune([job], path, seconds=0)
    tw.clear_tuning()
    contents = json.loads(path.read_text())
    contents["plans"][0]["constraints"] = tw.time_plans(job, seconds=0)[-1][0].constraints
    assert contents["plans"][0]["constraints"] != tw.plan(job).constraints
    return job, contents, contents["plans"][0]["constraints"]


def test_tuned_plans_reach_layers_that_already_ran(tmp_path):
    path = tmp_path / "tuning.json"
    job, contents, constraints = tuning_for_a_runner_up(path)
    layer, pinned = tw.Conv(job["layer"]), tw.Conv(job["layer"], plan_constraints=constraints)
    x, w = np.moveaxis(randn(2, 28, 28, 64), -1, 1), randn(64, 64, 3, 3)
    before = layer.forward(x, w)
    contents["plans"].append({"job": {"version": 99}, "constraints": {"novelty": 1}, "seconds": 1})
    path.write_text(json.dumps(contents))
    with pytest.warns(UserWarning, match=r"passing over 1; the first is plans\[1\]: job.version is 99"):
        assert tw.load_tuning(path) == 1
    assert tw.plan(job).constraints == constraints
    np.testing.assert_array_equal(layer.forward(x, w), pinned.forward(x, w))
    tw.clear_tuning()
    np.testing.assert_array_equal(layer.forward(x, w), before)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tuning_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "mes réglages.json"
    job, contents, constraints = tuning_for_a_runner_up(path)
    path.write_text(json.dumps(contents, indent=2) + "\n\n", encoding, newline="\r\n")
    assert tw.load_tuning(path) == 1
    assert tw.plan(job).constraints == constraints


def test_another_machines_tuning_is_ignored_and_kept(tmp_path):
    path = tmp_path / "tuning.json"
    job, contents, constraints = tuning_for_a_runner_up(path)
    contents["machine"]["name"] = "Abacus"
    path.write_text(json.dumps(contents))
    with pytest.warns(UserWarning, match="another machine.*Abacus"):
        assert tw.load_tuning(path) == 0
    assert tw.plan(job).constraints != constraints
    with pytest.raises(ValueError, match="another machine"):
        tw.tune([job], path)
    assert json.loads(path.read_text()) == contents


@pytest.mark.parametrize(
    ("text", "message"), [("", "not a tuning file"), ('{"version": 2}', "version 2"), ("{}", "missing field")]
)
def test_bad_tuning_files(tmp_path, text, message):
    with pytest.raises(FileNotFoundError):
        tw.load_tuning(tmp_path / "tuning.json")
    (tmp_path / "tuning.json").write_text(text)
    with pytest.raises(ValueError, match=f"tuning.json: .*{message}"):
        tw.load_tuning(tmp_path / "tuning.json")
    assert tw.conv(ones(1, 1), ones(1, 1)) == 1
