"""The ways in which gpu.py runs a model. Each takes and gives tensors on PyTorch's device."""

import copy
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import tenon
from exports import export, export_decoder
from gpu_cases import Case

Tensor = Any


class Engine:
    """A subclass does all that counts as compiling in `compile` and its first round."""

    def __init__(self, case: Case, device: str) -> None:
        self.case = case
        self.device = device
        self.inputs = [x.to(device) for x in case.inputs]
        self.prompt = None if case.prompt is None else case.prompt.to(device)
        self.wait: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else lambda: None

    def compile(self) -> None:
        pass

    def read_prompt(self) -> None:
        raise NotImplementedError

    def call(self, x: Tensor) -> Any:
        raise NotImplementedError

    def begin_round(self) -> None:
        if self.prompt is not None:
            self.read_prompt()
        self.wait()

    def answers(self) -> Tensor:
        """Those of one round, in one row. Each is copied before the next can overwrite it."""
        self.begin_round()
        results = (torch.from_dlpack(self.call(x)) for x in self.inputs)
        return torch.cat([y.to("cpu", torch.float32, copy=True).flatten() for y in results])

    def seconds_per_call(self) -> float:
        """The mean of one round. Each call is waited for, as by a caller that needs its result."""
        self.begin_round()
        start = time.perf_counter()
        for x in self.inputs:
            self.call(x)
            self.wait()
        return (time.perf_counter() - start) / len(self.inputs)


class Eager(Engine):
    def __init__(self, case: Case, device: str, dtype: Any = torch.bfloat16) -> None:
        super().__init__(case, device)
        self.model = copy.deepcopy(case.model).to(device, dtype)
        if self.inputs[0].is_floating_point():  # images, in the layout that cuDNN is fastest in
            self.model.to(memory_format=torch.channels_last)
            self.inputs = [x.to(dtype, memory_format=torch.channels_last) for x in self.inputs]
        self.cache: Any = None
        self.forward: Any = self.model if self.prompt is None else self.next_logits

    def next_logits(self, tokens: Tensor) -> Tensor:
        return self.model(input_ids=tokens, past_key_values=self.cache, logits_to_keep=1).logits

    def read_prompt(self) -> None:
        self.cache = transformers.DynamicCache(config=self.model.config)
        self.next_logits(self.prompt)

    def call(self, x: Tensor) -> Any:
        return self.forward(x)


class Compiled(Eager):
    """A decoder has a static cache that is just long enough, and reads its prompt in eager mode."""

    def __init__(self, case: Case, device: str, **settings: Any) -> None:
        super().__init__(case, device)
        self.settings = settings
        if self.prompt is not None:
            length = self.prompt.shape[1] + len(self.inputs)
            self.cache = transformers.StaticCache(config=self.model.config, max_cache_len=length)
            self.next_logits(self.prompt)
        if case.has_changing_length:
            for x in self.inputs:
                torch._dynamo.maybe_mark_dynamic(x, 1)

    def compile(self) -> None:
        self.forward = torch.compile(self.forward, fullgraph=True, **self.settings)

    def read_prompt(self) -> None:
        self.cache.reset()
        self.next_logits(self.prompt)


class Exported(Engine):
    """Tenon on the model's ONNX export, which is in f32."""

    def __init__(self, case: Case, device: str, path: Path, target: str) -> None:
        super().__init__(case, device)
        self.path = path
        self.options: dict[str, Any] = {"target": target, "precision": "bf16"}
        self.input_name = "x"
        if self.prompt is None:
            axes = {"x": {1: "length"}} if case.has_changing_length else {}
            export(case.model, path, {"x": case.inputs[0]}, ["logits"], axes)
        else:
            case.model.set_attn_implementation("eager")
            export_decoder(case.model, path)
            self.input_name = "input_ids"
            self.options |= {"state": {"present.*": "past_key_values.*"}, "last": {"logits": 1}}

    def compile(self) -> None:
        self.model = tenon.compile(self.path, **self.options)
        self.session = self.model.session()
        if self.prompt is not None:
            self.call(self.prompt)

    def read_prompt(self) -> None:
        self.session.truncate(0)
        self.call(self.prompt)

    def call(self, x: Tensor) -> Any:
        return self.session.run({self.input_name: x})["logits"]


def make_engine(name: str, case: Case, device: str, target: str, folder: Path) -> Engine:
    options = {"freeze": True, "strict": True, "target": target}
    makers: dict[str, Callable[..., Engine]] = {
        "tenon": functools.partial(Exported, path=folder / "model.onnx", target=target),
        "tenon-torch": functools.partial(Compiled, backend="tenon", options=options),
        "eager": Eager,
        "inductor": functools.partial(Compiled, mode="reduce-overhead"),
    }
    return makers[name](case, device)
