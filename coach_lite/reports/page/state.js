// The report's data, and what the reader has chosen.

const byId = (id) => document.getElementById(id);
const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];

let data = JSON.parse(byId("data").textContent);
const unticked = new Set();
const shownMethods = () => data.methods.filter((method) => !unticked.has(method.name));

/** Gives a list its options, and keeps the choice if it is still among them. */
function offer(select, names) {
  const offered = [...select.options].map((option) => option.value);
  if (JSON.stringify(offered) === JSON.stringify(names)) return;
  const chosen = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}
