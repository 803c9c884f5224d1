// Draws the timeline of a step on a canvas.

const SPAN_HUES = {
  step: "silver",
  range: "amber",
  op: "blue",
  backward: "violet",
  function: "grey",
  module: "teal",
  Python: "amber",
  running: "green",
  runnable: "rose",
  asleep: "silver",
  stall: "red",
  "CUDA call": "teal",
  kernel: "green",
  copy: "amber",
  communication: "rose",
  wait: "grey",
  gap: "red",
};
const TIMELINE_TITLES = {
  ...Object.fromEntries(summary.step_kinds.map(({ kind }) => [kind, `Typical ${kind} step`])),
  typical: "Typical step",
  slowest: summary.history ? "Slowest with ops" : "Slowest",
  slowest_later: "Slowest after the first",
  run: summary.selected_steps ? "Chosen steps" : "Whole run",
};
const [AXIS_HEIGHT, TITLE_HEIGHT, ROW_HEIGHT, MOST_ROWS] = [22, 24, 19, 20];

/** Puts each span in the first row of its track that is free, which nests those that nest. */
function layOut({ tracks, spans, names }) {
  const laid = tracks.map((track) => ({ ...track, rows: [] }));
  let tooDeep = 0;
  for (const [track, begin, length, ...words] of spans.toSorted(
    (a, b) => a[1] - b[1] || b[2] - a[2],
  )) {
    const [kind, name, detail, source] = words.map((number) => names[number]);
    const span = {
      begin,
      end: begin + length,
      kind,
      name,
      detail,
      source,
      lowered: name.toLowerCase(),
    };
    const { rows } = laid[track];
    const free = rows.find((row) => row.at(-1).end <= begin);
    if (free) free.push(span);
    else if (rows.length < MOST_ROWS) rows.push([span]);
    else tooDeep++;
  }
  let height = AXIS_HEIGHT;
  for (const track of laid) {
    track.top = height + TITLE_HEIGHT;
    height = track.top + track.rows.length * ROW_HEIGHT + (track.left_out ? 8 : 0);
  }
  return { tracks: laid, height: height + 4, tooDeep };
}

/** A canvas knows no style sheet, so the colours are read off an element that does. */
function canvasColors() {
  const read = (spec, style) => {
    const probe = document.body.appendChild(el(spec, { style }));
    const color = getComputedStyle(probe).backgroundColor;
    probe.remove();
    return color;
  };
  const colors = {};
  for (const name of ["text", "faint", "rule", "well"])
    colors[name] = read("i", { background: `var(--${name})` });
  for (const kind in SPAN_HUES) colors[kind] = read(`i.box.${SPAN_HUES[kind]}`);
  return colors;
}

/** Uses enough digits to tell apart ticks at that `distance`. */
function tickText(time, distance, end) {
  const [size, unit] = [
    [1e9, "s"],
    [1e6, "ms"],
    [1e3, "µs"],
  ].find(([least]) => end >= least * 3) ?? [1, "ns"];
  return `${(time / size).toFixed(Math.max(0, Math.ceil(-Math.log10(distance / size) - 1e-9)))} ${unit}`;
}

function paintTimeline(canvas, timeline, layout, { from, to, wanted }, colors) {
  const width = canvas.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = layout.height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).getPropertyValue("--mono")}`;
  const letterWidth = pen.measureText("m").width;
  const x = (time) => clamp(((time - from) / (to - from)) * width, -2, width + 2);
  const block = (color, ...box) => {
    pen.fillStyle = color;
    pen.fillRect(...box);
  };
  const write = (color, ...text) => {
    pen.fillStyle = color;
    pen.fillText(...text);
  };

  block(colors.well, x(timeline.duration_ns), 0, width, layout.height);
  const distance = tickDistance(to - from, width / 110);
  for (let time = Math.ceil(from / distance) * distance; time < to; time += distance) {
    block(colors.rule, Math.round(x(time)), 0, 1, layout.height);
    const text = tickText(time, distance, timeline.end_ns);
    if (x(time) + 5 + text.length * letterWidth < width) write(colors.faint, text, x(time) + 5, 12);
  }
  for (const track of layout.tracks) {
    write(colors.faint, track.name, 4, track.top - 6);
    track.rows.forEach((row, depth) => {
      const top = track.top + depth * ROW_HEIGHT;
      for (const span of row) {
        if (span.end < from || span.begin > to) continue;
        const left = x(span.begin);
        const room = x(span.end) - left;
        const isWanted = span.lowered.includes(wanted);
        block(
          isWanted ? colors[span.kind] : colors.well,
          left,
          top,
          room > 3 ? room - 1 : Math.max(room, 1),
          ROW_HEIGHT - 1,
        );
        const letters = Math.floor((room - 8) / letterWidth);
        if (letters < 4) continue;
        const name = shortLabel(span.name);
        const label = name.length > letters ? `${name.slice(0, letters - 1)}…` : name;
        write(isWanted ? colors.text : colors.faint, label, Math.max(left, 0) + 4, top + 13);
      }
    });
    for (const { index, 0: marks } of track.left_out.matchAll(/1+/g)) {
      const [left, right] = [index, index + marks.length].map((bin) =>
        x(track.left_out_from_ns + bin * track.left_out_each_ns),
      );
      block(colors.faint, left, track.top + track.rows.length * ROW_HEIGHT + 2, right - left, 3);
    }
  }
}

function timelineNote(timeline, layout) {
  const shortest = timeline.spans.at(-1)?.[2] ?? 0;
  return note(
    timeline.step === null && "The run has no steps, so this is all of it.",
    "Drag to pan; Ctrl and the wheel zoom, and a double click zooms to a span.",
    timeline.end_ns > timeline.duration_ns &&
      "The shaded part is after the step, while its GPU work went on.",
    timeline.left_out > 0 &&
      `${counted(timeline.left_out, "span")} of up to ${duration(shortest)} are left out; a line under a track shows where.`,
    timeline.on_further_tracks > 0 &&
      `${counted(timeline.on_further_tracks, "span")} on further tracks are left out.`,
    layout.tooDeep > 0 && `${counted(layout.tooDeep, "span")} below row ${MOST_ROWS} are left out.`,
  );
}

function timelineSection() {
  const timelines = data.timelines.filter((timeline) => timeline.tracks.length > 0);
  if (timelines.length === 0) return null;
  const canvas = el("canvas.timeline", { tabIndex: 0, role: "img", ariaLabel: "Timeline" });
  const frame = el("div.timeline-frame", canvas);
  const extent = el("span.note", { role: "status" });
  const caption = el("div");
  const view = { from: 0, to: 1, wanted: "" };
  let colors = canvasColors();
  let timeline, layout;

  const paint = () => canvas.isConnected && paintTimeline(canvas, timeline, layout, view, colors);
  const show = (from, length) => {
    const whole = Math.max(timeline.end_ns, 1);
    length = clamp(length, Math.min(100, whole), whole);
    view.from = clamp(from, 0, whole - length);
    view.to = view.from + length;
    reset.disabled = length === whole;
    extent.textContent = `${duration(length)} in view`;
    paint();
  };
  const shown = () => view.to - view.from;
  const zoom = (factor, around = view.from + shown() / 2) =>
    show(around - (around - view.from) * factor, shown() * factor);
  const pan = (pixels) => show(view.from + (pixels / canvas.clientWidth) * shown(), shown());
  const reset = button("Reset zoom", () => show(0, Infinity));
  const timeAt = (event) => view.from + (event.offsetX / canvas.clientWidth) * shown();
  const spanAt = (event) => {
    const track = layout.tracks.findLast(({ top }) => top <= event.offsetY);
    const row = track?.rows[Math.floor((event.offsetY - track.top) / ROW_HEIGHT)];
    const time = timeAt(event);
    const near = (slack) =>
      row?.find((span) => span.begin - slack <= time && time <= span.end + slack);
    return near(0) ?? near((2 * shown()) / canvas.clientWidth);
  };

  canvas.addEventListener(
    "wheel",
    (event) => {
      if (event.ctrlKey || event.metaKey)
        zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), timeAt(event));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
  let heldAt;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    heldAt = event.clientX;
  };
  canvas.onpointermove = (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return;
    pan(heldAt - event.clientX);
    heldAt = event.clientX;
  };
  canvas.ondblclick = (event) => {
    const span = spanAt(event);
    if (span) show(span.begin - (span.end - span.begin) / 20, (span.end - span.begin) * 1.1);
  };
  const keys = {
    "+": () => zoom(0.5),
    "-": () => zoom(2),
    ArrowLeft: () => pan(-100),
    ArrowRight: () => pan(100),
  };
  canvas.onkeydown = (event) => keys[event.key]?.();
  addTip(canvas, (event) => {
    const span = spanAt(event);
    const start =
      span &&
      (span.begin < 0 ? `from ${duration(-span.begin)} before` : `at ${duration(span.begin)}`);
    return (
      span && [
        span.name,
        `${duration(span.end - span.begin)}, ${start}; ${span.kind}`,
        span.detail,
        span.source,
      ]
    );
  });
  onWidth(frame, paint);
  addEventListener("themechange", () => {
    colors = canvasColors();
    paint();
  });

  const titleOf = ({ role, step, duration_ns: length }) => {
    const incident = role === "incident" && summary.incidents.find((one) => one.step === step);
    const title = incident
      ? incidentTitle(incident)
      : (TIMELINE_TITLES[role] ?? summary.findings.find((one) => one.worst_step === step)?.title);
    return `${title ?? "Step"}${step === null ? "" : `: #${step}`}, ${duration(length)}`;
  };
  const steps = choice(
    timelines.map((one) => [titleOf(one), one]),
    (chosen) => {
      timeline = chosen;
      layout = layOut(timeline);
      canvas.style.height = `${layout.height}px`;
      const kinds = new Set(timeline.spans.map((span) => timeline.names[span[3]]));
      const entries = Object.entries(SPAN_HUES).filter(([kind]) => kinds.has(kind));
      fill(
        caption,
        legend(
          entries.map(([kind, hue]) => [hue, kind]),
          "div.legend.tinted",
        ),
        timelineNote(timeline, layout),
      );
      show(0, Infinity);
    },
  );
  steps.hidden = false;
  addEventListener("showstep", ({ detail: number }) => {
    steps.children[timelines.findIndex(({ step }) => step === number)].click();
    canvas.closest("section").scrollIntoView();
  });
  const search = searchBox("Highlight", (text) => {
    view.wanted = text;
    paint();
  });
  const zooms = [
    el("button", { type: "button", ariaLabel: "Zoom in", onclick: keys["+"] }, "+"),
    el("button", { type: "button", ariaLabel: "Zoom out", onclick: keys["-"] }, "−"),
    reset,
  ];
  return [el("div.tools", steps, zooms, extent, search), frame, caption];
}
