// The numbers of a curve. They are those of Curve in curves.py, which has the reasons.

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const average = (numbers) => sum(numbers) / numbers.length;

/** The rows that render.py packed, or null if the method did not log this metric on this level. */
function unpack(method, level, metric) {
  const runs = method.levels[data.levels.indexOf(level)];
  const packed = runs?.[byId("axis").value][data.metrics.indexOf(metric)];
  if (!packed) return null;
  const numbers = new Float32Array(Uint8Array.from(atob(packed), (character) => character.charCodeAt(0)).buffer);
  const count = 1 + runs.seeds.length;
  const width = numbers.length / count;
  const row = (_, index) => Array.from(numbers.subarray(index * width, (index + 1) * width));
  const [x, ...seeds] = Array.from({ length: count }, row);
  return { x, seeds, seedNames: runs.seeds, losses: runs.losses };
}

function smoothed(seed, percent) {
  const widest = Math.floor((seed.length * percent) / 200);
  const first = seed.findIndex(Number.isFinite);
  return seed.map((y, point) => {
    const reach = Math.min(widest, point - first);
    return Number.isFinite(y) ? average(seed.slice(point - reach, point + reach + 1).filter(Number.isFinite)) : y;
  });
}

function margin(values) {
  const mean = average(values);
  const variance = sum(values.map((value) => (value - mean) ** 2)) / (values.length - 1);
  return (data.studentFactors[values.length] ?? NaN) * Math.sqrt(variance / values.length);
}

/** Smooths each seed of an unpacked curve. `present` has, for each point, the values of the seeds that reached it. */
function summarise(curve) {
  const seeds = curve.seeds.map((seed) => smoothed(seed, byId("smoothing").valueAsNumber));
  const present = curve.x.map((_, point) => seeds.map((seed) => seed[point]).filter(Number.isFinite));
  return { ...curve, seeds, present, mean: present.map(average), margin: present.map(margin) };
}

/** A zero only leaves a gap on a log scale, but negative values would take whole curves with them. */
function suitsLogScale(curves) {
  const values = curves.flatMap((curve) => curve.seeds.flat());
  return values.some((value) => value > 0) && !values.some((value) => value < 0);
}
