"""Runs one step of a PyTorch execution trace again, from the trace and its resources alone.

Each output's type, shape, strides and storage are checked against the trace. The exit status is 1
if one differs or an op could not run. Generated kernels are compiled from the resources and run,
so replay only a trace that you would trust as a program.
"""

import argparse
import functools
import gzip
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Node = dict[str, Any]

C_TYPES = {
    "long int": torch.int64,
    "long unsigned int": torch.uint64,
    "unsigned int": torch.uint32,
    "short int": torch.int16,
    "short unsigned int": torch.uint16,
    "signed char": torch.int8,
    "unsigned char": torch.uint8,
    "c10::complex<float>": torch.complex64,
    "c10::complex<double>": torch.complex128,
}


class ReplayError(Exception):
    pass


@dataclass(frozen=True)
class Traced:
    """What the trace says of a tensor. An undefined one has no dtype, a sparse one no storage."""

    id: int
    storage: int
    offset: int
    device: str
    dtype: torch.dtype | None
    shape: list[int]
    strides: list[int]

    def view_of(self, storage: torch.UntypedStorage) -> torch.Tensor:
        view = torch.empty(0, dtype=self.dtype, device=self.device)
        return view.set_(storage, self.offset, self.shape, self.strides)

    def reach(self) -> int:
        """How many bytes its storage must have."""
        if self.dtype is None or not self.storage or 0 in self.shape:
            return 0
        steps = zip(self.shape, self.strides, strict=True)
        last = self.offset + sum((size - 1) * stride for size, stride in steps)
        return (last + 1) * self.dtype.itemsize

    def check(self, tensor: torch.Tensor, role: str) -> None:
        pairs: dict[str, tuple[object, object]] = {
            "dtype": (tensor.dtype, self.dtype),
            "shape": (list(tensor.shape), self.shape),
        }
        if self.storage:
            pairs["strides"] = list(tensor.stride()), self.strides
            pairs["offset"] = tensor.storage_offset(), self.offset
        for what, (found, traced) in pairs.items():
            if found != traced:
                raise ReplayError(f"{role} has {what} {found}, but the trace has {traced}")


def dtype_named(name: str) -> torch.dtype | None:
    if name.startswith("nullptr"):
        return None
    dtype: torch.dtype = C_TYPES.get(name) or getattr(torch, name.removeprefix("c10::").lower())
    return dtype


def decode(side: dict[str, list[Any]]) -> list[Any]:
    """A node's inputs or outputs as Python values, with a Traced for each tensor."""
    # "GenericList[Int,Int]" names a list and then its elements, in the order of the walk below.
    kinds = iter(re.findall(r"[^,\[\]]+", ",".join(side["types"])))

    def walk(value: Any, shape: Any, strides: Any) -> Any:
        kind = next(kinds)
        if kind in ("GenericList", "Tuple"):
            return list(map(walk, value, shape, strides))
        if kind.startswith("Tensor("):
            tensor, storage, offset, _, _, device = value
            return Traced(tensor, storage, offset, device, dtype_named(kind[7:-1]), shape, strides)
        if kind in ("None", "Generator"):
            return None
        return {"Double": float, "Device": torch.device}.get(kind, lambda same: same)(value)

    return list(map(walk, side["values"], side["shapes"], side["strides"]))


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for element in value:
            yield from leaves(element)
    else:
        yield value


def tensors_in(value: Any) -> list[Traced]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Traced)]


def resources_of(trace: Path) -> Path:
    return trace.with_name(f"{trace.stem}_resources")


def hides_kernels(nodes: list[Node], resources: Path) -> bool:
    """Whether Inductor's code ran among these nodes and left none of its own."""
    compiled = any(node["name"].startswith("Torch-Compiled Region") for node in nodes)
    shown = any(
        node["kernel_backend"] or node["name"].startswith("empty_strided") for node in nodes
    )
    return compiled and not shown and any(resources.glob("*.py"))


def read_step(path: Path, number: int | None) -> tuple[str, list[list[Node]]]:
    """A step's name, and each of its outermost ops and kernels followed by the nodes inside it."""
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    nodes = sorted(json.loads(text)["nodes"], key=lambda node: node["id"])
    steps = [node for node in nodes if node["name"].startswith("ProfilerStep#")]
    steps = [step for step in steps if number is None or step["name"].endswith(f"#{number}")]
    if not steps:
        raise ReplayError("it has no such step" if number is not None else "it has no steps")
    step = steps[-1]
    inside = {step["id"]}
    calls: dict[int, list[Node]] = {}
    call_of: dict[int, list[Node]] = {}
    for node in nodes:
        node.update({attr["name"]: attr["value"] for attr in node["attrs"]})
        if node["ctrl_deps"] in inside:
            inside.add(node["id"])
        if node["ctrl_deps"] in call_of:
            call_of[node["id"]] = call_of[node["ctrl_deps"]]
            call_of[node["id"]].append(node)
        elif node["op_schema"] or node["kernel_backend"]:
            calls[node["id"]] = call_of[node["id"]] = [node]
    # Ids rise with time, so this takes in other threads too, such as a GPU's backward pass.
    last = max(inside)
    if hides_kernels([node for node in nodes if node["id"] in inside], resources_of(path)):
        raise ReplayError("its generated kernels have no nodes; trace the job with --replay")
    return step["name"], [call for key, call in calls.items() if step["id"] < key <= last]


@functools.cache
def cpp_kernel(path: Path) -> Callable[..., None]:
    from torch._inductor import codecache

    source = path.read_text()
    if prefix := getattr(codecache, "cpp_prefix", None):
        # An older torch includes its prelude from the job's cache, which may be gone.
        source = re.sub(r'#include "/.*\.h"', lambda _: prefix(), source, count=1)
    module: Any = codecache.CppPythonBindingsCodeCache.load(source)
    kernel: Callable[..., None] = module.kernel
    return kernel


class Replay:
    """Stands a real tensor or storage for each id, so that data flows as it did in the job."""

    def __init__(self, calls: list[list[Node]], resources: Path) -> None:
        self.resources = resources
        self.tensors: dict[int, torch.Tensor] = {}
        self.storages: dict[int, torch.UntypedStorage] = {}
        self.bytes: dict[int, int] = defaultdict(int)
        self.checked = 0
        for node, *_ in calls:
            for traced in tensors_in(decode(node["inputs"])):
                self.bytes[traced.storage] = max(self.bytes[traced.storage], traced.reach())

    def made_up(self, traced: Traced) -> torch.UntypedStorage:
        """For what no op of the step has made. Integers are ones, as in et_replay."""
        assert traced.dtype is not None
        count = -(-self.bytes[traced.storage] // traced.dtype.itemsize)
        data = torch.rand(count) if traced.dtype.is_floating_point else torch.ones(count)
        return data.to(traced.device, traced.dtype).untyped_storage()

    def real(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.real(element) for element in value]
        if not isinstance(value, Traced):
            return value
        if value.dtype is None:
            return None
        if value.id not in self.tensors:
            if not value.storage:
                raise ReplayError("an input has no storage, and no op of the step made it")
            if value.storage not in self.storages:
                self.storages[value.storage] = self.made_up(value)
            self.tensors[value.id] = value.view_of(self.storages[value.storage])
        value.check(self.tensors[value.id], "an input")
        return self.tensors[value.id]

    def restore_indices(self, node: Node, storages: set[int]) -> None:
        """Puts back the values that `node` saw in any of `storages`."""
        ranges = json.loads(node.get("tensor_range") or "{}")
        for place, traced in enumerate(tensors_in(decode(node["inputs"]))):
            if traced.storage not in storages or traced.dtype is None:
                continue
            file = self.resources / f"nid_{node['id']}_tid_{place}.dat"
            once = tuple(slice(None if stride else 1) for stride in traced.strides)  # If expanded.
            view = traced.view_of(self.storages[traced.storage])[once]
            if file.exists():
                values = torch.frombuffer(bytearray(file.read_bytes()), dtype=traced.dtype)
                view.copy_(values.view(traced.shape)[once])
            elif str(place) in ranges:
                # Rising values serve as offsets and as indices alike.
                low, high = ranges[str(place)]
                rises = torch.arange(view.numel()) * (high - low) // max(view.numel() - 1, 1)
                view.copy_((low + rises).view(view.shape))

    def call_op(self, node: Node, arguments: list[Any]) -> Any:
        schema = torch._C.parse_schema(node["op_schema"])
        space, name = schema.name.split("::")
        op = getattr(getattr(getattr(torch.ops, space), name), schema.overload_name or "default")
        if len(arguments) != len(schema.arguments):
            raise ReplayError("the trace does not have its arguments")
        pairs = list(zip(schema.arguments, arguments, strict=True))
        return op(
            *(value for formal, value in pairs if not formal.kwarg_only),
            **{formal.name: value for formal, value in pairs if formal.kwarg_only},
        )

    def run(self, call: list[Node]) -> Any:
        node = call[0]
        inputs = decode(node["inputs"])
        given = {traced.storage for traced in tensors_in(inputs)} - {0}
        number = is_python_number(node, inputs) and inputs[1].storage not in self.storages
        arguments = self.real(inputs)
        for inner in reversed(call):
            self.restore_indices(inner, given)
        if node["kernel_backend"] == "cpp":
            return cpp_kernel(self.resources / Path(node["kernel_file"]).name)(*arguments)
        if node["kernel_backend"]:
            raise ReplayError(f"{node['kernel_backend']} kernels are not supported")
        if number:
            arguments[1] = arguments[1].item()
        result = self.call_op(node, arguments)
        self.keep(result, decode(node["outputs"]), given)
        return result

    def keep(self, result: Any, outputs: list[Any], given: set[int]) -> None:
        for traced, tensor in zip(leaves(outputs), leaves(result), strict=bool(outputs)):
            if not isinstance(traced, Traced) or traced.dtype is None:
                continue
            traced.check(tensor, "an output")
            if traced.storage:
                storage = tensor.untyped_storage()
                shared = {key for key in given if self.storages[key] is storage}
                if shared != given & {traced.storage}:
                    raise ReplayError("an output does not share its storage as the trace says")
                self.storages[traced.storage] = storage
            self.tensors[traced.id] = tensor
            self.checked += 1


def is_python_number(node: Node, inputs: list[Any]) -> bool:
    """Whether the second input may be the 2 of `x * 2`, which does not widen the result's type."""
    return (
        re.fullmatch(r"aten::(add|sub|mul|div|floor_divide)_?", node["name"]) is not None
        and len(inputs) > 1
        and isinstance(inputs[1], Traced)
        and (inputs[1].shape, inputs[1].dtype) in (([], torch.float64), ([], torch.int64))
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="such as et/rank-0.json")
    parser.add_argument("--step", type=int, help="its number; by default the last")
    args = parser.parse_args()
    try:
        name, calls = read_step(args.trace, args.step)
        replay = Replay(calls, resources_of(args.trace))
    except (OSError, ValueError, LookupError, TypeError, ReplayError) as error:
        parser.exit(2, f"cannot replay {args.trace}: {error}\n")

    torch.manual_seed(0)
    ran = []
    for call in calls:
        node = call[0]
        try:
            replay.run(call)
            ran.append(node)
        except Exception as error:  # Whatever an op raises, the rest is still worth trying.
            reason = str(error).partition("\n")[0]
            print(f"failed: node {node['id']}, {node['name']!r}: {reason!r}")
    kernels = sum(bool(node["kernel_backend"]) for node in ran)
    print(
        f"{name!r}: ran {len(ran) - kernels} ops and {kernels} generated kernels,"
        f" checked {replay.checked} outputs, {len(calls) - len(ran)} failed"
    )
    return 0 if calls and len(ran) == len(calls) else 1


if __name__ == "__main__":
    sys.exit(main())
