// Shows the ranks of a distributed job: who is slow, and who is stuck.

const ranksText = (ranks) => `rank${ranks.length === 1 ? "" : "s"} ${ranges(ranks)}`;
const collectiveText = ({ kind, sequence, group }) => `${kind} #${sequence} of group ${group}`;

function hangWarnings({ hangs, mismatch }) {
  const [hang] = hangs;
  const calls = Object.entries(mismatch?.ranks ?? {}).map(
    ([kind, ranks]) => `${kind} on ${ranksText(ranks)}`,
  );
  return [
    hang &&
      warning(
        "Hang",
        `${ranksText(hang.entered)} waited ${duration(hang.waited_ns)} or more in ${collectiveText(hang)}, for ${ranksText(hang.absent)}`,
      ),
    mismatch &&
      warning(
        "Mismatch",
        `#${mismatch.sequence} of group ${mismatch.group} is ${calls.join(", but ")}`,
      ),
  ];
}

function hangTables({ hangs, absent_ranks: absent }) {
  const ranksColumn = (title, field) => nameColumn(title, (hang) => ranges(hang[field]));
  const placeOf = (rank) =>
    rank.op === null ? "no op on record" : `${rank.in_op ? "in" : "after"} ${rank.op}`;
  return (
    hangs.length > 0 && [
      el("h3", "Hangs"),
      table(
        [
          nameColumn("Collective", collectiveText),
          ranksColumn("Entered", "entered"),
          ranksColumn("Absent", "absent"),
          optional(ranksColumn("Not known", "unknown")),
          timeColumn("Waited at least", "waited_ns"),
        ],
        hangs,
      ),
      el("h3", "Where the absent ranks were last seen"),
      table(
        [numberColumn("Rank", "rank", String), nameColumn("Place", placeOf)],
        absent,
        (rank) => [
          facts([["Inside", rank.inside.join(" › ")]]),
          rank.stack.length > 0 ? el("pre", rank.stack.join("\n")) : note("No stack was recorded."),
        ],
      ),
    ]
  );
}

function stragglerText({ straggler, matched_collectives: matched, collective_span_ns: span }) {
  if (matched === 0) return null;
  if (!straggler)
    return el("p", `No rank is a straggler, over ${counted(matched, "matched collective")}.`);
  const waited = straggler.others_waited_ns;
  return warning(
    "Straggler",
    `Rank ${straggler.rank} was the last to begin ${grouped(straggler.last_in)} of ${counted(straggler.collectives, "collective")}. `,
    `The others waited ${duration(waited)} each on average, ${percent(waited / span)} of their time.`,
  );
}

function ranksSection() {
  const { job } = summary;
  if (!job) return null;
  const waits = new Map(job.waits.map((row) => [row.rank, row]));
  const columns = [
    numberColumn("Rank", "rank", String),
    nameColumn("Host", "host"),
    leading(timeColumn("Median step", "median_step_ns")),
    numberColumn("Steps", "steps"),
    numberColumn("Ops", "ops"),
    optional(numberColumn("Kernels", "kernels")),
    optional(timeColumn("Waited", "waited_ns")),
    optional(timeColumn("Kept others", "delay_ns")),
    optional(numberColumn("Last in", "last_in")),
  ];
  const leftOut = cutFrom("job.ranks");
  return [
    stragglerText(job),
    table(
      columns,
      job.ranks.map((row) => ({ ...waits.get(row.rank), ...row })),
    ),
    note(
      `The other sections are of rank ${summary.rank}.`,
      job.attempts > 1 && `This is attempt ${job.attempt} of 0 to ${job.attempts - 1}.`,
      leftOut > 0 &&
        `The last ${counted(leftOut, "rank")} are left out; optap summary --json has them.`,
    ),
    hangTables(job),
  ];
}
