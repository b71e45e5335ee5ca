// What the chat and the live view share. All text reaches the page through `element`, and never as markup.

/** Children are nodes or strings. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const byId = (id) => document.getElementById(id);

/** Paths are relative, so that a proxy may add a prefix. It throws the server's own words for an error. */
export async function ask(path, body, signal) {
  const key = byId("key");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: key.value ? { Authorization: `Bearer ${key.value.trim()}` } : {},
    body: body && JSON.stringify(body),
    signal,
  });
  if (response.ok) return response;
  if (response.status === 401) {
    key.hidden = false;
    throw new Error("This server needs an API key. Enter it at the top.");
  }
  const reply = await response.json().catch(() => null);
  throw new Error(reply?.error?.message ?? `The server answered with status ${response.status}.`);
}
