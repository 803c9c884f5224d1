// Shows the top of the page, the findings, and the facts of the run at its foot.

const commandOf = (words) =>
  words.map((word) => (/^[\w+=/.,:@%-]+$/.test(word) ? word : JSON.stringify(word))).join(" ");
const commandLine = commandOf(summary.command);

function ending() {
  if (summary.exit_signal !== null) return `killed by signal ${summary.exit_signal}`;
  return summary.exit_status !== null && `exit status ${summary.exit_status}`;
}

function selection() {
  if (!summary.selected_steps) return null;
  const { first, last } = summary.selected_steps;
  if (last === null) return `only step ${first} and all that follows`;
  return first === last ? `only step ${first}` : `only steps ${first} to ${last}`;
}

function tiles() {
  const { history } = summary;
  const slowest = history
    ? { step: history.slowest_step, duration_ns: history.slowest_ns }
    : (data.timelines.find(({ role }) => role === "slowest") ?? data.timelines[0]);
  const busy = sum(summary.gpu.devices.map((device) => device.busy_ns));
  const extent = sum(summary.gpu.devices.map(deviceExtent));
  const [memory] = summary.memory;
  return el(
    "div.tiles",
    stepCount > 0 && [
      tile("Median step", duration(summary.median_step_ns)),
      tile(`Slowest step, #${slowest.step}`, duration(slowest.duration_ns)),
      tile("Steps", grouped(stepCount)),
    ],
    tile("Ops", grouped(summary.ops)),
    summary.gpu.kernels > 0 && tile("Kernels", grouped(summary.gpu.kernels)),
    busy > 0 && tile("GPU busy", percent(busy / extent)),
    memory && tile(`Peak memory, ${memory.device}`, byteSize(memory.peak_bytes)),
  );
}

function header() {
  const words = summary.command.map((word) => (word.startsWith("/") && fileName(word)) || word);
  const title = commandOf(words) || summary.run;
  const shown = title.length > 200 ? `${title.slice(0, 200)}...` : title;
  document.title = `optap: ${shown}`;
  const { job } = summary;
  const [first, further] = [summary.problems.slice(0, 5), summary.problems.slice(5)];
  const warnings = (problems) =>
    problems.map(({ kind, message }) => warning(kind === "gpu_xid" ? "Error" : "Warning", message));
  const context = present([
    job &&
      `rank ${summary.rank} of ${counted(job.world_size, "rank")}; --rank N reports on another`,
    selection(),
    ending(),
    summary.problems.length === 0 && "nothing was lost",
  ]);
  return el(
    "header",
    el("h1", shown),
    el("div.faint", context.join(" · ")),
    tiles(),
    job && hangWarnings(job),
    warnings(first),
    further.length > 0 &&
      el("details", el("summary", counted(further.length, "more warning")), warnings(further)),
  );
}

function lastOps({ last_ops: ops, reaches_end: reachesEnd, raised }) {
  const source = (text) => (op) =>
    op.source ? `${op.backward ? "backward of " : ""}${text(op.source)}` : "";
  const until = raised && raised.link !== "none" ? "up to that one" : "before the end";
  return (
    ops.length > 0 && [
      el("h3", `Last ops ${reachesEnd ? until : "on record"}, oldest first`),
      table(
        [
          nameColumn("Op", (op) => op.name + (op.outcome === "raised" ? " (raised)" : "")),
          optional(nameColumn("Inputs", "inputs")),
          optional(nameColumn("Line", source(lineText), source(fullLineText))),
        ],
        ops,
      ),
    ]
  );
}

function failureSection() {
  const { failure } = summary;
  if (!failure) return null;
  const endingOf = (thread, index) =>
    thread.facts.length > 0 && [
      el("h3", thread.title),
      el("pre", thread.facts.join("\n")),
      index === 0 && lastOps(thread),
    ];
  const [first, further] = [failure.threads.slice(0, 4), failure.threads.slice(4)];
  const more = further.length + failure.more_threads;
  return [
    warning("Failed", failure.message),
    first.map(endingOf),
    more > 0 && note(`optap summary --json has ${counted(more, "more thread")}.`),
  ];
}

function findingCost(finding) {
  if (finding.bytes_per_step !== null)
    return [el("b", byteSize(finding.bytes_per_step)), el("span.note", "a step")];
  const isPerStep = finding.per_step_ns !== null;
  return [
    el("b", duration(isPerStep ? finding.per_step_ns : finding.total_ns)),
    el("span.note", `${isPerStep ? "a step" : "in all"}, ${percent(finding.share)}`),
    el("div.meter", el("i", { style: { width: percent(finding.share) } })),
  ];
}

const sourcePlace = (line) =>
  line && el("code.place", { title: fullLineText(line) }, lineText(line));

/** Returns a button that opens a step's timeline, if the page has that. */
function stepButton(text, number) {
  const hasTimeline =
    number !== null && data.timelines.some(({ step, tracks }) => step === number && tracks.length);
  const show = () => dispatchEvent(new CustomEvent("showstep", { detail: number }));
  return hasTimeline && button(`${text}, #${number}`, show);
}

function findingOf(finding) {
  const { worst_step: worst, cause_source: cause, rank } = finding;
  return el(
    "article.finding",
    el("div.cost", findingCost(finding)),
    el(
      "div",
      el(
        "h3",
        finding.title + (rank === null ? "" : ` (rank ${rank})`),
        sourcePlace(finding.source),
        sourcePlace(finding.library_source),
      ),
      cause &&
        el("p", "Because of ", sourcePlace(cause), " ", sourcePlace(finding.cause_library_source)),
      el("p", finding.message),
      el("p.faint", finding.advice),
      stepButton("Show its worst step", worst),
    ),
  );
}

function findingsSection() {
  if (summary.findings.length > 0) return summary.findings.map(findingOf);
  return el("p.faint", "None of the faults that optap looks for stands out in this run.");
}

function runSection() {
  const { cut_lists: lists, cut_strings: strings } = data.summary;
  const cuts = Object.entries(lists)
    .filter(([path]) => path !== "steps")
    .map(([path, count]) => `${counted(count, "item")} of ${path}`);
  if (strings > 0) cuts.push(`the ends of ${counted(strings, "long text")}`);
  const windows = summary.windows.map((number) => number || "the flight recorder");
  return [
    facts([
      ["Run", summary.run],
      ["Host", summary.host],
      ["Command", commandLine && el("code", commandLine)],
      ["Ended", ending()],
      ["Windows", windows.join(", ")],
      ["Capture", byteSize(summary.capture_bytes)],
      ["GPU", summary.gpu.traced ? "traced" : `not traced: ${summary.gpu.reason}`],
    ]),
    summary.processes.length > 0 &&
      table(
        [
          nameColumn("Process", (one) => one.program + (one.main ? " (main)" : "")),
          numberColumn("Pid", "pid", String),
          numberColumn("Parent", "parent_pid", String),
          numberColumn("Threads", "threads"),
          leading(numberColumn("Ops", "ops")),
          optional(timeColumn("Stalled", "stalled_ns")),
        ],
        summary.processes,
      ),
    cuts.length > 0 &&
      note(
        `To stay small, this file leaves out ${cuts.join(", ")}.`,
        "optap summary --json has them.",
      ),
  ];
}
