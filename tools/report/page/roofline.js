// Draws each op's rate against its arithmetic intensity, under the roofs of the GPU.

const BOUND_HUES = { compute: "blue", memory: "amber" };

/** Returns the powers of ten that enclose all `numbers`, as exponents. */
function decadesOf(numbers) {
  const low = Math.floor(Math.log10(Math.min(...numbers)));
  const high = Math.ceil(Math.log10(Math.max(...numbers)) + 0.05);
  return Array.from({ length: high - low + 1 }, (_, index) => low + index);
}

function rooflinePoint(row, x, y, longest) {
  const point = svg("circle", {
    class: `point ${BOUND_HUES[row.bound]}`,
    cx: x,
    cy: y,
    r: 3 + 9 * Math.sqrt(row.gpu_ns / longest),
  });
  addTip(point, () => [
    `${row.name} ${row.inputs}`,
    `${flopRate(row.flops_per_second)} at ${amount(row.flops_per_byte)} FLOPs a byte`,
    `${percent(row.flops_per_second / row.roof_flops_per_second)} of what ${row.bound} allows`,
    `${duration(row.gpu_ns)} on the GPU`,
  ]);
  return point;
}

function rooflineChart(rows, roofs, bandwidth) {
  const [left, right, head, foot, height] = [86, 16, 14, 38, 340];
  const ridges = roofs.map(([, peak]) => peak / bandwidth);
  const across = decadesOf([...rows.map((row) => row.flops_per_byte), ...ridges]);
  const up = decadesOf([...rows.map((row) => row.flops_per_second), ...roofs.map(([, at]) => at)]);
  const along = (decades, value) => (Math.log10(value) - decades[0]) / (decades.length - 1);
  const y = (rate) => height - foot - along(up, rate) * (height - head - foot);
  const frame = el("div.chart", {
    role: "img",
    ariaLabel: "Roofline",
    style: { height: `${height}px` },
  });
  onWidth(frame, (width) => {
    const x = (intensity) => left + along(across, intensity) * (width - left - right);
    const label = (text, at, level, anchor) =>
      svg("text", { x: at, y: level, "text-anchor": anchor }, text);
    const start = Math.max(10 ** across[0], 10 ** up[0] / bandwidth);
    const longest = most(rows.map((row) => row.gpu_ns));
    const parts = [
      up.map((power) => {
        const level = y(10 ** power);
        return [
          svg("line", { class: "grid", x1: left, x2: width - right, y1: level, y2: level }),
          label(trimmed(flopRate(10 ** power)), left - 8, level + 4, "end"),
        ];
      }),
      across.map((power) => label(amount(10 ** power), x(10 ** power), height - 22, "middle")),
      label("FLOPs a byte", (left + width) / 2, height - 4, "middle"),
      roofs.map(([type, peak]) => [
        svg("path", {
          class: "roof",
          d: `M${x(start)},${y(start * bandwidth)}L${x(peak / bandwidth)},${y(peak)}H${width - right}`,
        }),
        label(`${type}, ${flopRate(peak)}`, width - right, y(peak) - 4, "end"),
      ]),
      rows.map((row) =>
        rooflinePoint(row, x(row.flops_per_byte), y(row.flops_per_second), longest),
      ),
    ];
    fill(frame, svg("svg", { height }, parts));
  });
  return frame;
}

function rooflineSection() {
  const { peaks, mfu } = summary.gpu;
  const rows = summary.top_shapes.filter((row) => row.bound && row.flops_per_second && row.gpu_ns);
  if (!peaks || rows.length === 0) return null;
  const { bytes_per_second: bandwidth, ...rates } = peaks;
  const roofs = Object.entries(rates).filter(([, peak]) =>
    rows.some((row) => row.peak_flops_per_second === peak),
  );
  return [
    mfu && el("div.tiles", tile("Model FLOP utilisation", percent(mfu))),
    rooflineChart(rows, roofs, bandwidth),
    legend(Object.entries(BOUND_HUES).map(([bound, hue]) => [hue, `bound by ${bound}`])),
    note(
      "Each circle is an op with one set of shapes, and its area shows its time on the GPU.",
      "The roofs are the maker's figures. Bytes count each operand and result once.",
    ),
  ];
}
