// Shows Markdown. marked only cuts the text into tokens, and each becomes an element here, so HTML in an answer stays text.
import { element } from "./common.js";

const plainTags = { blockquote: "blockquote", del: "del", em: "em", paragraph: "p", strong: "strong" };

const nodesOf = (tokens) => tokens.flatMap(nodeOf);

/** An image becomes a link too, since to fetch it would tell its host what the chat holds. */
function linkOf(token) {
  const words = token.type === "link" ? token.tokens : null;
  const label = words && token.raw.startsWith("[") ? nodesOf(words) : [token.type === "link" ? token.raw : token.href];
  if (!/^(https?:\/\/|mailto:)/i.test(token.href)) return token.raw;
  return Object.assign(element("a", "", ...label), { href: token.href, target: "_blank", rel: "noreferrer" });
}

function listOf(token) {
  const itemOf = (item) => element("li", "", item.task ? (item.checked ? "☑ " : "☐ ") : "", ...nodesOf(item.tokens));
  const list = element(token.ordered ? "ol" : "ul", "", ...token.items.map(itemOf));
  return token.ordered ? Object.assign(list, { start: token.start }) : list;
}

function tableOf(token) {
  const rowOf = (cells, tag) => element("tr", "", ...cells.map((cell) => element(tag, "", ...nodesOf(cell.tokens))));
  return element("table", "", rowOf(token.header, "th"), ...token.rows.map((row) => rowOf(row, "td")));
}

// A token's `text` is escaped by some versions of marked and not by others, so its `raw` is used.
function nodeOf(token) {
  if (token.type in plainTags) return element(plainTags[token.type], "", ...nodesOf(token.tokens));
  switch (token.type) {
    case "heading":
      return element(`h${Math.min(token.depth + 1, 6)}`, "", ...nodesOf(token.tokens));
    case "code":
      return element("pre", "", element("code", "", token.text));
    case "codespan":
      return element("code", "", token.raw.replace(/^(`+)([^]*)\1$/, "$2"));
    case "escape":
      return token.raw.slice(1);
    case "br":
    case "hr":
      return element(token.type, "");
    case "link":
    case "image":
      return linkOf(token);
    case "list":
      return listOf(token);
    case "table":
      return tableOf(token);
    case "space":
    case "checkbox":
      return [];
    default:
      return token.tokens ? nodesOf(token.tokens) : element("span", token.type === "html" ? "verbatim" : "", token.raw);
  }
}

export function showMarkdown(target, text) {
  try {
    target.replaceChildren(...nodesOf(marked.lexer(text, { ...marked.defaults, breaks: true })));
  } catch {
    target.replaceChildren(element("p", "verbatim", text)); // It is nested too deeply, or the build had no marked.
  }
}
