"""Python's side of the simulator, and just enough of the driver API to run PTX on any driver."""

import ctypes
import json
from collections import Counter
from ctypes import byref, c_char_p, c_int, c_uint, c_uint64, c_void_p

import numpy as np


class DriverError(Exception):
    def __init__(self, call, name, detail):
        super().__init__(f"{call}: {name}: {detail}")
        self.name = name


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


class Driver:
    """The first device of a libcuda, real or not. Handles and addresses are plain integers."""

    def __init__(self, path="libcuda.so.1"):
        self.library = ctypes.CDLL(str(path))
        self.is_simulated = hasattr(self.library, "simulator_counters")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))
        major, minor = (self.make("cuDeviceGetAttribute", number, 0) for number in (75, 76))
        self.capability = 10 * major + minor

    def call(self, name, *arguments):
        """Every integer is passed in 64 bits, which suits narrower parameters too."""
        wide = (c_uint64(x) if isinstance(x, int) else x for x in arguments)
        if status := getattr(self.library, name)(*wide):
            error, text = c_char_p(), c_char_p()
            self.library.cuGetErrorName(status, byref(error))
            self.library.cuGetErrorString(status, byref(text))
            detail = Simulator(self).last_refusal() if self.is_simulated else text.value.decode()
            raise DriverError(name, error.value.decode(), detail)

    def make(self, name, *arguments):
        """For a call that gives its result by its first parameter."""
        result = c_uint64()
        self.call(name, byref(result), *arguments)
        return result.value

    def module(self, ptx):
        log = ctypes.create_string_buffer(4096)
        options = (c_int * 2)(5, 6)  # the error log, and its size
        values = (c_void_p * 2)(ctypes.addressof(log), len(log))
        try:
            return self.make("cuModuleLoadDataEx", ptx.encode(), 2, options, values)
        except DriverError as error:
            error.add_note(log.value.decode())
            raise

    def function(self, module, name):
        return self.make("cuModuleGetFunction", module, name.encode())

    def allocate(self, size):
        return self.make("cuMemAlloc_v2", size)

    def upload(self, array):
        array = np.ascontiguousarray(array)
        address = self.allocate(array.nbytes)
        self.call("cuMemcpyHtoD_v2", address, array.ctypes.data, array.nbytes)
        self.synchronize()
        return address

    def download(self, address, shape, dtype):
        array = np.empty(shape, dtype)
        self.call("cuMemcpyDtoH_v2", array.ctypes.data, address, array.nbytes)
        return array

    def launch(
        self, function, *arguments, grid=1, block=32, cluster=1, shared=0, stream=0, early=False
    ):
        """`early` asks for programmatic dependent launch."""
        values = [c_uint64(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        wanted = [LaunchAttribute(6, value=(1,))] if early else []
        if cluster != 1:
            wanted.append(LaunchAttribute(4, value=(cluster, 1, 1)))
        attributes = (LaunchAttribute * len(wanted))(*wanted)
        config = LaunchConfig((grid, 1, 1), (block, 1, 1), shared, stream, attributes, len(wanted))
        self.call("cuLaunchKernelEx", byref(config), function, pointers, None)

    def synchronize(self):
        self.call("cuCtxSynchronize")

    def run(self, function, *arguments, **configuration):
        """Launches with a copy of each array, and returns what those hold afterwards."""
        passed = [self.upload(x) if isinstance(x, np.ndarray) else x for x in arguments]
        self.launch(function, *passed, **configuration)
        results = []
        for argument, address in zip(arguments, passed, strict=True):
            if isinstance(argument, np.ndarray):
                results.append(self.download(address, argument.shape, argument.dtype))
                self.call("cuMemFree_v2", address)
        return results


class Simulator:
    """What only the simulator can do. Its README says what each counter counts."""

    def __init__(self, driver):
        self.library = driver.library

    def _text(self, name):
        function = getattr(self.library, name)
        function.restype = c_char_p
        return function().decode()

    def counters(self):
        """The totals since `reset_counters`. One that is absent reads as 0."""
        totals = json.loads(self._text("simulator_counters"))
        kernels = totals.pop("kernels").values()
        return sum(map(Counter, kernels), Counter(totals))

    def kernels(self):
        """The counters of each kernel, by its name."""
        return json.loads(self._text("simulator_counters"))["kernels"]

    def reset_counters(self):
        self.library.simulator_reset_counters()

    def take_fault(self):
        """The fault on the device, or "". The device works again afterwards."""
        return self._text("simulator_take_fault")

    def last_refusal(self):
        return self._text("simulator_last_refusal")

    def seed(self, seed):
        self.library.simulator_seed(c_uint64(seed))

    def resize_memory(self, size):
        """Returns the size that it had."""
        self.library.simulator_resize_memory.restype = c_uint64
        return self.library.simulator_resize_memory(c_uint64(size))
