// Shows the data, and answers the controls.

function show() {
  showLearningCurves();
  showTrustRegion();
  showTickedMethods();
  showControls();
  redraw();
}

document.addEventListener("input", ({ target }) => {
  const isMethod = target.matches(".legend input");
  if (isMethod) {
    if (target.checked) unticked.delete(target.value);
    else unticked.add(target.value);
    showTickedMethods();
  }
  showControls();
  redraw(isMethod || target.matches("#axis, #smoothing") ? document : target.closest("section"));
});
for (const button of all("[data-export]")) button.onclick = () => saveTable(button.dataset.export);

show();
