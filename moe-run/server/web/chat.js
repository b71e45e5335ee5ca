// The chat. It lasts as long as the browser's tab, and the server stores none of it.
import { ask, byId, element } from "./common.js";
import { showMarkdown } from "./markdown.js";

const maxFileBytes = 16 << 20;

let messages = JSON.parse(sessionStorage.getItem("chat") ?? "[]"); // in OpenAI's shape, with what the page shows
let attached = [];
let running = null; // the AbortController of the answer that is being written

function report(problem) {
  byId("problem").textContent = problem ?? "";
  byId("problem").hidden = !problem;
}

function keep() {
  try {
    sessionStorage.setItem("chat", JSON.stringify(messages));
  } catch {
    sessionStorage.removeItem("chat"); // It is too large to outlast a reload.
  }
}

/** Returns a function that shows the message again. */
function show(message) {
  const log = byId("messages");
  if (message.role === "user") {
    const files = message.files.map((name) => element("span", "chip", name));
    log.append(element("div", "user", ...files, element("p", "verbatim", message.typed)));
    log.scrollTop = log.scrollHeight;
    return () => {};
  }
  const [thought, content, footer] = [element("div", ""), element("div", "content"), element("footer", "")];
  const reasoning = element("details", "reasoning", element("summary", "", "Reasoning"), thought);
  log.append(element("div", "assistant", reasoning, content, footer));
  const update = () => {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 80;
    reasoning.hidden = !message.reasoning_content;
    if (!content.hasChildNodes()) reasoning.open = !message.content;
    showMarkdown(thought, message.reasoning_content);
    showMarkdown(content, message.content);
    footer.textContent = message.note;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  };
  update();
  return update;
}

function showAll() {
  byId("messages").replaceChildren();
  messages.forEach(show);
}

function showAttached() {
  const chipOf = (file) => {
    const remove = Object.assign(element("button", "", "×"), { type: "button", ariaLabel: `Remove ${file.name}` });
    remove.onclick = () => {
      attached = attached.filter((other) => other !== file);
      showAttached();
    };
    return element("li", "chip", file.name, remove);
  };
  byId("attached").replaceChildren(...attached.map(chipOf));
}

/** UTF-16 is told by its byte order mark, as Windows writes it. */
async function textOf(file) {
  if (file.size > maxFileBytes) throw new Error(`${file.name} is larger than ${maxFileBytes >> 20} MiB.`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()] ?? "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return text.replaceAll("\r\n", "\n");
  } catch {
    // It is refused below.
  }
  throw new Error(`${file.name} is not text in UTF-8 or UTF-16. Save it as UTF-8, and attach it again.`);
}

async function attach(files) {
  report(null);
  for (const file of files) {
    await textOf(file).then((text) => attached.push({ name: file.name, text }), (error) => report(error.message));
  }
  showAttached();
}

/** Its fence is longer than any in the file. */
function quoted({ name, text }) {
  const longest = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `File ${JSON.stringify(name)}:\n${fence}\n${text}\n${fence}\n\n`;
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      yield JSON.parse(line.slice(6));
    }
  }
  throw new Error("The connection ended before the answer did.");
}

async function write(answer, update, signal) {
  const request = {
    model: byId("model").value,
    messages: messages.slice(0, -1).map(({ role, content, reasoning_content }) => ({ role, content, reasoning_content })),
    stream: true,
    stream_options: { include_usage: true },
    ...(byId("thinks").checked ? {} : { enable_thinking: false }),
  };
  let [frame, ending] = [0, ""];
  for await (const event of eventsOf(await ask("v1/chat/completions", request, signal))) {
    if (event.error) throw new Error(event.error.message);
    const [choice] = event.choices;
    answer.content += choice?.delta.content ?? "";
    answer.reasoning_content += choice?.delta.reasoning_content ?? "";
    ending = choice?.finish_reason === "length" ? "The answer has reached its limit. " : ending;
    const { predicted_n, predicted_per_second } = event.timings ?? {};
    answer.note = event.timings ? `${ending}${predicted_n} tokens, ${predicted_per_second.toFixed(1)} a second` : "";
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(update);
  }
}

async function send() {
  const [typed, files, chat] = [byId("text").value, attached, messages];
  if (!typed.trim() && files.length === 0) return;
  const question = { role: "user", content: files.map(quoted).join("") + typed, typed, files: files.map((file) => file.name) };
  const answer = { role: "assistant", content: "", reasoning_content: "", note: "Waiting for the model…" };
  chat.push(question, answer);
  show(question);
  const update = show(answer);
  [byId("text").value, attached, running] = ["", [], new AbortController()];
  byId("send").textContent = "Stop";
  showAttached();
  report(null);
  try {
    await write(answer, update, running.signal);
  } catch (error) {
    answer.note = "Stopped";
    report(error.name === "AbortError" ? null : error.message);
    if (!answer.content && !answer.reasoning_content && chat === messages) {
      // Nothing came of it, so the question goes back to be changed or sent again.
      chat.splice(-2);
      [byId("text").value, attached] = [typed + byId("text").value, [...files, ...attached]];
      showAll();
      showAttached();
    }
  }
  running = null;
  byId("send").textContent = "Send";
  update();
  keep();
}

async function listModels() {
  try {
    const { data } = await (await ask("v1/models")).json();
    byId("model").replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === localStorage.getItem("model"))));
    report(null);
  } catch (error) {
    report(error.message);
  }
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  running ? running.abort() : send();
};
byId("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    if (!running) send();
  }
};
byId("new").onclick = () => {
  running?.abort();
  messages = [];
  keep();
  showAll();
};
byId("attach").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => attach([...target.files]).then(() => (target.value = ""));
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (event.dataTransfer.files.length === 0) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
};
byId("model").onchange = ({ target }) => localStorage.setItem("model", target.value);
byId("key").onchange = listModels;

showAll();
listModels();
