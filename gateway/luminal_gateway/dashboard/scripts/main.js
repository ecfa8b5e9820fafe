// Start: sign in by the link, by the cookie or by the form, and then show the pages.

import { fill, h } from "./dom.js";
import { signInPage } from "./pages/sign-in.js";
import { route } from "./router.js";
import { resume, signIn } from "./session.js";
import { shell } from "./shell.js";
import { followTheme } from "./theme.js";
import { failure } from "./widgets/states.js";

const LINK = /^#login=([\w-]+)$/;
const reload = () => location.reload();

async function enter() {
  const token = LINK.exec(location.hash)?.[1];
  if (token) history.replaceState(null, "", location.pathname);
  try {
    await (token ? signIn(token) : resume());
  } catch (error) {
    if (error.status !== 401) throw error;
    await new Promise((done) => {
      fill(document.body, signInPage(token && error.message, done));
    });
  }
}

async function start() {
  if (!JSON.rawJSON) throw new Error("This browser cannot read amounts exactly. Please update it.");
  await enter();
  addEventListener("signedout", reload); // Which also clears all that the session had shown.
  const main = h("main");
  fill(document.body, await shell(main));
  route(main);
}

followTheme();
addEventListener("hashchange", () => LINK.test(location.hash) && reload());
start().catch((error) => fill(document.body, h("main.entrance", failure(error, reload))));
