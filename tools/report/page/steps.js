// Shows the time of each step, and where it went.

const PART_HUES = {
  data: "amber",
  forward: "blue",
  backward: "violet",
  optimizer: "teal",
  communication: "rose",
  other: "grey",
  compute: "green",
  memory: "amber",
  idle: "silver",
  "other processes": "red",
  python: "amber",
  blocked: "blue",
  "garbage collection": "red",
  gil: "violet",
  "cpu wait": "rose",
  compiling: "teal",
  unknown: "silver",
};

const partName = (field) => field.replace(/_ns$/, "").replace("_", " ");

/** Returns [name, time] for each part that has any, from fields such as "forward_ns". */
const partsOf = (fields) =>
  Object.entries(fields)
    .map(([name, time]) => [partName(name), time])
    .filter(([, time]) => time > 0);

const hueOf = (part) => PART_HUES[part] ?? "grey";

/** One slow step would flatten all others, so the axis stops at a few times the median. */
function stepChart(columns, heightOf, layersUpTo, describe) {
  const highest = most(columns.map(heightOf));
  const top = Math.min(highest * 1.05, summary.median_step_ns * 4 || Infinity);
  const distance = tickDistance(columns.length, 20);
  const across = columns
    .map(({ number }, index) => [index, `#${number}`])
    .filter(([index]) => index % distance === 0);
  const chart = columnChart({
    label: "Time of each step",
    count: columns.length,
    hasGaps: true,
    top,
    layers: layersUpTo(top),
    across,
    guide: summary.median_step_ns,
    format: duration,
    isOver: (index) => heightOf(columns[index]) > top,
    isUnderlined: summary.history && ((index) => columns[index].has_ops),
    describe: (index) => describe(columns[index]),
  });
  return [
    chart,
    [
      "The dashed line is the median.",
      summary.history && "A green band marks the steps whose ops are kept.",
      highest > top && "A triangle marks a step that is off the scale, and shrunk to fit.",
    ],
  ];
}

function singleSteps(side) {
  const { steps } = summary;
  const names = Object.keys(steps.find((step) => step[side])[side]).map(partName);
  const timeOf = (step, name) => step[side]?.[`${name}_ns`] ?? 0;
  // A step that is off the scale is shrunk to fit, since cutting it would leave only its first parts.
  const layersUpTo = (top) =>
    names.map((name, position) => ({
      style: `mark ${hueOf(name)}`,
      span: (index) => {
        const step = steps[index];
        const scale = step.duration_ns > top ? top / step.duration_ns : 1;
        const below = sum(names.slice(0, position).map((lower) => timeOf(step, lower)));
        return [below * scale, (below + timeOf(step, name)) * scale];
      },
    }));
  const [chart, remarks] = stepChart(
    steps,
    (step) => step.duration_ns,
    layersUpTo,
    (step) => [
      `Step #${step.number}: ${duration(step.duration_ns)}`,
      present([
        step.kind !== "train" && step.kind,
        step.batch && `batch ${grouped(step.batch)}`,
        step.tokens && counted(step.tokens, "token"),
      ]).join(", "),
      partsOf(step[side] ?? {}).map(([name, time]) => partEntry(name, duration(time))),
      side === "host" &&
        partsOf(step.other ?? {})
          .filter(([, time]) => time >= step.duration_ns / 20)
          .map(([name, time]) => `Of other, ${name} ${duration(time)}`),
      step.evaluation_ns > 0 && `It has an evaluation pass of ${duration(step.evaluation_ns)}`,
    ],
  );
  return [chart, note(remarks)];
}

function groupedSteps(groups) {
  const layer = (style, field) => ({ style, span: (index) => [0, groups[index][field]] });
  const layers = [layer("pale blue", "most_ns"), layer("mark blue", "median_ns")];
  const [chart, remarks] = stepChart(
    groups,
    (group) => group.most_ns,
    () => layers,
    (group) => [
      `Steps #${group.number} to #${group.last}`,
      `Median ${duration(group.median_ns)}, fastest ${duration(group.least_ns)}`,
      `Slowest ${duration(group.most_ns)} (#${group.slowest})`,
    ],
  );
  const meaning = `Each column stands for ${counted(groups[0].count, "step")}: their median (dark) and the slowest (pale).`;
  return [chart, note(meaning, remarks)];
}

const partEntry = (name, amount) => el("span", el(`i.swatch.${hueOf(name)}`), `${name} ${amount}`);

function meanBar(title, fields) {
  const parts = partsOf(fields);
  const total = sum(parts.map(([, time]) => time));
  return el(
    "div.split",
    el("b", title),
    el(
      "div.parts",
      parts.map(([name, time]) =>
        el(`i.${hueOf(name)}`, { style: { flex: (time / total) * 100 } }),
      ),
    ),
    el(
      "div.legend",
      parts.map(([name, time]) => partEntry(name, `${duration(time)} (${percent(time / total)})`)),
    ),
  );
}

function stepsSection() {
  if (stepCount === 0) {
    return el("p.faint", `No whole step was found: ${summary.step_advice.join("; ")}`);
  }
  const { breakdown, history } = summary;
  const sides = [
    ["Host", "host"],
    ["GPU", "gpu"],
  ].filter(([, side]) => side === "host" || breakdown?.[side]);
  const panel = el("div");
  const hasWarmUp = stepCount > 1 && summary.steps[0]?.number === 0;
  const origins = {
    optimizer: "optimizer steps",
    marker: "the step marker",
    model: "the calls of models",
  };
  return [
    data.step_groups
      ? groupedSteps(data.step_groups)
      : [
          el(
            "div.tools",
            choice(sides, (side) => fill(panel, singleSteps(side))),
          ),
          panel,
        ],
    el("h3", hasWarmUp ? "The mean step, without warm-up" : "The mean step"),
    history && meanBar("Host", history.host),
    history &&
      breakdown &&
      el("h3", `Of the ${counted(history.read_steps, "step")} whose ops were read`),
    breakdown && sides.map(([title, side]) => meanBar(title, breakdown[side])),
    breakdown?.other && breakdown.host.other_ns > 0 && meanBar("Other", breakdown.other),
    history?.is_thinned &&
      note("The history is thinned: apart from outliers, it has the means of several steps."),
    origins[summary.step_source] &&
      note(`Steps are inferred from ${origins[summary.step_source]}.`),
  ];
}
