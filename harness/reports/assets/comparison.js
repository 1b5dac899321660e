// A comparison's plots: both sides of a metric, and beneath them their difference.
"use strict";

drawPlots((index) => {
  const { curves, parts_at: partsAt } = DATA.plots[index];
  const { steps } = curves;
  // NaN and infinity come as text.
  const [base, head, allowed] = [curves.base, curves.head, curves.allowed].map((all) => all.map(Number));
  const dots = (trace, symbol, size) => ({ ...trace, mode: "lines+markers", marker: { ...trace.marker, symbol, size } });
  const below = (trace) => ({ ...trace, yaxis: "y3" });
  const sides = [
    dots(line("base", steps, base, "first"), "circle", 5),
    dots(line(DATA.secondSide, steps, head, "second", "dash"), "circle-open", 9),
  ];
  const difference = head.map((value, i) => value - base[i]);
  const upright = { y0: 0, y1: 1, yref: "paper", layer: "below", showlegend: true };
  const shapes = [];
  if (partsAt !== null) {
    const style = { color: colour("fail"), dash: "dot", width: 1.5 };
    shapes.push({ ...upright, type: "line", x0: partsAt, x1: partsAt, line: style, name: `parts: step ${partsAt}` });
  }
  if (DATA.lastStep !== null && steps.at(-1) > DATA.lastStep) {
    const span = { x0: DATA.lastStep + 0.5, x1: steps.at(-1) + 1 };
    shapes.push({ ...upright, ...span, type: "rect", fillcolor: colour("onset"), line: { width: 0 }, name: "not compared" });
  }
  return {
    traces: [
      ...sides,
      ...notFinite(sides),
      ...(allowed.some(Boolean) ? [below(band("rounding", steps, allowed.map((size) => -size), allowed))] : []),
      below(dots(line("difference", steps, difference, "text", "solid", 1.5), "circle", 4)),
    ],
    shapes,
    xaxis: { ...stepAxis(steps[0], steps.at(-1)), anchor: "y3" },
    yaxis: { domain: [0.4, 1] },
    yaxis2: TOP_EDGE,
    yaxis3: { domain: [0, 0.32], gridcolor: colour("rule"), zerolinecolor: colour("muted"), automargin: true, exponentformat: "e" },
  };
});
