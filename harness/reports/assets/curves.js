// A run's plots. The numbers come packed as harness/runs/curves/sketch.py describes.
"use strict";

const BAND_OF = new Map(window.BANDS ?? []);
const DASHES = ["solid", "dashdot", "longdash", "longdashdot"];
const own = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const view = new DataView(bytes.buffer);
  return Array.from({ length: bytes.length / 4 }, (_, index) => view.getFloat32(4 * index, true));
}

function unpackSteps(packed, count) {
  const steps = unpack(packed);
  if (steps.length === count) return steps;
  const gap = (steps[1] - steps[0]) / (count - 1);
  return Array.from({ length: count }, (_, index) => steps[0] + gap * index);
}

function curve(name, packed, ...style) {
  const values = unpack(packed.values);
  return line(name, unpackSteps(packed.steps, values.length), values, ...style);
}

// What the checked metric is seen against.
function backdrop(metric) {
  const traces = [];
  const range = BAND_OF.get(metric);
  if (range) {
    const low = unpack(range.low);
    const steps = unpackSteps(range.steps, low.length);
    traces.push(band(`baseline, ${range.runs} runs`, steps, low, unpack(range.high)));
  }
  const green = own(DATA.green, metric);
  if (green) traces.push(curve("last green", green, "muted", "dot", 1.5));
  return traces;
}

function attempts(metrics) {
  const [first, ...reruns] = DATA.attempts;
  const traces = metrics.map((metric, index) =>
    curve(metric, first[metric], index ? "second" : "first", DASHES[index % DASHES.length]),
  );
  reruns.forEach((curves, index) => {
    const packed = own(curves, metrics[0]);
    if (!packed) return;
    const trace = curve("reruns", packed, "first", "solid", 0.8);
    traces.push({ ...trace, legendgroup: "reruns", showlegend: index === 0 });
  });
  return traces;
}

// Level stretches, as one trace with gaps. A single step has no length, so ends get a tick.
function stretches(name, spans, hue, dash, symbol) {
  if (!spans.length) return [];
  const x = spans.flatMap(([from, to]) => [from, to, null]);
  const y = spans.flatMap(([, , level]) => [level, level, null]);
  const marker = { symbol, size: 7, color: colour(hue), line: { color: colour(hue), width: 2 } };
  return [{ ...line(name, x, y, hue, dash), mode: "lines+markers", marker, hoverinfo: "skip" }];
}

// The range of the baseline runs' means over a window, which is what the checked value is held to.
function healthyMeans({ first, last }, [low, high]) {
  const box = band("baseline means", [first - 0.5, last + 0.5], [low, low], [high, high]);
  return { ...box, fillcolor: colour("healthy"), line: { width: 1, color: colour("pass") } };
}

// A run and its control, over the steps that were compared. The dots keep one from hiding the other.
function closeUp(metrics, [first, last]) {
  const traces = attempts(metrics).slice(0, metrics.length).map((trace, index) => {
    const within = (_, i) => first <= trace.x[i] && trace.x[i] <= last;
    const marker = { ...trace.marker, symbol: index ? "circle-open" : "circle", size: index ? 11 : 5 };
    return { ...trace, x: trace.x.filter(within), y: trace.y.filter(within), mode: "lines+markers", marker };
  });
  return { traces: [...traces, ...notFinite(traces)], xaxis: stepAxis(first, last), yaxis2: TOP_EDGE };
}

drawPlots((index) => {
  const { metrics, marks, steps, healthy } = DATA.figures[index];
  if (steps) return closeUp(metrics, steps);
  const curves = attempts(metrics);
  const start = Math.min(...curves.map((trace) => trace.x[0]));
  const ends = [...curves.map((trace) => trace.x.at(-1)), own(DATA.finalSteps, metrics[0]) ?? start];
  const end = Math.max(...ends);
  const windows = marks.filter((mark) => mark.first <= mark.last);
  const thresholds = marks.flatMap(({ first, last, thresholds }) =>
    thresholds.map((level) => (first <= last ? [first, last, level] : [start, end, level])),
  );
  const levels = windows.filter((m) => m.level !== null).map((m) => [m.first, m.last, m.level]);
  const bounds = [...new Set(thresholds.map(([, , level]) => Number(level.toPrecision(4))))];
  return {
    traces: [
      ...backdrop(metrics[0]),
      ...curves,
      ...(healthy ? [healthyMeans(marks[0], healthy)] : []),
      ...stretches("checked value", levels, "text", "solid", "line-ns"),
      ...stretches(`threshold ${bounds.join(", ")}`, thresholds, "fail", "dash", "diamond"),
      ...notFinite(curves),
    ],
    shapes: windows.map(({ first, last }, number) => ({
      type: "rect",
      name: "checked window",
      showlegend: number === 0,
      layer: "below",
      x0: first - 0.5,
      x1: last + 0.5,
      yref: "paper",
      y0: 0,
      y1: 1,
      fillcolor: colour("window"),
      line: { width: 1, color: colour("rule") },
    })),
    xaxis: stepAxis(start, end),
    yaxis2: TOP_EDGE,
  };
});
