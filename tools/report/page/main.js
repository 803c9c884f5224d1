// Puts the page together. A section with nothing to show gives null.

const SECTIONS = [
  ["failure", "How it ended", failureSection],
  ["findings", "Findings", findingsSection],
  ["incidents", "Incidents", incidentsSection],
  ["steps", "Steps", stepsSection],
  ["kinds", "Kinds of step", kindsSection],
  ["ranges", "Ranges", rangesSection],
  ["ranks", "Ranks", ranksSection],
  ["flame", "Flame graph", flameSection],
  ["timeline", "Timeline", timelineSection],
  ["totals", "Totals", totalsSection],
  ["roofline", "Roofline", rooflineSection],
  ["kernels", "Kernels", kernelsSection],
  ["sources", "Generated code", sourcesSection],
  ["memory", "Memory", memorySection],
  ["run", "Run", runSection],
];

/** A part that fails says so, and takes no other with it. */
function attempt(make) {
  try {
    return make();
  } catch (error) {
    console.error(error);
    return warning("Error", `This part could not be drawn: ${error}`);
  }
}

const main = fill(document.querySelector("main"), attempt(header));
for (const [id, title, make] of SECTIONS) {
  const content = attempt(make);
  if (!content) continue;
  main.append(el("section", { id }, el("h2", title), content));
  document.getElementById("links").append(el("a", { href: `#${id}` }, title));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => dispatchEvent(new Event("themechange"));
document.getElementById("theme").onclick = () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches;
  style.colorScheme = isDark ? "light" : "dark";
  dispatchEvent(new Event("themechange"));
};
