// A nightly that has stopped builds no new page, so the old page has to notice by itself.
{
  const banner = document.getElementById("stale");
  const days = (Date.now() - Date.parse(banner.dataset.lastStart)) / 86400e3;
  banner.querySelector("b").textContent = Math.round(days);
  banner.hidden = days < 1.5;
}
