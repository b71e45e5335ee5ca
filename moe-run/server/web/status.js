// The live view: each loaded model's plan, its memory, where a token's time goes, and the expert cache's hits by layer.
import { ask, byId, element } from "./common.js";

const pollMilliseconds = 1000;
const memoryParts = { dense: "dense weights", experts: "experts", cache: "expert cache", state: "KV cache", work: "buffers" };
const timeParts = { gpu: "GPU", cpu_experts: "CPU experts", cpu_dense: "CPU dense", sampling: "sampling" };

const earlier = new Map(); // by model: its status at the last two polls between which it decoded

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const size = (bytes) => (bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${(bytes / 2 ** 20).toFixed(0)} MiB`);
const heading = (name, figure) => element("h3", "", name, element("span", "", figure));

/** A bar of which `whole` is the full width, and its legend. */
function bar(values, names, whole, format) {
  const keys = Object.keys(names).filter((key) => values[key] > 0);
  const colourOf = (key) => `colour${Object.keys(names).indexOf(key)}`;
  const segments = keys.map((key) => {
    const segment = element("span", colourOf(key));
    segment.style.width = `${(100 * values[key]) / whole}%`;
    return segment;
  });
  const legend = keys.map((key) => element("li", "", element("i", colourOf(key)), `${names[key]} ${format(values[key])}`));
  return [element("div", "bar", ...segments), element("ul", "legend", ...legend)];
}

function memoryView({ name, budget, parts }) {
  const used = sum(Object.values(parts));
  return [heading(name, `${size(used)} of ${size(budget)}`), ...bar(parts, memoryParts, Math.max(budget, used), size)];
}

function timeView(now, before) {
  const steps = now.decode_steps - (before?.decode_steps ?? 0);
  if (steps === 0) return [];
  const share = (key) => [key, (1000 * (now.decode_seconds[key] - (before?.decode_seconds[key] ?? 0))) / steps];
  const times = Object.fromEntries(Object.keys(timeParts).map(share));
  const total = sum(Object.values(times));
  const format = (milliseconds) => `${milliseconds.toFixed(1)} ms`;
  return [heading("A token's time", format(total)), ...bar(times, timeParts, total, format)];
}

function hitsView(now, before) {
  const since = (key) => now.layers.map((layer, index) => layer[key] - (before?.layers[index][key] ?? 0));
  const [visits, hits] = [since("visits"), since("hits")];
  if (sum(visits) === 0) return [];
  const percent = (part, whole) => (whole > 0 ? Math.round((100 * part) / whole) : 0);
  const columns = visits.map((count, layer) => {
    const column = element("span", "colour2");
    column.style.height = `${percent(hits[layer], count)}%`;
    return Object.assign(column, { title: `Layer ${layer}: ${hits[layer]} of ${count}` });
  });
  return [heading("Expert cache hits by layer", `${percent(sum(hits), sum(visits))} %`), element("div", "columns", ...columns)];
}

function modelView(model) {
  let [before, latest] = earlier.get(model.name) ?? [];
  if (model.decode_steps !== latest?.decode_steps) {
    before = model.decode_steps > latest?.decode_steps ? latest : undefined; // Fewer mean that it was loaded again.
    earlier.set(model.name, [before, model]);
  }
  const counts = `${model.read_tokens} tokens read, ${model.cached_tokens} reused, ${model.generated_tokens} written`;
  return element(
    "section",
    "",
    element("h2", "", model.name, element("span", "", `${model.running} running, ${model.waiting} waiting`)),
    ...[...model.plan, counts].map((line) => element("p", "", line)),
    ...model.memories.flatMap(memoryView),
    ...timeView(model, before),
    ...hitsView(model, before),
  );
}

async function poll() {
  const lacksKey = !byId("key").hidden && byId("model").length === 0;
  if (!document.hidden && !lacksKey) {
    try {
      const { models, loading } = await (await ask("status")).json();
      const remark = loading ? `Loading ${loading}…` : models.length === 0 ? "No model is loaded." : "";
      byId("status").replaceChildren(element("p", "", remark), ...models.map(modelView));
    } catch {
      byId("status").replaceChildren(element("p", "", "The server does not answer."));
    }
  }
  setTimeout(poll, pollMilliseconds);
}

poll();
