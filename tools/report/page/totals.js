// Shows the summary's tables by op, shape, module, line and function.

function totalsSection() {
  const gpuTime = optional(timeColumn("GPU", (row) => row.gpu_ns || null));
  const rate = optional(numberColumn("Rate", "flops_per_second", flopRate));
  const hostTime = (row) => row.forward_ns + row.backward_ns;
  const costs = [
    leading(timeColumn("Host", hostTime)),
    timeColumn("Forward", "forward_ns"),
    timeColumn("Backward", "backward_ns"),
    gpuTime,
  ];
  const inKind = (title, kind) =>
    optional(timeColumn(title, (row) => row[`${kind}${row.gpu_ns ? "_gpu" : ""}_ns`] || null));
  const groupCosts = [
    numberColumn("Modules", "modules"),
    ...costs,
    inKind("Prefill", "prefill"),
    inKind("Decode", "decode"),
  ];
  const calls = numberColumn("Calls", "calls");
  const selfTime = [
    leading(timeColumn("Self time", "self_ns")),
    calls,
    timeColumn("Each", (row) => row.self_ns / row.calls),
  ];
  const kinds = [
    ["Ops", "top_ops", [nameColumn("Op", "name"), ...selfTime, gpuTime, rate]],
    [
      "Shapes",
      "top_shapes",
      [
        nameColumn("Op", "name"),
        nameColumn("Inputs", "inputs"),
        leading(timeColumn("Host", "host_ns")),
        calls,
        gpuTime,
        rate,
        optional(numberColumn("FLOPs a byte", "flops_per_byte", amount)),
      ],
    ],
    [
      "Modules",
      "top_modules",
      [
        nameColumn("Module", "name"),
        nameColumn("Class", "class"),
        ...costs,
        timeColumn("Host, itself", (row) => row.self_forward_ns + row.self_backward_ns),
      ],
    ],
    ["Classes", "top_module_classes", [nameColumn("Class", "name"), ...groupCosts]],
    [
      "Layers",
      "top_layers",
      [nameColumn("Layers", "name"), nameColumn("Class", "class"), ...groupCosts],
    ],
    ["Lines", "top_lines", [nameColumn("Line", lineText, fullLineText), ...costs]],
    ["Library lines", "top_library_lines", [nameColumn("Line", lineText, fullLineText), ...costs]],
    [
      "Python outside ops",
      "top_python",
      [
        nameColumn("Function", lineText, fullLineText),
        nameColumn("Thread", (row) => (row.where === "worker" ? "workers" : row.thread)),
        leading(timeColumn("Time", (row) => row.running_ns + row.asleep_ns)),
        timeColumn("On a CPU", "running_ns"),
        timeColumn("Asleep", "asleep_ns"),
      ],
    ],
    [
      "Python functions",
      "top_functions",
      [nameColumn("Function", lineText, fullLineText), ...selfTime],
    ],
  ].filter(([, path]) => summary[path].length > 0);
  if (kinds.length === 0) return null;

  const panel = el("div");
  let [shown, wanted] = [null, ""];
  const tabs = choice(
    kinds.map(([title, ...rest]) => [title, rest]),
    ([path, columns]) => {
      shown = table(columns, summary[path]);
      shown.filter(wanted);
      fill(
        panel,
        shown,
        note("Times are totals over the whole run."),
        topNote(summary[path], path),
      );
    },
  );
  const search = searchBox("Filter", (text) => {
    wanted = text;
    shown.filter(text);
  });
  return [el("div.tools", tabs, search), panel];
}
