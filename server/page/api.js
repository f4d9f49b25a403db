// Calls the server with the token. Addresses are relative, so a proxy may serve the page under any path.

const STORED = "spanwise-token";

/** Fires `refused` when the server does not take the token. */
export const session = new EventTarget();

export const hasToken = () => sessionStorage.getItem(STORED) !== null;
export const setToken = (token) => sessionStorage.setItem(STORED, token);

/** Returns a response that succeeded, or throws the server's message. */
export async function request(method, path, body, signal) {
  const token = sessionStorage.getItem(STORED);
  const options = { method, signal, body: JSON.stringify(body), headers: { Authorization: `Bearer ${token}` } };
  const response = await fetch(`api/${path}`, options).catch((error) => {
    throw signal?.aborted ? error : new Error("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401 && token !== null && token === sessionStorage.getItem(STORED)) {
    sessionStorage.removeItem(STORED);
    session.dispatchEvent(new Event("refused"));
  }
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The server answered with status ${response.status}.`);
}

export const call = async (...parts) => (await request(...parts)).json();

/** For calls of which only the newest matters: each gets a signal, and aborts the one before. */
export function newestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
