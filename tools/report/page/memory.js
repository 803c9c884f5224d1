// Shows allocated memory over time, and what held it at its peak.

function memoryChart({ bins, each_ns: each }, peak) {
  const top = most(bins.map((bin) => (bin ? Math.max(bin[1], bin[2]) : 0)));
  const hasReserved = bins.some((bin) => bin?.[2] > 0);
  const distance = tickDistance(bins.length * each, 10);
  const across = [];
  for (let time = 0; time < bins.length * each; time += distance) {
    across.push([time / each - 0.5, time ? trimmed(duration(time)) : "0"]);
  }
  const layer = (style, part) => ({
    style,
    span: (index) => bins[index] && [0, bins[index][part]],
  });
  const describe = (index) => {
    if (!bins[index]) return "Between windows";
    const [least, highest, reserved] = bins[index];
    const amount =
      least === highest ? byteSize(least) : `${byteSize(least)} to ${byteSize(highest)}`;
    return [
      `At ${duration(index * each)}`,
      `${amount} allocated`,
      hasReserved && `${byteSize(reserved)} reserved`,
    ];
  };
  return [
    columnChart({
      label: "Allocated memory over time",
      count: bins.length,
      top: top * 1.05,
      distance: 2 ** Math.ceil(Math.log2(Math.max(top / 6, 1))),
      layers: [layer("mark silver", 2), layer("pale teal", 1), layer("mark teal", 0)],
      guide: peak,
      format: byteSize,
      across,
      describe,
    }),
    note(
      `Each column spans ${duration(each)}, and shows the least (dark) and the most (pale) that was allocated in it.`,
      hasReserved && "Grey is what the allocator had reserved.",
      "The dashed line is the peak.",
    ),
  ];
}

function memorySection() {
  if (summary.memory.length === 0) return null;
  const panel = el("div");
  const show = (peak) => {
    const curve = data.memory.find(({ pid, device }) => pid === peak.pid && device === peak.device);
    const columns = [
      nameColumn("Held at the peak by", lineText, fullLineText),
      leading(numberColumn("Size", "bytes", byteSize)),
      numberColumn("Share", (row) => row.bytes / peak.peak_bytes, percent),
    ];
    fill(
      panel,
      curve ? memoryChart(curve, peak.peak_bytes) : note("Only the highest peaks have a chart."),
      table(columns, peak.lines),
      peak.earlier_bytes > 0 &&
        note(`Another ${byteSize(peak.earlier_bytes)} had been allocated before the trace.`),
      peak.is_partial &&
        note("The true peak is unknown: this trace lacks what was allocated before it began."),
      topNote(peak.lines, "memory.lines"),
    );
  };
  const hasOneProcess = summary.memory.every(({ pid }) => pid === summary.memory[0].pid);
  const titleOf = (peak) =>
    `${peak.device}${hasOneProcess ? "" : ` of ${peak.pid}`}, ${peak.is_partial ? "at least " : ""}${byteSize(peak.peak_bytes)}`;
  return [
    el(
      "div.tools",
      choice(
        summary.memory.map((peak) => [titleOf(peak), peak]),
        show,
      ),
    ),
    panel,
  ];
}
