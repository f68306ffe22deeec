// A plain link would load all of Streamlit again. Streamlit follows the browser's history, so a
// link within the dashboard is followed the way the back button is.
if (!window.gradwatchLinks) {
  window.gradwatchLinks = true;
  const tabs = "a[data-testid=stTopNavLink], a[data-testid=stSidebarNavLink]";
  const main = () => document.querySelector("[data-testid=stMain]");
  const folds = () => [...document.querySelectorAll(".gw details")];
  const heading = () => document.querySelector(".gw h1")?.textContent;
  const placeNow = () => ({
    heading: heading(), top: main()?.scrollTop, open: folds().map((each) => each.open),
  });
  // Back must wait for Streamlit to lay the page out again, unless the reader moves on first.
  let waiting;
  const stopWaiting = () => clearInterval(waiting);
  const restore = (event) => {
    stopWaiting();
    const place = event.state?.place;
    if (!place) return;
    let quiet = 0;
    waiting = setInterval(() => {
      if (heading() === place.heading) {
        folds().forEach((each, at) => { each.open = place.open[at] ?? each.open; });
        main()?.scrollTo(0, place.top);
      }
      quiet = document.querySelector("[data-test-script-state=running]") ? 0 : quiet + 1;
      if (quiet > 40) stopWaiting();
    }, 50);
  };
  window.addEventListener("popstate", restore);
  for (const name of ["wheel", "touchstart", "pointerdown", "keydown"]) {
    document.addEventListener(name, stopWaiting, { capture: true, passive: true });
  }
  const follow = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    // Streamlit's own tab of the page that is shown would keep what the URL has chosen.
    const tab = event.target.closest(tabs);
    const isThisTab = tab && tab.pathname === location.pathname && location.search;
    const link = isThisTab ? tab : event.target.closest("a.gw-inside");
    if (!link) return;
    event.preventDefault();
    if (isThisTab) event.stopPropagation();
    history.replaceState({ ...history.state, place: placeNow() }, "");
    history.pushState(null, "", isThisTab ? link.pathname : link.href);
    if (link.classList.contains("gw-turn")) {
      link.closest(".gw-paged").scrollIntoView();
    } else {
      main()?.scrollTo(0, 0);
    }
    window.dispatchEvent(new PopStateEvent("popstate"));
  };
  document.addEventListener("click", follow, true);
}
