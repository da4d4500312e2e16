// Appended to a report by browser_test.py: looks at the page as drawn, and leaves what it saw.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const tipAt = (target, across) => {
    const box = target.getBoundingClientRect();
    target.dispatchEvent(new PointerEvent("pointermove",
      { clientX: box.left + across * box.width, clientY: box.top + 5 }));
    return document.getElementById("tip").textContent;
  };
  // The share of a map's drawn pixels that have one of the page's colours.
  const share = (id, name) => {
    const canvas = document.querySelector(`#${id} canvas`);
    if (!canvas) return null;
    const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const pixels = new Uint32Array(image.data.buffer).filter(Boolean);
    const hex = getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
    const abgr = parseInt(`ff${hex.slice(5, 7)}${hex.slice(3, 5)}${hex.slice(1, 3)}`, 16);
    return pixels.filter((pixel) => pixel === abgr).length / pixels.length;
  };

  const seen = {
    errors: window.errors,
    text: document.body.innerText,
    title: document.title,
    elements: all("*").length,
    foreign: all("img, iframe, marquee, a, link").length,
    requests: performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
    series: all("[data-series]").filter((path) => path.getTotalLength() > 0).map((path) => path.dataset.series),
    chartTip: tipAt(document.getElementById("chart"), 0.99),
    mapTip: tipAt(document.querySelector("#map canvas"), 0.001),
    live: share("map", "live"),
    free: share("map", "free") + share("map", "pending"),
    movedBefore: share("map-before", "moved"),
    movedAfter: share("map-after", "moved"),
  };
  document.documentElement.replaceChildren(`SEEN:${encodeURIComponent(JSON.stringify(seen))}:SEEN`);
}
