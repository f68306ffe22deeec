// Draws a page's charts, and answers the search from the list of pages in index.js.
const dark = matchMedia("(prefers-color-scheme: dark)").matches;
for (const chart of document.querySelectorAll(".gw-chart")) {
  const spec = { width: "container", background: null, ...JSON.parse(chart.textContent) };
  vegaEmbed(chart, spec, { actions: false, renderer: "svg", theme: dark ? "dark" : undefined });
}

const MOST = 30;
const BOILERPLATE = /RuntimeError|Function(?= ')|returned|values in its \w+ output/g;

// "SqrtBackward0" gives "sqrt" and "backward", and "2.14.0" stays whole.
function wordsOf(text) {
  const parted = text.replace(/NaN/g, "nan").replace(/([a-z])([A-Z])/g, "$1 $2").toLowerCase();
  return parted.replace(/backward\d/g, "backward").match(/\d+(\.\d+)+|[\p{L}\p{N}]+/gu) ?? [];
}

// Neighbouring words count as one too, so that "layernorm" finds layer_norm and the other way round.
function termsOf(text, fillers) {
  const words = wordsOf(text), terms = new Set();
  words.forEach((word, at) => {
    for (const length of [1, 2, 3, 4]) {
      const run = words.slice(at, at + length);
      if (!run.every((each) => fillers.has(each))) terms.add(singular(run.join("")));
    }
    terms.add(word.match(/^\d+\.\d+/)?.[0]);
  });
  terms.delete(undefined);
  return terms;
}

const singular = (word) => word.replace(/(?<=[a-z]{3})s$/, "");

// A rare term counts for more than a common one, and an operator's name for more than a word.
function search(query) {
  const fillers = new Set(INDEX.fillers), termsIn = (text) => termsOf(text, fillers);
  const pages = INDEX.pages.map(([address, title, description, keywords, names, isMinor]) => ({
    address, title, description, score: 0, share: isMinor || /^(speed|accuracy)\//.test(address) ? 0.65 : 1,
    fields: [
      [new Set(names.map(singular)), 5], [termsIn(title), 4], [termsIn(keywords), 2],
      [termsIn(description), 1],
    ],
  }));
  const asked = query.replace(BOILERPLATE, " "), spaced = ` ${wordsOf(asked).join(" ")} `;
  // A backward function's name is one term, or it would find every page of its operator.
  const functions = [...asked.matchAll(/(\w+Backward)\d?/g)].map((found) => found[1].toLowerCase());
  const meant = Object.entries(INDEX.synonyms)
    .filter(([, phrases]) => phrases.some((phrase) => spaced.includes(` ${phrase} `)))
    .flatMap(([words]) => words.split(" ").map((word) => singular(wordsOf(word).join(""))));
  const isKnown = (name) => pages.some((page) => page.fields[0][0].has(name));
  const rest = asked.replace(/(\w+Backward)\d?/g, (all, name) => isKnown(name.toLowerCase()) ? " " : all);
  for (const term of new Set([...termsIn(rest), ...functions, ...meant])) {
    const weights = pages.map((page) =>
      page.fields.reduce((sum, [terms, weight]) => sum + weight * terms.has(term), 0));
    const rarity = Math.log(1 + pages.length / (weights.filter(Boolean).length || 1));
    const emphasis = term === "slower" ? 3 : 1;  // which says more than any operator's name
    pages.forEach((page, at) => { page.score += weights[at] * rarity * emphasis * page.share; });
  }
  return pages.filter((page) => page.score > 0).sort((a, b) => b.score - a.score);
}

function element(name, text, properties = {}) {
  return Object.assign(document.createElement(name), { textContent: text, ...properties });
}

const answers = document.getElementById("answers");
const query = (new URLSearchParams(location.search).get("q") ?? "").slice(0, 2000);
if (answers && query.trim()) {
  document.querySelector("header input").value = query;
  const found = search(query);
  const said = found.length ? "These pages share words with your question, the nearest first. " +
    "What one says is about its own case, which may not be yours." :
    "No page's title or description has these words. That doesn't clear torch.";
  answers.append(element("p", said, { className: "gw-notice" }));
  for (const page of found.slice(0, MOST)) {
    const answer = element("div", "", { className: "gw-answer" });
    answer.append(element("a", page.title, { href: page.address }), element("p", page.description));
    answers.append(answer);
  }
}
