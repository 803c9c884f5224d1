"""Reads Chakra files with MLCommons' own schema and reader."""

import ast
from types import SimpleNamespace

from chakra.schema.protobuf import et_def_pb2 as schema
from chakra.src.third_party.utils.protolib import decodeMessage

# Chakra's feeder reads each of these from one member of a union, and gets 0 from any other.
MEMBERS = {
    "is_cpu_op": "bool_val",
    "tensor_size": "uint64_val",
    "pg_name": "string_val",
    **dict.fromkeys(("comm_type", "comm_size"), "int64_val"),
    **dict.fromkeys(("comm_src", "comm_dst", "comm_tag"), "int32_val"),
}


def attributes(message):
    values = {}
    for attr in message.attr:
        member = attr.WhichOneof("value")
        assert member == MEMBERS.get(attr.name, member)
        assert attr.name not in values
        values[attr.name] = getattr(attr, member)
    return values


def operands(lists):
    """As an execution trace has them, but for the strides."""
    return {key: ast.literal_eval(getattr(lists, key)) for key in ("values", "shapes", "types")}


class Graph:
    """One rank's file. Reading it checks that each edge leads to a node earlier in the file, so
    that there is no cycle and no dangling id."""

    def __init__(self, path):
        self.nodes = {}
        with path.open("rb") as file:
            header = schema.GlobalMetadata()
            assert decodeMessage(file, header)
            self.metadata = attributes(header)
            while decodeMessage(file, message := schema.Node()):
                self.add(message)
            assert not file.read()

    def add(self, message):
        assert message.id not in self.nodes
        assert len(set(message.data_deps)) == len(message.data_deps)
        (parent,) = [self.nodes[one] for one in message.ctrl_deps] or [None]
        self.nodes[message.id] = SimpleNamespace(
            id=message.id,
            name=message.name,
            type=schema.NodeType.Name(message.type),
            parent=parent,
            needs={one: self.nodes[one].name for one in message.data_deps},
            begin=message.start_time_micros,
            end=message.start_time_micros + message.duration_micros,
            attrs=attributes(message),
            message=message,
        )

    def where(self, condition):
        return [node for node in self.nodes.values() if condition(node)]

    def all_named(self, name):
        return self.where(lambda node: node.name == name)

    def named(self, name):
        (node,) = self.all_named(name)
        return node

    def follows(self, later, earlier):
        """Whether data dependencies, on which alone a feeder schedules, order the two."""
        reached = set(later.needs)
        for node in reversed(self.nodes.values()):
            if node.id in reached:
                reached.update(node.needs)
        return earlier.id in reached


def graph_of(optap, *options, rank=0):
    optap("convert", optap.capture, "--to", "chakra", "-o", "chakra", "--force", *options)
    return Graph(optap.folder / f"chakra/trace.{rank}.et")


def micros(nanoseconds):
    return round(nanoseconds, -3) // 1000
