// A comparison's plots: both sides of a metric, and beneath them their difference.
"use strict";

drawPlots((index) => {
  const { steps, ...packed } = DATA.curves[index];
  // NaN and infinity come as text.
  const [base, head, allowed] = [packed.base, packed.head, packed.allowed].map((all) => all.map(Number));
  const dots = (trace, symbol, size) => ({ ...trace, mode: "lines+markers", marker: { ...trace.marker, symbol, size } });
  const below = (trace) => ({ ...trace, yaxis: "y2" });
  const difference = head.map((value, i) => value - base[i]);
  const first = DATA.firstStep;
  const onset = {
    type: "line", x0: first, x1: first, y0: 0, y1: 1, yref: "paper", layer: "below",
    line: { color: colour("fail"), dash: "dot", width: 1.5 }, name: `first apart: step ${first}`, showlegend: true,
  };
  return {
    traces: [
      dots(line("base", steps, base, "first"), "circle", 5),
      dots(line("head", steps, head, "second", "dash"), "circle-open", 9),
      below(band("rounding", steps, allowed.map((size) => -size), allowed)),
      below(dots(line("head less base", steps, difference, "text", "solid", 1.5), "circle", 4)),
    ],
    shapes: first === null ? [] : [onset],
    xaxis: { ...stepAxis(steps[0], steps.at(-1)), anchor: "y2" },
    yaxis: { domain: [0.4, 1] },
    yaxis2: { domain: [0, 0.32], gridcolor: colour("rule"), zerolinecolor: colour("muted"), automargin: true, exponentformat: "e" },
  };
});
