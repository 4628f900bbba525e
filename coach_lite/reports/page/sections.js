// What the charts of learning curves and of the trust region show.

const DIAGNOSTICS = { kl: "KL from the old policy", mean_bound_use: "Mean bound use", cov_bound_use: "Covariance bound use" };
const STAGES = { raw: "dot", projected: "solid" };

function linesOf(methods, level, metric) {
  const lines = methods.map((method) => ({ method, label: method.name, curve: unpack(method, level, metric) }));
  return lines.filter((line) => line.curve);
}

function learningChart(level) {
  const metric = () => byId("metric").value;
  const describe = () => figure(linesOf(shownMethods(), level, metric()), {
    level, subject: metric(), title: metric(), spread: byId("spread").value,
    wantsLog: byId("log").matches(":checked:enabled"),
  });
  return { title: level, level: () => level, metric, describe };
}

function diagnosticLines(methods, level, prefix) {
  return methods.flatMap((method) => Object.entries(STAGES).flatMap(([stage, dash]) => (
    linesOf([method], level, `${prefix}/${stage}`).map((line) => ({ ...line, label: `${method.name}, ${stage}`, dash }))
  )));
}

function diagnosticChart(prefix) {
  const level = () => byId("level").value;
  const title = DIAGNOSTICS[prefix];
  const describe = () => figure(diagnosticLines(shownMethods(), level(), prefix), {
    level: level(), subject: level(), title, spread: "range", wantsLog: true, bound: prefix !== "kl",
  });
  return { title, level, metric: () => prefix, describe };
}

function showLearningCurves() {
  offer(byId("metric"), data.metrics);
  placeCharts(byId("curves"), data.levels.map(learningChart));
}

/** The section has only the levels, methods and charts for which something was logged. */
function showTrustRegion() {
  const prefixes = Object.keys(DIAGNOSTICS);
  const logged = (methods, levels, prefixes) => (
    prefixes.some((prefix) => levels.some((level) => diagnosticLines(methods, level, prefix).length))
  );
  const levels = data.levels.filter((level) => logged(data.methods, [level], prefixes));
  offer(byId("level"), levels);
  placeCharts(byId("diagnostics"), prefixes.filter((prefix) => logged(data.methods, levels, [prefix])).map(diagnosticChart));
  all("label", byId("trust-region-legend")).forEach((label, place) => {
    label.hidden = !logged([data.methods[place]], levels, prefixes);
  });
  byId("trust-region").hidden = document.querySelector('[href="#trust-region"]').hidden = !levels.length;
}

function showControls() {
  const curves = data.levels.map((level) => linesOf(shownMethods(), level, byId("metric").value).map((line) => line.curve));
  const useless = curves.flat().length > 0 && !curves.some(suitsLogScale);
  byId("log").disabled = useless;
  byId("log-text").textContent = useless ? "(needs positive values)" : "";
  byId("smoothing-text").value = `${byId("smoothing").value}%`;
}
