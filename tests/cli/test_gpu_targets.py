"""Compiling for a GPU and reading the result, none of which needs a driver."""

import re

import numpy as np
import onnx
import pytest

import tenon
from cuda_simulator.toolkit import needs, spills
from helpers import assert_close, command, model_from, random

BRANCHES = model_from(
    """g (float[n,64] x) => (y) {
        normal = LayerNormalization(x, scale)
        gate = MatMul(normal, wg)  up = MatMul(normal, wu)
        scores = Einsum<equation = "ik,jk->ij">(gate, up)
        y = CumSum(scores, axis) }""",
    scale=random(64),
    wg=random(64, 64),
    wu=random(64, 64, seed=1),
    axis=np.int64(1),
)


@pytest.fixture
def source(tmp_path):
    onnx.save(BRANCHES, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def ptx_of(source, target):
    command("compile", source, "--target", target)
    command("inspect", source.with_suffix(".tenon"), "--ptx", source.with_suffix(".ptx"))
    return source.with_suffix(".ptx").read_text()


def test_the_report_says_where_each_step_runs():
    report = tenon.compile(BRANCHES, target="sm_80").report()
    totals = {"device_steps": 6, "host_steps": 1, "transfers": 2, "streams": 2, "events": 2}
    assert report["placement"] == totals
    assert [(step.get("stream"), step.get("after")) for step in report["steps"]] == [
        (0, []),
        (0, []),
        (1, [0]),
        (0, [2]),
        (0, []),
        (None, None),
        (0, []),
    ]
    assert [copy["transfer"] for copy in report["copies"]] == ["to the host", "to the device"]
    assert all("(CumSum) runs on the host" in copy["reason"] for copy in report["copies"])
    assert "rebound in each run" in report["io"][0]["reason"]


@pytest.mark.parametrize("options", [{"opt_level": 0}, {"disable": ["assign_streams"]}])
def test_streams_can_be_switched_off(options):
    placement = tenon.compile(BRANCHES, target="sm_80", **options).report()["placement"]
    assert (placement["streams"], placement["events"], placement["transfers"]) == (1, 0, 2)


def test_a_plan_for_a_cpu_has_no_placement():
    report = tenon.compile(BRANCHES).report()
    assert "placement" not in report
    assert not any("transfer" in copy for copy in report["copies"])


def test_sizes_and_growing_state_need_no_transfer():
    source = model_from(
        """g (float[1,n,8] x, float[1,p,8] past) => (y, float[1,t,8] present) {
            present = Concat<axis = 1>(past, x)
            start = Shape<start = 1, end = 2>(past)  end = Shape<start = 1, end = 2>(present)
            first = Squeeze(start)  last = Squeeze(end)
            positions = Range(first, last, one)
            rows = Gather(table, positions)
            y = Add(x, rows) }""",
        one=np.int64(1),
        table=random(100, 8),
    )
    placement = tenon.compile(source, target="sm_80", state={"present": "past"}).report()[
        "placement"
    ]
    assert (placement["host_steps"], placement["transfers"]) == (0, 0)


def test_inspect_shows_streams_and_transfers(source):
    text = command("inspect", source, "--target", "sm_80", "--no-cache")
    page = source.with_suffix(".html")
    command("inspect", source, "--target", "sm_80", "--no-cache", "--html", page)
    for shown in (text, page.read_text()):
        assert "6 steps on the device, with 2 transfers, 2 streams and 2 events" in shown
        assert "stream 1 after 0" in shown
    assert "bytes to the host: " in text


@pytest.mark.parametrize("target", ["sm_80", "native,sm_80"])
def test_the_ptx_has_one_header_and_each_kernel_once(source, target):
    ptx = ptx_of(source, target)
    assert re.findall(r"^\.(version|target|address_size) ", ptx, re.MULTILINE) == [
        "version",
        "target",
        "address_size",
    ]
    kernels = re.findall(r"\.entry (\w+)", ptx)
    assert len(set(kernels)) == len(kernels) >= 4
    assert "\0" not in ptx


@needs("ptxas")
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_ptxas_accepts_the_ptx(source, target):
    assert spills(ptx_of(source, target), target, source.parent) == {}


def test_a_file_for_a_cpu_has_no_ptx(source):
    message = command("inspect", source, "--no-cache", "--ptx", source.parent / "m.ptx", status=1)
    assert "has no PTX; compile it with --target sm_80" in message
    assert not (source.parent / "m.ptx").exists()


def test_without_a_gpu_only_a_file_with_a_cpu_target_runs(source, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    x = random(3, 64)
    np.save(source.parent / "x.npy", x)
    run = ["run", source.with_suffix(".tenon"), f"--input=x={source.parent}/x.npy"]
    command("compile", source, "--target", "sm_80")
    assert "compiled for sm_80" in command(*run, "-o", source.parent, status=1)
    command("compile", source, "--target", "sm_80,native")
    command(*run, "-o", source.parent)
    assert_close(np.load(source.parent / "y.npy"), tenon.compile(source).run({"x": x})["y"])


def test_a_rule_of_one_back_end_can_be_disabled_in_a_list(source):
    command("compile", source, "--target", "sm_80,native", "--disable", "split_reduction,winograd")
    refused = command("compile", source, "--target", "sm_80", "--disable", "winograd", status=1)
    assert 'cannot disable "winograd"' in refused


def test_each_target_has_its_own_entry_in_the_cache(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    for target in ["sm_80", "sm_90", "native", "sm_80,native"] * 2:
        tenon.compile(source, target=target, cache=True)
    assert len(list((tmp_path / "cache").glob("*.tenon"))) == 4
