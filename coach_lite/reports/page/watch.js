// Follows runs that are still training. Only what has changed is replaced, so the reader's choices and place are kept.

const SHORTEST_PAUSE = 5000;
const PAUSE_PER_READING = 10; // The runs need the processor more than the report does.
const received = new Map();

/** Whether `element` differs from the last one with its id. */
function isNews(element) {
  const last = received.get(element.id);
  received.set(element.id, element.innerHTML);
  return last !== element.innerHTML;
}

function replaceContent(element, later) {
  const title = (details) => details.querySelector("summary").textContent;
  const wasOpen = new Map(all("details", element).map((details) => [title(details), details.open]));
  element.replaceChildren(...later.childNodes);
  for (const details of all("details", element)) details.open = wasOpen.get(title(details)) ?? details.open;
}

async function update() {
  const response = await fetch("update").catch(() => {
    throw new Error("the command has stopped, or cannot be reached.");
  });
  if (!response.ok) throw new Error(await response.text());
  const later = new DOMParser().parseFromString(await response.text(), "text/html");
  const news = all("[data-live], #data", later).filter(isNews);
  data = JSON.parse(later.getElementById("data").textContent);
  for (const element of news) replaceContent(byId(element.id), element);
  if (news.length) show();
}

async function keepWatching() {
  const start = performance.now();
  if (!document.hidden) {
    try {
      await update();
      Object.assign(byId("status"), { className: "", textContent: `Watching, read at ${new Date().toLocaleTimeString()}` });
    } catch (error) {
      Object.assign(byId("status"), { className: "warning", textContent: `Not up to date: ${error.message}` });
    }
  }
  setTimeout(keepWatching, Math.max(SHORTEST_PAUSE, PAUSE_PER_READING * (performance.now() - start)));
}

setTimeout(keepWatching, SHORTEST_PAUSE);
