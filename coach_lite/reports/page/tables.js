// Makes the legends, tables and lists follow the methods that are ticked.

const unhidden = (selector, parent) => all(`${selector}:not([hidden])`, parent);

function showTickedMethods() {
  for (const box of all(".legend input")) box.checked = !unticked.has(box.value);
  for (const element of all("[data-method]")) element.hidden = unticked.has(element.dataset.method);
  for (const group of all("[data-group]")) group.hidden = !unhidden("[data-method]", group).length;
  for (const setting of all("[data-disputed]")) setting.hidden ||= unticked.size > 0 && isAgreed(setting);
  byId("hidden-note").hidden = shownMethods().length === data.methods.length;
}

/** Whether every ticked method has this setting on all its levels, and with one value. */
function isAgreed(setting) {
  const holders = unhidden(".holder:not([data-some-levels])", setting);
  return unhidden(".value", setting).length === 1 && holders.length === shownMethods().length;
}
