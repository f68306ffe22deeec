// A plain link would load all of Streamlit again. Streamlit follows the browser's history, so a
// link within the dashboard is followed the way the back button is.
if (!window.gradwatchLinks) {
  window.gradwatchLinks = true;
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a.gw-inside");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    history.pushState(null, "", link.href);
    window.dispatchEvent(new PopStateEvent("popstate"));
    document.querySelector("[data-testid=stMain]")?.scrollTo(0, 0);
  });
}
