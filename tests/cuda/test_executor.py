"""The executor's own code, on the emulated driver: buffers, graphs, timing and failures."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from luminal_executors import (
    ArtifactError,
    BadInputError,
    CpuDevice,
    DeviceLostError,
    ExecutorError,
    NoDeviceError,
    OutOfMemoryError,
    VerificationError,
    open_device,
    present_gpu,
)
from luminal_executors.cuda.device import CudaDevice
from luminal_executors.cuda.driver import Identity
from luminal_executors.cuda.verification import Trial
from tests.cuda import handmade
from tests.cuda.handmade import Counting, counter, expected, inputs

MIB = 1 << 20
MIB_FOR_EACH_ID = ["*", MIB, "d0"]


@pytest.fixture
def device(driver):
    return CudaDevice(Counting(driver))


def answers(model, ids, doublings=0, calls=0, **options):
    y = model.run(inputs(ids, doublings), **options).outputs["y"]
    return y.tolist() == expected(ids, doublings, calls).tolist()


def test_one_graph_serves_all_sizes_of_a_bucket_with_one_copy_each_way(device, tmp_path):
    model = device.load(counter(tmp_path))
    device.driver.calls.clear()
    for calls, size in enumerate([66, 80, 65, 73]):
        assert answers(model, range(size), calls=calls)
    asked = [device.driver.calls[x] for x in ("capture", "upload", "replay", "download")]
    assert asked == [1, 4, 4, 4]
    assert answers(model, range(81), calls=4) and answers(model, [], calls=5)
    assert device.driver.calls["capture"] == 3


def test_a_bucket_ends_with_the_range_of_its_size(device, driver, tmp_path):
    manifest = counter(tmp_path, slot=MIB_FOR_EACH_ID).manifest
    manifest["signature"]["sizes"][0]["high"] = 17
    model = device.load_draft(tmp_path, manifest)
    assert answers(model, range(17))
    assert max(span.nbytes for span in driver.allocations) < 2 * 18 * MIB


def test_exact_buckets_give_each_size_a_graph_and_the_stalest_makes_way(
    device, tmp_path, monkeypatch
):
    monkeypatch.setattr("luminal_executors.cuda.model.MOST_GRAPHS", 2)
    device.exact_buckets = True
    model, captures = device.load(counter(tmp_path)), []
    for calls, size in enumerate([20, 19, 20, 18, 20, 19]):
        assert answers(model, range(size), calls=calls)
        captures.append(device.driver.calls["capture"])
    assert captures == [1, 2, 2, 3, 3, 4]


def test_a_call_takes_the_nearest_plan_unless_told_otherwise(device, driver, tmp_path):
    model = device.load(counter(tmp_path, wrong=True))
    for size, plan, launches in (39, -1, 3), (40, -1, 4), (39, 1, 4), (40, 0, 3):
        driver.launched.clear()
        model.run(inputs(range(size)), plan=plan)
        assert len(driver.launched) == launches


@pytest.mark.parametrize(("repeats", "replays"), [(35, 1), ("d1", 1 + 2 + 3 + 1)])
def test_a_fixed_loop_is_part_of_the_graph_and_another_is_replayed_16_rounds_at_once(
    device, tmp_path, repeats, replays
):
    assert answers(device.load(counter(tmp_path, repeats=repeats)), [1, 2], doublings=35)
    assert device.driver.calls["replay"] == replays


def test_a_loop_runs_as_often_as_the_call_says_not_its_bucket(device, tmp_path):
    model = device.load(counter(tmp_path, repeats="d1"))
    for calls, doublings in enumerate([0, 5, 7, 16, 17]):
        assert answers(model, [1, 2], doublings, calls)


def test_models_share_an_arena_and_follow_it_when_it_grows(device, driver, tmp_path):
    small = device.load(counter(tmp_path / "small"))
    large = device.load(counter(tmp_path / "large", slot=MIB_FOR_EACH_ID))
    assert answers(small, [1]) and answers(large, [2, 3]) and answers(small, [4], calls=1)
    assert len(driver.allocations) == 2 + 2 + 1


def test_an_output_is_its_own_memory_and_no_more(device, tmp_path):
    model = device.load(counter(tmp_path))
    model.run(inputs([9] * 20))
    y = model.run(inputs([1] * 17)).outputs["y"]
    model.run(inputs([2] * 20))
    assert y.flags.owndata and y.tolist() == expected([1] * 17, calls=1).tolist()


def test_slack_that_would_be_slow_to_copy_is_left_out(device, tmp_path):
    port_bytes = [["*", MIB, "d0"], "d1", ["*", MIB, "d0"]]
    model = device.load(counter(tmp_path, port_bytes=port_bytes, repeats="d1"))
    assert answers(model, [1, 2, 3], doublings=2)
    assert device.driver.downloaded < 100


def test_weights_go_up_in_pieces_once_for_all_drafts_and_leave_with_the_last(
    device, driver, tmp_path, monkeypatch
):
    monkeypatch.setattr("luminal_executors.cuda.device._PIECE_BYTES", 96)
    manifest = counter(tmp_path).manifest
    first, second = (device.load_draft(tmp_path, manifest) for _ in range(2))
    assert device.driver.calls["upload"] == 5 + 2  # 404 bytes, and a state for each.
    first.close()
    assert answers(second, range(100))
    second.close()
    assert not driver.allocations
    with pytest.raises(ExecutorError, match="closed"):
        second.run(inputs([1]))


def test_drafts_of_a_chat_model_share_caches_but_never_with_one_that_serves(
    device, driver, tmp_path
):
    artifact = counter(tmp_path, paging={"pages": 1, "page_tokens": 16})
    live = device.load(artifact)
    drafts = [device.load_draft(tmp_path, artifact.manifest) for _ in range(3)]
    assert len(driver.allocations) == 1 + 2
    assert all(answers(draft, [1], calls=calls) for calls, draft in enumerate(drafts))
    assert answers(live, [1])


def test_a_model_that_is_dropped_unclosed_gives_its_memory_to_the_next(device, driver, tmp_path):
    driver.memory_bytes = 3 * MIB
    for name in "abc":
        assert answers(device.load(counter(tmp_path / name, padding=2 * MIB)), [1])


def test_times_come_from_events_and_each_kernel_has_its_own(device, driver, tmp_path):
    model = device.load(counter(tmp_path, repeats="d1"))
    driver.record = lambda event: driver._enqueue(
        lambda: setattr(event, "time_ns", 100 * len(driver.launched))
    )
    assert model.run(inputs([1], 3)).execution_ns == 600
    kernel_ns = np.array([1, 1, 1])
    assert answers(model, [1], 3, calls=1, kernel_ns=kernel_ns)
    assert kernel_ns.tolist() == [101, 301, 101]
    model.run(inputs([1], 0), kernel_ns=kernel_ns[:2])
    assert kernel_ns.tolist() == [201, 301, 101]


def test_a_bad_index_fails_its_call_alone_and_leaves_the_state(device, tmp_path):
    model = device.load(counter(tmp_path))
    with pytest.raises(BadInputError, match="index 123 is out of range for an axis of size 100"):
        model.run(inputs([1, 123]))
    assert answers(model, [1, 2])


@pytest.mark.parametrize(
    ("limit", "fault"),
    [({"index_limit": 18}, "2 billion"), ({"slot": ["*", 15 * MIB, "d0"]}, r"need 0\.283 GB")],
)
def test_a_limit_holds_for_the_call_and_not_for_its_bucket(device, tmp_path, limit, fault):
    model = device.load(counter(tmp_path, **limit))
    with pytest.raises(BadInputError, match=fault):
        model.run(inputs(range(18)))
    assert answers(model, range(17))


def test_a_call_that_finds_no_memory_fails_alone_and_costs_no_one_a_graph(device, driver, tmp_path):
    model = device.load(counter(tmp_path, slot=MIB_FOR_EACH_ID))
    driver.memory_bytes = 18 * MIB
    assert answers(model, [1])
    with pytest.raises(OutOfMemoryError, match="Send smaller inputs"):
        model.run(inputs(range(19)))
    assert answers(model, [1], calls=1) and device.driver.calls["capture"] == 1
    assert answers(model, range(17), calls=2)  # Its bucket of 20 would not fit.


def test_idle_models_are_reclaimed_until_a_load_or_a_call_fits(device, driver, tmp_path):
    driver.memory_bytes = 7 * MIB
    idle = [device.load(counter(tmp_path / name, padding=2 * MIB)) for name in "abc"]
    device.reclaim = lambda: bool(idle) and not idle.pop().close()
    model = device.load(counter(tmp_path, padding=2 * MIB, slot=MIB_FOR_EACH_ID))
    assert len(idle) == 2
    assert answers(model, [1, 2]) and len(idle) == 1
    with pytest.raises(OutOfMemoryError):
        device.load(counter(tmp_path / "large", padding=6 * MIB))
    assert not idle and answers(model, [1], calls=1)


def test_the_arena_gives_way_to_a_load_before_a_model_does(device, driver, tmp_path):
    driver.memory_bytes = 7 * MIB
    model = device.load(counter(tmp_path, slot=MIB_FOR_EACH_ID))
    model.run(inputs(range(5)))
    device.reclaim = pytest.fail
    assert answers(device.load(counter(tmp_path / "other", padding=4 * MIB)), [1])
    assert answers(model, [1], calls=1)


def test_after_a_sticky_error_the_device_refuses_all_work(device, driver, tmp_path):
    artifact = counter(tmp_path)
    model, other = device.load(artifact), device.load(artifact)
    with pytest.raises(DeviceLostError):
        model.run(inputs([-1]))
    driver.fault = None  # The refusal must not depend on the driver's.
    for work in lambda: other.run(inputs([1])), lambda: device.load(artifact):
        with pytest.raises(DeviceLostError, match="look_up"):
            work()
    model.close()


def test_threads_load_and_run_at_once(device, tmp_path):
    def work(number):
        model = device.load(counter(tmp_path / str(number)))
        right = [answers(model, [number] * 4**calls, calls=calls) for calls in range(5)]
        model.close()
        return all(right)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def trial(plan, off=0):
    outputs = [{"y": expected([1, 2], calls=calls) + off} for calls in range(2)]
    return Trial(plan, [inputs([1, 2])] * 2, outputs, [{"y": 1e-4}] * 2)


def test_code_that_never_ran_is_verified_once_and_its_states_are_left_new(device, driver, tmp_path):
    artifact = counter(tmp_path, trials=[[trial(0)], [trial(1, off=1), trial(1)]])
    model = device.load(artifact)
    assert len(driver.launched) == 3 * (2 + 1 + 2)
    device.load(artifact)
    assert len(driver.launched) == 15 and answers(model, [7])


def test_a_wrong_plan_fails_verification_each_time_and_holds_no_memory(device, driver, tmp_path):
    artifact = counter(tmp_path, trials=[[trial(0)], [trial(1)]], wrong=True)
    for _ in range(2):
        with pytest.raises(VerificationError, match=r"'y' is off by 0\.923"):
            device.load(artifact)
        assert not driver.allocations


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ("*calls += 1", "*calls += 2", "'y' is off by"),  # Only the second call shows it.
        ("values[i] + *calls", "values[i] + 0 / *calls", "'y' is off by nan"),
        ("ids[i] >= 100", "ids[i] >= 2", "refused inputs"),
    ],
)
def test_a_wrong_kernel_fails_verification(device, tmp_path, monkeypatch, right, wrong, fault):
    planted = tmp_path / "planted.cu"
    planted.write_text(Path(handmade.SOURCE).read_text().replace(right, wrong))
    monkeypatch.setattr(handmade, "SOURCE", str(planted))
    with pytest.raises(VerificationError, match=fault):
        device.load(counter(tmp_path, trials=[[trial(0)]]))


def test_an_artifact_for_another_device_is_refused(device, tmp_path):
    artifact = counter(tmp_path, target={"name": "a100", "architecture": "sm_80"})
    with pytest.raises(ArtifactError, match=r"for a100 \(sm_80\), and this NVIDIA H100 .* sm_90"):
        device.load(artifact)
    with pytest.raises(ArtifactError, match="for a100, not for a CPU"):
        CpuDevice().load(artifact)


def test_a_type_opens_any_gpu_of_its_architecture_and_no_other(emulated_gpu):
    assert open_device("h100") is open_device("h200")
    with pytest.raises(NoDeviceError, match="needs an sm_75 GPU"):
        open_device("t4")
    with pytest.raises(NoDeviceError, match="use cpu, t4"):
        open_device("H100")


@pytest.mark.parametrize(
    ("name", "capability", "found"),
    [
        ("Tesla T4", 75, "t4"),
        ("NVIDIA L4", 89, "l4"),
        ("NVIDIA L40S", 89, "l40s"),
        ("NVIDIA A100-SXM4-80GB", 80, "a100"),
        ("NVIDIA H200 NVL", 90, "h200"),
        ("NVIDIA L40", 89, None),
        ("NVIDIA GeForce RTX 4090", 89, None),
    ],
)
def test_a_gpu_is_known_by_its_makers_name(emulated_gpu, name, capability, found):
    emulated_gpu.identity = Identity(name, capability, MIB)
    assert getattr(present_gpu(), "name", None) == found
