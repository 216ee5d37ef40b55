// Replaces only the sections that have changed, so the scroll position stays. A selection gets ten seconds to be copied.
let selectedAt = 0;
document.addEventListener("selectionchange", () => (selectedAt = Date.now()));

async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const selection = getSelection();
    for (const old of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(old.id);
      const selected = Date.now() - selectedAt < 10000 && !selection.isCollapsed && old.contains(selection.anchorNode);
      if (old.className !== fresh.className || !(selected || old.isEqualNode(fresh))) old.replaceWith(fresh);
    }
    document.title = page.title;
  } catch {
    const lost = document.getElementById("lost").content.firstElementChild.cloneNode(true);
    document.getElementById("banner").replaceWith(lost);
    document.title = lost.dataset.title;
  }
  setTimeout(refresh, 2000);
}

setTimeout(refresh, 2000);
