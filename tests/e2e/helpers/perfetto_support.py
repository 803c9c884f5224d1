"""Reads a .pftrace with Perfetto's own schema, by the rules of Perfetto's importer."""

import json
import zlib
from collections import Counter, defaultdict
from decimal import Decimal
from types import SimpleNamespace

from gpu_support import Timeline
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

TABLES = (
    *("event_categories", "event_names"),
    *("debug_annotation_names", "debug_annotation_string_values"),
)
MAX_DEPTH = 512


def packets_of(data):
    for packet in Trace.FromString(data).packet:
        if packet.HasField("compressed_packets"):
            assert packet.ByteSize() < 512_000
            yield from packets_of(zlib.decompress(packet.compressed_packets))
        else:
            yield packet


class Pftrace:
    """Events are sorted by time alone, an end closes the innermost slice of its track, and a flow
    counts only if its start comes first. Whatever the importer would drop fails here."""

    def __init__(self, path):
        self.tracks, self.slices, self.instants, self.flows = {}, [], [], []
        self.counters = defaultdict(list)
        self.uninterned = 0
        self.stacks, self.open_flows, self.flow_ids = defaultdict(list), {}, set()
        tables, events = {}, []
        for packet in packets_of(path.read_bytes()):
            sequence = packet.trusted_packet_sequence_id
            assert sequence
            if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
                assert sequence not in tables
                tables[sequence] = {name: {} for name in TABLES}
            for field, entries in packet.interned_data.ListFields():
                for entry in entries:
                    assert entry.iid not in tables[sequence][field.name]
                    text = entry.str.decode() if hasattr(entry, "str") else entry.name
                    tables[sequence][field.name][entry.iid] = text
            if packet.HasField("track_descriptor"):
                self.add_track(packet.track_descriptor)
            if packet.HasField("track_event"):
                events.append(self.read_event(packet, tables[sequence]))
        for event in sorted(events, key=lambda event: event.begin):
            self.add_event(event)
        assert not any(self.stacks.values())

    def add_track(self, track):
        assert track.uuid not in self.tracks
        above = self.tracks[track.parent_uuid].path if track.parent_uuid else ()
        self.tracks[track.uuid] = SimpleNamespace(path=(*above, track.name), message=track)

    def read_event(self, packet, tables):
        message = packet.track_event
        track = self.tracks[message.track_uuid]
        assert track.message.HasField("counter") == (message.type == TrackEvent.TYPE_COUNTER)
        event = SimpleNamespace(message=message, begin=packet.timestamp, path=track.path, args={})
        if message.type in (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_INSTANT):
            event.name = (
                tables["event_names"][message.name_iid] if message.name_iid else message.name
            )
            self.uninterned += not message.name_iid
            (event.cat,) = [tables["event_categories"][iid] for iid in message.category_iids]
        for arg in message.debug_annotations:
            value = getattr(arg, arg.WhichOneof("value"))
            if arg.HasField("string_value_iid"):
                value = tables["debug_annotation_string_values"][value]
            event.args[tables["debug_annotation_names"][arg.name_iid]] = value
        return event

    def add_event(self, event):
        message = event.message
        stack = self.stacks[message.track_uuid]
        if message.type == TrackEvent.TYPE_COUNTER:
            self.counters[event.path].append((event.begin, message.counter_value))
        elif message.type == TrackEvent.TYPE_SLICE_END:
            stack.pop().end = event.begin
        else:
            assert len(stack) < MAX_DEPTH
            event.parent = stack[-1] if stack else None
            if message.type == TrackEvent.TYPE_INSTANT:
                self.instants.append(event)
            else:
                stack.append(event)
                self.slices.append(event)
        for flow in message.flow_ids:
            assert flow not in self.flow_ids
            self.flow_ids.add(flow)
            self.open_flows[flow] = event
        for flow in message.terminating_flow_ids:
            if flow in self.open_flows:
                self.flows.append((self.open_flows.pop(flow), event))

    def named(self, name):
        (found,) = [one for one in self.slices if one.name == name]
        return found

    def groups(self):
        return sorted({track.path[0] for track in self.tracks.values()})


def comparable(args):
    """A list is JSON text in Perfetto, and a string may look like one."""

    def plain(value):
        if isinstance(value, str) and value.startswith("["):
            try:
                value = json.loads(value)
            except ValueError:
                return value
        return (
            float(value)
            if isinstance(value, Decimal)
            else str(value)
            if isinstance(value, list)
            else value
        )

    left_out = ("Record function id", "Ev Idx")
    return frozenset(
        (key, plain(value))
        for key, value in args.items()
        if value is not None and key not in left_out
    )


def check_against_kineto(trace, path, group=None):
    """Every span, instant and flow of a Kineto file must be in `trace`, under `group`."""
    kineto = Timeline(path)
    base = kineto.file["baseTimeNanoseconds"]
    tracks = {
        (event["pid"], event["tid"]): event["args"]["name"]
        for event in kineto.events
        if event["name"] == "thread_name"
    }

    def place(event):
        name = tracks.get((event["pid"], event["tid"]), f"thread {event['tid']}")
        return name, base + round(event["ts"] * 1000)

    def theirs(event):
        return (
            *place(event),
            event.get("end"),
            event["cat"],
            event["name"],
            comparable(event["args"]),
        )

    def ours(event):
        end = getattr(event, "end", None)
        return event.path[-1], event.begin, end, event.cat, event.name, comparable(event.args)

    def counts(event):
        return event.path[-1] != "optap warnings" and (group is None or event.path[0] == group)

    expected = Counter(theirs(event) for event in kineto.events if event["ph"] in "Xi")
    found = Counter(map(ours, filter(counts, trace.slices + trace.instants)))
    assert expected
    assert not expected - found
    assert not found - expected

    def of_phase(phase):
        return [event for event in kineto.events if event["ph"] == phase]

    starts = {(event["cat"], event["id"]): place(event) for event in of_phase("s")}
    arrows = Counter((starts[event["cat"], event["id"]], place(event)) for event in of_phase("f"))
    flows = [(start, end) for start, end in trace.flows if counts(start)]
    assert Counter((ours(start)[:2], ours(end)[:2]) for start, end in flows) == {
        (start, end): count for (start, end), count in arrows.items() if start[1] <= end[1]
    }
    for start, end in flows:
        key = "correlation" if "correlation" in end.args else "Sequence number"
        assert start.args[key] == end.args[key]


def convert_both(optap, *options):
    optap("convert", optap.capture, "--to", "kineto,perfetto", "-o", "both", "--force", *options)
    return optap.folder / "both/perfetto/trace.pftrace", optap.folder / "both/kineto"


def checked_pftrace(optap, *options):
    """Of a job with one rank."""
    path, kineto = convert_both(optap, *options)
    trace = Pftrace(path)
    (file,) = kineto.iterdir()
    check_against_kineto(trace, file)
    trace.times_smaller = file.stat().st_size / path.stat().st_size
    return trace
