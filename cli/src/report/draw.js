"use strict";

const [summary, cases] = JSON.parse(document.getElementById("data").textContent);
const { evaluation } = summary;
const trials = evaluation.against ? [evaluation, evaluation.against] : [evaluation];
const names = evaluation.against ? ["First model", "Second model"] : ["Predicted"];
const CASES_AT_ONCE = 50;

const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes, so that nothing from a corpus is ever read as markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A cell is what it shows, and the value that it sorts by.
const plain = (value) => ({ value, show: () => element("td", {}, String(value)) });
const percent = (value) => ({ value, show: () => element("td", {}, value === null ? "–" : `${(100 * value).toFixed(2)}%`) });
const bar = (value) => ({
  value,
  show: () => Object.assign(percent(value).show(), { className: "share", style: `--share: ${100 * value}%` }),
});
const filterLink = (value, test) => ({
  value,
  show: () => element("td", {}, element("button", { onclick: () => choose(value, test) }, value)),
});

function addTable(section, headings, rows) {
  const body = element("tbody", {});
  const fill = () => {
    body.replaceChildren();
    for (const row of rows) body.append(element("tr", {}, ...row.map((cell) => cell.show())));
  };
  let direction = -1;
  const sortBy = (column) => {
    direction = -direction;
    rows.sort((a, b) => direction * ((a[column].value > b[column].value) - (a[column].value < b[column].value)));
    fill();
  };
  const head = headings.map((heading, column) => element("th", {}, element("button", { onclick: () => sortBy(column) }, heading)));
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...head)), body);
  byId(section).append(element("div", { className: "scroll" }, table));
  fill();
}

function describe({ gold, predicted }) {
  if (gold === null) return `${predicted} made up`;
  if (predicted === null) return `${gold} left out`;
  return gold === predicted ? `${gold} over the wrong words` : `${gold} taken for ${predicted}`;
}

function drawSummary() {
  byId("subject").append(`${evaluation.examples} examples of ${summary.files.join(", ")}`);
  const shares = {
    exact_match: "Exact match", bracket_f1: "Bracket F1", tree_f1: "Tree F1", valid: "Valid", intent_accuracy: "Intent accuracy",
    slot_f1: "Slot F1", sentence_accuracy: "Sentence accuracy",
    template_match: "Template match", template_f1: "Template F1", filled_f1: "Filled F1", group_f1: "Group F1",
  };
  const scores = trials.map((trial, index) => [
    plain(evaluation.against ? `${names[index]}: ${trial.model}` : trial.model),
    ...Object.keys(shares).map((key) => percent(trial[key])),
  ]);
  addTable("scores", ["Model", ...Object.values(shares)], scores);
  if (evaluation.against) {
    const verdict = element("p", { id: "verdict" }, `The second model ${summary.verdict}.`);
    byId("scores").append(verdict, element("p", {}, "The tables below are of the first model."));
    byId("group").hidden = false;
  }

  const coverage = evaluation.coverage.map((row) => [plain(row.threshold.toFixed(2)), bar(row.coverage), bar(row.accuracy)]);
  addTable("coverage", ["Threshold", "Coverage", "Exact match"], coverage);
  const auroc = evaluation.auroc?.toFixed(3) ?? "undefined";
  byId("coverage").append(element("p", {}, `Expected calibration error ${evaluation.calibration_error.toFixed(3)}, AUROC ${auroc}.`));

  const tallies = (groups, name) =>
    Object.entries(groups).map(([key, { examples, right }]) => [
      { ...plain(name(key)), value: Number(key) }, plain(examples), bar(right / examples),
    ]);
  addTable("depths", ["Depth", "Examples", "Exact match"], tallies(summary.depths, String));
  addTable("lengths", ["Words", "Examples", "Exact match"], tallies(summary.lengths, (most) => `${most - summary.lengthStep + 1} to ${most}`));

  const labels = summary.labels.sort((a, b) => b[1] - a[1]).map(([label, gold, predicted, precision, recall, f1]) => [
    filterLink(label, (mistake) => mistake.gold === label || mistake.predicted === label),
    plain(gold), plain(predicted), percent(predicted ? precision : null), percent(gold ? recall : null), bar(f1),
  ]);
  addTable("labels", ["Label", "Gold", "Predicted", "Precision", "Recall", "F1"], labels);

  const confusions = summary.confusions.sort((a, b) => b[1] - a[1]).map(([confusion, count]) => [
    filterLink(describe(confusion), (mistake) => mistake.gold === confusion.gold && mistake.predicted === confusion.predicted),
    plain(count),
  ]);
  addTable("confusions", ["Mistake", "Count"], confusions);

  byId("skipped").hidden = summary.skipped.length === 0;
  addTable("skipped", ["Row", "Cause"], summary.skipped.map((row) => row.map(plain)));
}

/** A drawing is a string of words, or [label, lacking, children]. */
function drawTree(drawing) {
  if (typeof drawing === "string") return [drawing];
  const [label, lacking, children] = drawing;
  const head = element("span", { className: lacking ? "label lacking" : "label" }, label);
  if (children.every((child) => typeof child === "string")) return [head, " ", children.join(" ")];
  return [head, element("ul", {}, ...children.map((child) => element("li", {}, ...drawTree(child))))];
}

function drawCase({ place, text, gold, predictions }) {
  const panel = (title, tree) => element("div", {}, element("h4", {}, title), ...drawTree(tree));
  const predicted = predictions.map(({ right, confidence, tree }, index) =>
    panel(`${names[index]}: ${right ? "right" : "wrong"}, confidence ${confidence.toFixed(2)}`, tree));
  const trees = element("div", { className: "trees" }, panel(`Gold, ${place}`, gold), ...predicted);
  return element("article", {}, element("h3", { dir: "auto" }, text), trees);
}

const labelsOf = (drawing) => (typeof drawing === "string" ? [] : [drawing[0], ...drawing[2].flatMap(labelsOf)]);

function searchable(item) {
  const trees = () => [item.gold, ...item.predictions.map((prediction) => prediction.tree)];
  return (item.searchable ??= [item.place, item.text, ...trees().flatMap(labelsOf)].join(" ").toLowerCase());
}

const GROUPS = {
  all: () => true,
  fixed: ([first, second]) => !first.right && second.right,
  broken: ([first, second]) => first.right && !second.right,
  both: ([first, second]) => !first.right && !second.right,
};

let chosenMistake = null;
let found = [];

function choose(name, test) {
  chosenMistake = test;
  Object.assign(byId("chosen"), { hidden: test === null, textContent: `${name} ✕` });
  search();
  byId("errors").scrollIntoView();
}

function search() {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  found = cases.filter((item) =>
    GROUPS[byId("group").value](item.predictions) &&
    (chosenMistake === null || item.mistakes.some(chosenMistake)) &&
    terms.every((term) => searchable(item).includes(term)));
  const confidence = (item) => item.predictions.find((prediction) => !prediction.right).confidence;
  if (byId("order").value === "confidence") found.sort((a, b) => confidence(b) - confidence(a));
  byId("count").textContent = `${found.length} of ${cases.length}`;
  byId("cases").replaceChildren();
  showMore();
}

function showMore() {
  const shown = byId("cases").childElementCount;
  byId("cases").append(...found.slice(shown, shown + CASES_AT_ONCE).map(drawCase));
  byId("more").hidden = shown + CASES_AT_ONCE >= found.length;
}

for (const id of ["search", "group", "order"]) byId(id).oninput = search;
byId("chosen").onclick = () => choose("", null);
byId("more").onclick = showMore;
drawSummary();
search();
