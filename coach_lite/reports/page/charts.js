// Puts charts on the page. Only those near the window are drawn, so that a page with many levels answers at once.

const PRINT_SIZE = { width: 340, height: 240 };
const charts = new Map();
const observer = new IntersectionObserver((entries) => {
  for (const entry of entries.filter(({ target }) => charts.has(target))) {
    charts.get(entry.target).near = entry.isIntersecting;
  }
  drawStale();
}, { rootMargin: "400px" });

function draw(plot, size) {
  const { data, layout } = charts.get(plot).describe();
  const config = { displayModeBar: false, responsive: true, showTips: false };
  return Plotly.react(plot, data, { ...layout, ...size }, config);
}

function drawStale() {
  for (const [plot, chart] of charts) {
    if (!chart.near || chart.fresh) continue;
    chart.fresh = true;
    draw(plot, { autosize: true });
  }
}

function redraw(scope = document) {
  for (const [plot, chart] of charts) chart.fresh &&= !scope.contains(plot);
  drawStale();
}

function newChart(chart) {
  const add = (to, tag, properties) => to.appendChild(Object.assign(document.createElement(tag), properties));
  const frame = document.createElement("figure");
  const caption = add(frame, "figcaption");
  const plot = add(frame, "div", { className: "plot" });
  add(caption, "span", { textContent: chart.title });
  add(caption, "button", { textContent: "Save SVG", onclick: () => saveChart(plot, chart) });
  charts.set(plot, chart);
  observer.observe(plot);
  return plot;
}

/** Makes `wanted` the charts in `parent`. One that is there already stays, and so keeps its zoom. */
function placeCharts(parent, wanted) {
  const present = new Map(all(".plot", parent).map((plot) => [charts.get(plot).title, plot]));
  const plots = wanted.map((chart) => present.get(chart.title) ?? newChart(chart));
  for (const plot of present.values()) {
    if (plots.includes(plot)) continue;
    observer.unobserve(plot);
    charts.delete(plot);
    plot.parentNode.remove();
    Plotly.purge(plot);
  }
  plots.forEach((plot, place) => {
    if (parent.children[place] !== plot.parentNode) parent.insertBefore(plot.parentNode, parent.children[place]);
  });
}

// Paper needs every chart, and gives no time to measure its width.
addEventListener("beforeprint", () => charts.forEach((_, plot) => draw(plot, PRINT_SIZE)));
addEventListener("afterprint", () => redraw());
