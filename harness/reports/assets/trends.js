// A recipe's plots: one point for each verdict, which opens that run.
"use strict";

const SYMBOLS = {
  pass: "circle",
  cleared: "circle-open",
  fail: "x",
  suspect: "diamond",
  incomplete: "square",
  infra: "triangle-up",
};

function trend(index) {
  const points = DATA.trends[index];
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
    traces.push({ ...line("threshold", ...levels, "fail", "dash"), showlegend: n === 0 });
  }
  const path = line("value", ...pick(points, (point) => point.value), "muted", "solid", 1);
  traces.push({ ...path, showlegend: false, hoverinfo: "skip" });
  for (const [sign, symbol] of Object.entries(SYMBOLS)) {
    const chosen = points.filter((point) => point.sign === sign);
    if (!chosen.length) continue;
    const [x, y] = pick(chosen, (point) => point.value);
    const marker = { symbol, size: sign === "pass" ? 6 : 9, color: colour(sign) };
    traces.push({ name: sign, x, y, mode: "markers", marker, customdata: chosen.map((p) => p.id) });
  }
  return { traces, xaxis: { type: "date" }, hovermode: "closest" };
}

drawPlots(trend, (plot) =>
  plot.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata) location.href = `../runs/${point.customdata}.html`;
  }),
);
