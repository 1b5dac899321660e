// What every plot shares: the page's data, its colours, and drawing each plot as it comes into view.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// Plotly reads tags and entities in a label. The name is shortened to fit a phone's legend.
function label(text) {
  const short = text.length > 44 ? `${text.slice(0, 14)}…${text.slice(-29)}` : text;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function line(name, x, y, hue, dash = "solid", width = 2) {
  const mode = x.length > 1 ? "lines" : "markers";
  const style = { color: colour(hue), dash, width };
  return { name: label(name), x, y, mode, line: style, marker: { color: colour(hue) } };
}

function band(name, x, low, high) {
  return {
    ...line(name, [...x, ...[...x].reverse()], [...high, ...[...low].reverse()], "band"),
    line: { width: 1, color: colour("band") },
    fill: "toself",
    fillcolor: colour("band"),
    hoverinfo: "skip",
  };
}

// For marks that have a place in time and no value.
const TOP_EDGE = { overlaying: "y", range: [0, 1], visible: false, fixedrange: true };

// NaN leaves a gap that is easy to miss, so it is marked along the top edge.
const NOT_FINITE = { name: "NaN or infinite", symbol: "star", hue: "fail" };

function alongTop({ name, symbol, hue }, x) {
  if (!x.length) return [];
  const marker = { symbol, size: 10, color: colour(hue) };
  return [{ name, x, y: x.map(() => 1), yaxis: "y2", cliponaxis: false, mode: "markers", marker, hoverinfo: "x+name" }];
}

const notFinite = (traces) =>
  alongTop(NOT_FINITE, traces.flatMap((trace) => trace.x.filter((_, i) => !Number.isFinite(trace.y[i]))));

function stepAxis(first, last) {
  const pad = (last - first) / 50 || 1;
  const ticks = last - first < 8 ? { dtick: 1 } : {};
  return { title: { text: "step", standoff: 4 }, range: [first - pad, last + pad], ...ticks };
}

function layout({ xaxis, yaxis, ...rest }) {
  const axis = { gridcolor: colour("rule"), zeroline: false, automargin: true };
  return {
    font: { color: colour("text"), family: getComputedStyle(document.body).fontFamily, size: 12 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    margin: { l: 8, r: 8, t: 8, b: 8 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.04, yanchor: "bottom", traceorder: "normal" },
    hovermode: "x unified",
    // On a phone, a drag has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, hoverformat: ".5~g", exponentformat: "e", ...yaxis },
    ...rest,
  };
}

// `describe` turns a plot's number into its traces, and what it adds to the layout.
function drawPlots(describe, whenDrawn = () => {}) {
  const draw = (element) => {
    const { traces, ...extra } = describe(Number(element.dataset.figure));
    const config = { responsive: true, displayModeBar: false };
    return Plotly.react(element, traces, layout(extra), config);
  };
  const watcher = new IntersectionObserver(
    (entries) => {
      for (const { isIntersecting, target } of entries) {
        if (!isIntersecting) continue;
        watcher.unobserve(target);
        draw(target).then(whenDrawn);
      }
    },
    { rootMargin: "1500px" },
  );
  document.querySelectorAll(".plot").forEach((element) => watcher.observe(element));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
    document.querySelectorAll(".js-plotly-plot").forEach(draw),
  );
}
