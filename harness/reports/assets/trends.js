// A recipe's plots: one point for each verdict, which opens that run, and any drift.
"use strict";

const SIGNS = {
  pass: { symbol: "circle", size: 6 },
  cleared: { symbol: "circle-open" },
  fail: { symbol: "x" },
  suspect: { symbol: "diamond" },
  incomplete: { symbol: "square" },
  infra: { symbol: "triangle-up", name: "infrastructure" },
  elsewhere: { symbol: "cross-open", name: "decided by something else", hue: "muted" },
};
const GAPS = [NOT_FINITE, { name: "no value", symbol: "square-open", hue: "incomplete" }];

function trend(index) {
  const { points, drifts } = DATA.trends[index];
  const pick = (chosen, read) => [chosen.map((point) => point.when), chosen.map(read)];
  const traces = [];
  const banded = points.filter((point) => point.band);
  if (banded.length) {
    const [when, low] = pick(banded, (point) => point.band[0]);
    traces.push(band("baseline", when, low, banded.map((point) => point.band[1])));
  }
  const most = Math.max(...points.map((point) => point.thresholds?.length ?? 0));
  for (let n = 0; n < most; n++) {
    const levels = pick(points, (point) => point.thresholds?.[n] ?? null);
    // A threshold that only one night has would be a line of no length, so it gets a tick.
    const size = levels[1].map((_, i, all) => (all[i - 1] == null && all[i + 1] == null ? 12 : 0));
    const marker = { symbol: "line-ew", size, line: { color: colour("fail"), width: 2 } };
    traces.push({ ...line("threshold", ...levels, "fail", "dash"), mode: "lines+markers", marker, showlegend: n === 0 });
  }
  const path = line("value", ...pick(points, (point) => point.value), "muted", "solid", 1);
  traces.push({ ...path, showlegend: false, hoverinfo: "skip" });
  for (const [sign, { symbol, size = 9, name = sign, hue = sign }] of Object.entries(SIGNS)) {
    const chosen = points.filter((point) => point.sign === sign && point.value !== null);
    if (!chosen.length) continue;
    const [x, y] = pick(chosen, (point) => point.value);
    const marker = { symbol, size, color: colour(hue) };
    traces.push({ name, x, y, mode: "markers", marker, customdata: chosen.map((p) => p.id) });
  }
  // A night with no number is marked along the top edge, so that it cannot pass for a quiet one.
  for (const gap of GAPS) {
    const [x, customdata] = pick(points.filter((point) => point.value === null && point.gap === gap.name), (point) => point.id);
    traces.push(...alongTop(gap, x).map((trace) => ({ ...trace, customdata })));
  }
  for (const [kind, hue, dash] of [["accepted", "cleared", "dash"], ["changed training", "suspect", "dot"]]) {
    const events = DATA.events.filter((event) => event.kind === kind);
    if (!events.length) continue;
    const upright = line(kind, events.flatMap(({ when }) => [when, when, null]), events.flatMap(() => [0, 0.9, null]), hue, dash, 1.5);
    const text = events.flatMap((event) => Array(3).fill(label(event.text)));
    traces.push({ ...upright, yaxis: "y2", text, hoverinfo: "x+text+name" });
  }
  // Shapes lie under the points, and take no click that was meant for a run.
  const shapes = drifts.map(({ onset: [x0, x1] }, n) => ({
    type: "rect", x0, x1, y0: 0, y1: 1, yref: "paper", layer: "below",
    fillcolor: colour("onset"), line: { width: 0 }, name: "where it began", showlegend: n === 0,
  }));
  const named = new Set();
  for (const { name, x, y, undone } of drifts) {
    const fit = line(name, x, y, "second", undone ? "dot" : "solid", 2.5);
    traces.push({ ...fit, hoverinfo: "skip", showlegend: !named.has(name) });
    named.add(name);
  }
  return { traces, shapes, xaxis: { type: "date" }, yaxis2: TOP_EDGE, hovermode: "closest" };
}

drawPlots(trend, (plot) =>
  plot.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata) location.href = `../runs/${point.customdata}.html`;
  }),
);
