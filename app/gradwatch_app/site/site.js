// Draws a page's charts, and answers the search from the list of pages in index.js.
const dark = matchMedia("(prefers-color-scheme: dark)").matches;
for (const chart of document.querySelectorAll(".gw-chart")) {
  const spec = { width: "container", background: null, ...JSON.parse(chart.textContent) };
  vegaEmbed(chart, spec, { actions: false, renderer: "svg", theme: dark ? "dark" : undefined });
}

const MOST = 30;
const FILLERS = new Set(
  ("a an and are at for from get gets give gives i in is it its my of on or pytorch the to torch " +
    "nn f functional when why with function returned values th output runtimeerror").split(" "),
);

// "SqrtBackward0" gives "sqrt" and "backward", and "2.14.0" stays whole.
function wordsOf(text) {
  const parted = text.replace(/NaN/g, "nan").replace(/([a-z])([A-Z])/g, "$1 $2").toLowerCase();
  const words = parted.replace(/backward\d/g, "backward").match(/\d+(\.\d+)+|[\p{L}\p{N}]+/gu) ?? [];
  return words.map((word) => word.replace(/(?<=[a-z]{3})s$/, "")).filter((word) => !FILLERS.has(word));
}

// Neighbouring words count as one too, so that "layernorm" finds layer_norm and the other way round.
function termsOf(text) {
  const words = wordsOf(text);
  const pairs = words.slice(1).map((word, at) => words[at] + word);
  const minors = words.map((word) => word.match(/^\d+\.\d+/)?.[0]).filter(Boolean);
  return new Set([...words, ...pairs, ...minors]);
}

// A rare word counts for more than a common one, and a word of the title for more than another.
function search(query) {
  const pages = PAGES.map(([address, title, description, keywords]) => ({
    address, title, description, score: 0,
    fields: [[termsOf(title), 3], [termsOf(keywords), 2], [termsOf(description), 1]],
  }));
  const unknown = [];
  for (const term of termsOf(query)) {
    const weights = pages.map((page) => page.fields.find(([terms]) => terms.has(term))?.[1] ?? 0);
    const count = weights.filter(Boolean).length;
    if (!count && wordsOf(query).includes(term)) unknown.push(term);
    pages.forEach((page, at) => { page.score += weights[at] * Math.log(1 + pages.length / (count || 1)); });
  }
  const found = pages.filter((page) => page.score > 0).sort((a, b) => b.score - a.score);
  return { found, unknown };
}

function element(name, text, properties = {}) {
  return Object.assign(document.createElement(name), { textContent: text, ...properties });
}

const answers = document.getElementById("answers");
const query = (new URLSearchParams(location.search).get("q") ?? "").slice(0, 2000);
if (answers && query.trim()) {
  document.querySelector("header input").value = query;
  const { found, unknown } = search(query);
  const said = found.length ? "These pages share words with your question, the nearest first." :
    "No page has these words. That doesn't clear torch.";
  const lacking = found.length && unknown.length ? ` No page has: ${unknown.slice(0, 8).join(", ")}.` : "";
  answers.append(element("p", said + lacking, { className: "gw-notice" }));
  for (const page of found.slice(0, MOST)) {
    const answer = element("div", "", { className: "gw-answer" });
    answer.append(element("a", page.title, { href: page.address }), element("p", page.description));
    answers.append(answer);
  }
}
