// Shows the steps by kind, the figures of serving, and the ranges with their slowest instances.

const percentileColumns = () => [
  timeColumn("Median", "p50_ns"),
  timeColumn("p90", "p90_ns"),
  timeColumn("p99", "p99_ns"),
  timeColumn("Slowest", "max_ns"),
];

function servingTiles({ time_to_first_token: first, time_per_token: later, tokens_per_second }) {
  return el(
    "div.tiles",
    first && tile("Time to first token", duration(first.p50_ns)),
    later && tile("Time per token", duration(later.p50_ns)),
    tokens_per_second && tile("Tokens a second", amount(tokens_per_second)),
  );
}

function kindsSection() {
  const { step_kinds: kinds, serving } = summary;
  if (kinds.every(({ kind }) => kind === "train")) return null;
  return [
    serving && servingTiles(serving),
    table(
      [
        nameColumn("Kind", "kind"),
        numberColumn("Steps", "steps"),
        leading(timeColumn("Time", "total_ns")),
        ...percentileColumns(),
        optional(numberColumn("Batch", "mean_batch", amount)),
        optional(numberColumn("Tokens", "mean_tokens", amount)),
        optional(numberColumn("Tokens/s", "tokens_per_second", amount)),
        optional(numberColumn("MFU", "mfu", percent)),
      ],
      kinds,
    ),
    note(
      serving && "The tiles are of the steps alone, without the time that a request was queued.",
      summary.between_steps_ns > 0 &&
        `${duration(summary.between_steps_ns)} of idle time or other work lies between the steps.`,
    ),
  ];
}

const slowestInstances = (range) =>
  table(
    [
      nameColumn("Instance", "name"),
      leading(timeColumn("Time", "duration_ns")),
      optional(numberColumn("Step", "step")),
      optional(nameColumn("Cause", "message")),
      optional(
        nameColumn(
          "Line",
          ({ source }) => source && lineText(source),
          ({ source }) => source && fullLineText(source),
        ),
      ),
    ],
    range.slowest,
  );

function rangesSection() {
  if (summary.ranges.length === 0) return null;
  const columns = [
    nameColumn("Range", "name"),
    numberColumn("Count", "count"),
    leading(timeColumn("Time", "total_ns")),
    ...percentileColumns(),
  ];
  return [
    table(columns, summary.ranges, slowestInstances),
    note("Click a row for its slowest instances. A * stands for an id."),
  ];
}
