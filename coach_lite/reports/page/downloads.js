// Saves a chart as SVG, and the table as CSV or LaTeX, as they are shown.

const PLOT_SIZE = { width: 480, height: 340 };
const LEGEND = { line: 16, gap: 4, symbol: 60, longestLine: 44 };

function textWidth(text) {
  const context = document.createElement("canvas").getContext("2d");
  context.font = `${FONT.size}px ${FONT.family}`;
  return context.measureText(text).width;
}

function wrapped(text) {
  const line = new RegExp(`.{1,${LEGEND.longestLine}}(?= |$)|.{${LEGEND.longestLine}}`, "gsu");
  return (text.match(line) ?? [""]).map((part) => part.trim());
}

/** Plotly cuts off a legend that does not fit, so the picture grows to hold it. */
function saveChart(plot, chart) {
  const entries = plot.data.filter((trace) => trace.showlegend).map((trace) => wrapped(trace.meta));
  const legendWidth = LEGEND.symbol + Math.max(0, ...entries.flat().map(textWidth));
  const legendHeight = LEGEND.line * entries.flat().length + LEGEND.gap * entries.length;
  const margin = { l: 56, r: legendWidth, t: 36, b: 44 };
  const layout = {
    ...plot.layout,
    title: { text: plain(chart.level()), font: { size: 14 }, xref: "paper" },
    margin,
    showlegend: true,
    legend: { x: 1.02, y: 1 },
  };
  const named = (trace) => (trace.showlegend ? { ...trace, name: wrapped(trace.meta).map(plain).join("<br>") } : trace);
  const words = [chart.level(), chart.metric(), "by", byId("axis").selectedOptions[0].text];
  Plotly.downloadImage({ data: plot.data.map(named), layout }, {
    format: "svg",
    filename: words.join("_").replace(/[^\p{L}\p{N}_-]+/gu, "_"),
    width: PLOT_SIZE.width + legendWidth,
    height: Math.max(PLOT_SIZE.height, legendHeight + margin.t + margin.b + LEGEND.line),
  });
}

function saveTable(extension) {
  const parts = data.exports[extension].filter(([, method]) => !unticked.has(method));
  const href = URL.createObjectURL(new Blob(parts.map(([text]) => text)));
  Object.assign(document.createElement("a"), { href, download: `scores.${extension}` }).click();
}
