// Curves as Plotly's traces and layout.

const FONT = { family: "Helvetica, Arial, sans-serif", size: 12, color: "#3c4656" };
const MARKERS_ON_A_LINE = 5;

// Plotly reads a subset of HTML in labels, and TeX between dollar signs.
const plain = (text) => text.replace(/[&<>$%]/g, (character) => `&#${character.charCodeAt(0)};`);
const faded = (colour, opacity) => colour + Math.round(255 * opacity).toString(16).padStart(2, "0");

function band({ x, seeds }, low, high, colour, log) {
  // An interval can reach below zero, where a log scale has no place for it.
  const floor = log ? Math.min(...seeds.map((seed) => Math.min(...seed.filter((y) => y > 0)))) : -Infinity;
  const points = [...x.keys()].filter((point) => Number.isFinite(low[point] + high[point]));
  const back = [...points].reverse();
  return {
    x: [...points, ...back].map((point) => x[point]),
    y: [...points.map((point) => high[point]), ...back.map((point) => low[point])].map((y) => Math.max(y, floor)),
    mode: "none", fill: "toself", fillcolor: faded(colour, 0.13), hoverinfo: "skip", showlegend: false,
  };
}

function traces({ method, label, curve, dash = "solid" }, spread, log) {
  const { x, mean, margin, seeds, present, seedNames } = summarise(curve);
  const name = plain(label);
  const line = (y, opacity, width, text) => ({
    x, y, name, text, showlegend: false,
    mode: width > 1 || y.filter(Number.isFinite).length === 1 ? "lines+markers" : "lines",
    line: { color: faded(method.colour, opacity), width, dash },
    marker: {
      color: faded(method.colour, opacity), size: 4 * width, symbol: method.marker,
      maxdisplayed: MARKERS_ON_A_LINE, line: { color: "#fff", width: 0.6 },
    },
    hovertemplate: `${name}<br><b>%{y:.4~g}</b> at %{x:,.0f}<br>%{text}<extra></extra>`,
  });

  const drawn = [];
  const addBand = (low, high) => drawn.push(band(curve, low, high, method.colour, log));
  if (spread === "interval" && data.studentFactors[seeds.length]) {
    addBand(mean.map((y, at) => y - margin[at]), mean.map((y, at) => y + margin[at]));
  } else if (spread === "range" && seeds.length > 1) {
    addBand(present.map((ys) => Math.min(...ys)), present.map((ys) => Math.max(...ys)));
  } else if (spread !== "none" && seeds.length > 1) {
    drawn.push(...seeds.map((y, index) => line(y, 0.45, 1, `seed ${seedNames[index]}`)));
  }
  const counts = present.map((ys) => `mean of ${ys.length} of ${seeds.length} seeds`);
  const complete = mean.map((y, at) => (present[at].length === seeds.length ? y : NaN));
  if (complete.some(Number.isNaN)) drawn.push(line(mean, 0.4, 2, counts));
  return [...drawn, { ...line(complete, 1, 2, counts), showlegend: true, meta: [label, ...curve.losses].join(", ") }];
}

/** Each of the `lines` has a method, a label and a curve. An axis keeps its zoom until it shows something else. */
function figure(lines, { level, subject, title, spread, wantsLog, bound }) {
  const log = wantsLog && suitsLogScale(lines.map((line) => line.curve));
  const drawn = lines.flatMap((line) => traces(line, spread, log));
  drawn.sort((a, b) => ("fill" in b) - ("fill" in a)); // Bands go under every line.

  const against = byId("axis").value;
  const unit = data.axisTitles[data.levels.indexOf(level)][against];
  const smoothing = byId("smoothing").valueAsNumber;
  const remarks = [smoothing && `smoothed over ${smoothing}%`, wantsLog && !log && "linear scale"].filter(Boolean);
  const axis = { gridcolor: "#eceff3", linecolor: "#b9c1cc", zeroline: false, automargin: true, visible: drawn.length > 0 };
  const edge = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: "#1c2430", width: 1, dash: "dash" } };
  const absence = !shownMethods().length ? "No method is ticked" : unticked.size ? "Not logged by the ticked methods" : "Not logged";
  const layout = {
    margin: { l: 56, r: 12, t: 8, b: 44 },
    font: FONT,
    xaxis: { ...axis, title: { text: unit, standoff: 8 }, tickangle: 0, uirevision: against },
    yaxis: {
      ...axis, title: { text: plain([title, ...remarks].join(", ")), standoff: 8, font: { size: 12 } },
      type: log ? "log" : "linear", nticks: log ? 4 : 8, exponentformat: "e", minexponent: 5, minorloglabels: "complete",
      uirevision: `${subject} ${Boolean(wantsLog && (log || !lines.length))}`,
    },
    shapes: bound && drawn.length ? [edge] : [],
    annotations: drawn.length ? [] : [{ text: absence, showarrow: false, xref: "paper", yref: "paper" }],
    showlegend: false,
    hovermode: "closest",
  };
  return { data: drawn, layout };
}
