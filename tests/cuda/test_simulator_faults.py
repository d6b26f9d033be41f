"""Each of the simulator's detectors, on a planted fault and on the same program without it."""

import ctypes
import signal
import sys

import numpy as np
import pytest

from cuda_simulator import DriverError
from helpers import python

pytestmark = pytest.mark.usefixtures("simulator")

# %g is the argument and %s is 4096 bytes of shared memory. %mine and %slot are the thread's own
# word in each, and %far is the slot of a thread in the other warp.
KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry probe(.param .u64 data) {{
  .shared .align 16 .b8 tile[4096];
  .local .align 4 .b8 stack[8];
  .reg .pred %p;
  .reg .b32 %t, %r<8>;
  .reg .b64 %g, %s, %mine, %slot, %far, %near, %a;
  ld.param.u64 %g, [data];
  mov.u64 %s, tile;
  mov.u32 %t, %tid.x;
  mad.wide.u32 %mine, %t, 4, %g;
  mad.wide.u32 %slot, %t, 4, %s;
  xor.b64 %far, %slot, 128;
  xor.b64 %near, %slot, 4;
  {body}
}}
"""


def kernel(driver, body):
    return driver.function(driver.module(KERNEL.format(body=body)), "probe")


def launch(driver, body, block=64, blocks=1):
    """The argument has 1024 bytes, the first 256 of them written. The blocks form one cluster."""
    data = driver.allocate(1024)
    driver.call("cuMemsetD8Async", data, 1, 256, 0)
    driver.launch(kernel(driver, body), data, block=block, grid=blocks, cluster=blocks)


PUT, GET = "st.shared.u32 [%slot], %t;", "ld.shared.u32 %r0, [%slot];"
GET_FAR, GET_NEAR = "ld.shared.u32 %r0, [%far];", "ld.shared.u32 %r0, [%near];"
BARRIER, WARP_BARRIER = "bar.sync 0;", "bar.warp.sync -1;"
COPY = "cp.async.ca.shared.global [%slot], [%mine], 4;"
COMMIT, WAIT = "cp.async.commit_group;", "cp.async.wait_group 0;"
HALF = "setp.lt.u32 %p, %t, 16;"

# Each is a program with a hole, a filling that is right, one that is wrong, and the complaint.
PLANTED = {
    "past the end": ("st.global.u32 [%mine+{}], %t;", 768, 772, "out of bounds"),
    "before the start": ("ld.global.u32 %r0, [%mine+{}];", 0, -4, "out of bounds"),
    "generic address": ("st.u32 [%mine+{}], %t;", 768, 772, "out of bounds"),
    "past shared memory": ("st.shared.u32 [%slot+{}], %t;", 3840, 3844, "out of bounds"),
    "past local memory": ("st.local.u32 [stack+{}], %t;", 4, 8, "out of bounds"),
    "shared offset as global": ("ld.global.u32 %r0, [{}];", "%mine", "%slot", "out of bounds"),
    "misaligned vector": ("ld.global.v2.u32 {{%r0, %r1}}, [%g+{}];", 8, 4, "misaligned"),
    "misaligned in shared": ("st.shared.u32 [%slot+{}], %t;", 4, 2, "misaligned"),
    "unwritten global": ("ld.global.u32 %r0, [%mine+{}];", 0, 4, "unwritten global"),
    "partly written": (
        "st.global.{} [%mine+256], %t; ld.global.u32 %r0, [%mine+256];",
        "u32",
        "u16",
        "unwritten global",
    ),
    "unwritten shared": ("{}" + GET, PUT, "", "unwritten shared"),
    "read after write": (PUT + "{}" + GET_FAR, BARRIER, WARP_BARRIER, "unwritten|race"),
    "read after rewrite": (PUT + BARRIER + PUT + "{}" + GET_FAR, BARRIER, "", "race"),
    "write after read": (PUT + BARRIER + GET_FAR + "{}" + PUT, BARRIER, "", "race"),
    "write after many reads": (
        PUT + BARRIER + GET_NEAR + GET + "{}" + PUT,
        WARP_BARRIER,
        "",
        "race",
    ),
    "part of a word": (PUT + "st.shared.u8 [{}+3], %t;", "%slot", "%near", "race"),
    "write after write": (PUT + "{} st.shared.u32 [%far], %t;", BARRIER, "", "race"),
    "within a warp": (PUT + "{}" + GET_NEAR, WARP_BARRIER, "", "race"),
    "no wait": (COPY + COMMIT + "{}" + BARRIER + GET, WAIT, "", "missing wait"),
    "no commit": (COPY + "{}" + WAIT + GET, COMMIT, "", "missing wait"),
    "lax wait": (COPY + COMMIT + "cp.async.wait_group {};" + GET, 0, 1, "missing wait"),
    "wait without barrier": (COPY + COMMIT + WAIT + "{}" + GET_NEAR, BARRIER, "", "race"),
    "copy over a read": (PUT + BARRIER + GET_FAR + "{}" + COPY, BARRIER, "", "race|wait"),
    "copy past the end": (
        "cp.async.ca.shared.global [%slot], [%g+1024], 4, {};",
        0,
        4,
        "out of bounds",
    ),
    "divergent barriers": (HALF + "{}", BARRIER, "@%p bar.sync 0; bar.sync 0;", "deadlock"),
    "half a warp": (
        PUT + BARRIER + HALF + "{} ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%s];",
        "",
        "@%p exit;",
        "all 32 lanes",
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found(driver, simulator, name):
    program, right, wrong, complaint = PLANTED[name]
    launch(driver, program.format(right))
    driver.synchronize()
    launch(driver, program.format(wrong))
    with pytest.raises(DriverError, match=f"kernel probe, block 0, line .*({complaint})"):
        driver.synchronize()
    with pytest.raises(DriverError):
        driver.allocate(4)
    assert simulator.take_fault()


MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
MEET_RELAXED = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
GET_FROM_BLOCK = """cvt.u32.u64 %r1, %slot; mapa.shared::cluster.u32 %r2, %r1, {};
                    ld.shared::cluster.b32 %r0, [%r2];"""
GET_FROM_FIRST = GET_FROM_BLOCK.format(0)
PLANTED_IN_A_CLUSTER = {
    "a block's barrier": (PUT + "{}" + GET_FROM_FIRST + MEET, MEET, BARRIER, "race|unwritten"),
    "no release": (PUT + "{}" + GET_FROM_FIRST + MEET, MEET, MEET_RELAXED, "race"),
    "exit while read": (PUT + MEET + GET_FROM_FIRST + "{}", MEET_RELAXED, "", "exit"),
    "write while read": (PUT + MEET + GET_FROM_FIRST + "{}" + PUT + MEET, MEET, BARRIER, "race"),
    "no such block": (PUT + MEET + GET_FROM_BLOCK + MEET, 1, 2, "out of bounds"),
}


@pytest.mark.parametrize("name", PLANTED_IN_A_CLUSTER)
def test_a_fault_between_blocks_is_found(driver, simulator, name):
    program, right, wrong, complaint = PLANTED_IN_A_CLUSTER[name]
    launch(driver, program.format(right), blocks=2)
    driver.synchronize()
    launch(driver, program.format(wrong), blocks=2)
    with pytest.raises(DriverError, match=f"kernel probe, block .*({complaint})"):
        driver.synchronize()
    assert simulator.take_fault()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("vadd.u32.u32.u32 %r0, %t, %t;", "unknown instruction"),
        ("add.sat.s32 %r0, %t, %t;", "unknown modifier .sat"),
        ("add.u32 %r0, %t, %t, %t;", "too many operands"),
        ("add.u32 %r0, %t;", "too few operands"),
        ("add.u32 %r0, %t, %g;", "wrong size"),
        ("mov.u32 %r0, %clock;", "unknown name"),
        ("atom.global.add.f32 %r0, [%g], %r1;", "not defined for this type"),
        ("bra nowhere;", "unknown label"),
    ],
)
def test_what_it_does_not_know_is_refused(driver, body, complaint):
    with pytest.raises(DriverError, match=f"INVALID_PTX: line 18: .*{complaint}"):
        kernel(driver, body)


def test_calls_that_are_unknown_or_wrong_are_refused(driver):
    assert not hasattr(driver.library, "cuMemAllocManaged")
    with pytest.raises(DriverError, match="unknown device attribute"):
        driver.make("cuDeviceGetAttribute", 1000, 0)
    with pytest.raises(DriverError, match="more dynamic shared memory"):
        driver.launch(kernel(driver, ""), 0, shared=48 << 10)
    stream = driver.make("cuStreamCreate", 1)
    driver.call("cuStreamDestroy_v2", stream)
    with pytest.raises(DriverError, match="INVALID_HANDLE"):
        driver.call("cuStreamSynchronize", stream)


def test_the_host_cannot_read_device_memory():
    script = """
        import ctypes, os, sys
        sys.path[:] = sys.argv[1:]
        from cuda_simulator import Driver
        address = Driver().allocate(16)
        if os.fork() == 0:
            ctypes.string_at(address, 1)
            os._exit(0)
        print(os.WTERMSIG(os.wait()[1]))
    """
    assert int(python(script, *sys.path)) == signal.SIGSEGV


def test_freed_and_unwritten_memory_is_noticed(driver, simulator):
    source, target = driver.allocate(64), driver.upload(np.zeros(64, np.uint8))
    driver.call("cuMemsetD8Async", source, 7, 21, 0)
    driver.call("cuMemcpyDtoDAsync_v2", target + 3, source, 22, 0)
    assert driver.download(target + 3, 21, np.uint8).tolist() == [7] * 21
    with pytest.raises(DriverError, match="unwritten"):
        driver.download(target + 3, 22, np.uint8)
    simulator.take_fault()
    driver.call("cuMemFree_v2", target)
    driver.launch(kernel(driver, "ld.global.u32 %r0, [%g];"), target)
    assert "out of bounds" in simulator.take_fault()


LOAD, STORE = "ld.global.u32 %r0, [%mine];", "st.global.u32 [%mine], %t;"
DEPEND, RELEASE = "griddepcontrol.wait;", "griddepcontrol.launch_dependents;"


@pytest.mark.parametrize(
    ("bodies", "is_safe"),
    [
        ([STORE, DEPEND + LOAD + STORE], True),
        ([STORE, "ld.global.u32 %r0, [%mine+128];" + DEPEND], True),
        ([STORE, LOAD + DEPEND], False),
        ([LOAD, STORE + DEPEND], False),
        ([STORE, DEPEND + RELEASE, LOAD + DEPEND], True),
        ([STORE, RELEASE + DEPEND, LOAD + DEPEND], False),
    ],
)
def test_a_kernel_that_starts_early_must_wait(driver, simulator, bodies, is_safe):
    data = driver.upload(np.zeros(64, np.uint32))
    for body in bodies:
        driver.launch(kernel(driver, body), data, early=body is not bodies[0])
    assert ("missing wait" not in simulator.take_fault()) == is_safe


def outcomes(driver, simulator, enqueue):
    """What a word holds in the end over many seeds, when each of two kernels stores its number."""
    first, second = (kernel(driver, f"st.global.u32 [%g], {number};") for number in (1, 2))
    data, event = driver.allocate(4), driver.make("cuEventCreate", 2)
    streams = [driver.make("cuStreamCreate", 1) for _ in range(2)]

    def order(earlier, later):
        driver.call("cuEventRecord", event, streams[earlier])
        driver.call("cuStreamWaitEvent", streams[later], event, 0)

    def store(number):
        driver.launch([first, second][number], data, stream=streams[number])

    seen = []
    for seed in [*range(20), *range(20)]:
        simulator.seed(seed)
        enqueue(streams[0], store, order)
        driver.synchronize()
        seen.append(driver.download(data, (), np.uint32).item())
    assert seen[:20] == seen[20:]
    return set(seen)


def capture(driver, stream, enqueue):
    driver.call("cuStreamBeginCapture_v2", stream, 1)
    graph = ctypes.c_uint64()
    try:
        enqueue()
    finally:
        driver.call("cuStreamEndCapture", stream, ctypes.byref(graph))
    return driver.make("cuGraphInstantiateWithFlags", graph, 0)


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(("has_event", "expected"), [(True, {2}), (False, {1, 2})])
def test_streams_run_in_any_legal_order(driver, simulator, in_graph, has_event, expected):
    def enqueue(stream, store, order):
        def work():
            order(0, 1)
            store(0)
            if has_event:
                order(0, 1)
            store(1)
            order(1, 0)

        if in_graph:
            driver.call("cuGraphLaunch", capture(driver, stream, work), stream)
        else:
            work()

    assert outcomes(driver, simulator, enqueue) == expected
    counters = simulator.counters()
    assert counters["launches"] == 80
    assert counters["graph_instantiations"] == counters["graph_launches"] == 40 * in_graph


def test_the_host_sees_nothing_before_it_waits(driver):
    pinned = driver.make("cuMemHostAlloc", 4, 2)
    word = ctypes.c_uint32.from_address(pinned)
    word.value = 0
    driver.launch(kernel(driver, "st.global.u32 [%g], 5;"), pinned)
    assert word.value == 0
    driver.synchronize()
    assert word.value == 5


def test_a_capture_must_be_joined_and_may_not_wait(driver):
    origin, other = (driver.make("cuStreamCreate", 1) for _ in range(2))
    event, function = driver.make("cuEventCreate", 2), kernel(driver, "")

    def fork():
        driver.call("cuEventRecord", event, origin)
        driver.call("cuStreamWaitEvent", other, event, 0)
        driver.launch(function, 0, stream=other)

    with pytest.raises(DriverError, match="UNJOINED"):
        capture(driver, origin, fork)
    for forbidden in (lambda: driver.allocate(4), driver.synchronize):
        with pytest.raises(DriverError, match="INVALIDATED"):
            capture(driver, origin, forbidden)


@pytest.mark.parametrize(
    ("stride", "sectors", "used"), [(0, 1, 4), (4, 4, 128), (8, 8, 128), (64, 32, 128)]
)
def test_sectors_are_counted(driver, simulator, stride, sectors, used):
    body = f"mad.wide.u32 %a, %t, {stride}, %g; ld.global.u32 %r0, [%a]; st.global.u32 [%a], %r0;"
    driver.run(kernel(driver, body), np.zeros(2048, np.uint8))
    counters = simulator.kernels()["probe"]
    assert (counters["sectors_read"], counters["bytes_read"]) == (sectors, used)
    assert (counters["sectors_written"], counters["bytes_written"]) == (sectors, used)
    totals = simulator.counters()
    assert (totals["uploads"], totals["downloads"], totals["bytes_uploaded"]) == (1, 1, 2048)


WORD, QUAD = "st.shared.u32 [%a], %t;", "st.shared.v4.u32 [%a], {%t, %t, %t, %t};"


@pytest.mark.parametrize(
    ("stride", "access", "conflicts"),
    [(4, WORD, 0), (8, WORD, 1), (12, WORD, 0), (128, WORD, 31), (16, QUAD, 0), (32, QUAD, 4)],
)
def test_bank_conflicts_are_counted(driver, simulator, stride, access, conflicts):
    body = f"mad.wide.u32 %a, %t, {stride}, %s; {access} {BARRIER} ld.shared.u32 %r0, [%s];"
    launch(driver, body, block=32)
    driver.synchronize()
    assert simulator.kernels()["probe"]["bank_conflicts"] == conflicts


def test_a_warp_reconverges_after_a_loop_whose_exit_is_written_first(driver, simulator):
    body = f"""
        mov.u32 %r1, 0;
        bra again;
        done: {STORE} ret;
        again: setp.ge.u32 %p, %r1, %t; @%p bra done; add.u32 %r1, %r1, 1; bra again;
    """
    launch(driver, body, block=32)
    driver.synchronize()
    assert simulator.kernels()["probe"]["sectors_written"] == 4


def test_what_idle_lanes_hold_does_not_steer_a_branch(driver):
    body = f".reg .pred q; {HALF} @!%p setp.gt.u32 q, %t, 29; @%p ret; @q {STORE}"
    (words,) = driver.run(kernel(driver, body), np.zeros(32, np.uint32))
    assert words.tolist() == [0] * 30 + [30, 31]
