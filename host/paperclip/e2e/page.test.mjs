// A browser page that can reach only the test's server.
import { execSync } from "node:child_process";
import { createRequire } from "node:module";

const { chromium } = createRequire(new URL("../../../.ci/", import.meta.url))("playwright-core");

export async function openPage(origin, viewport) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim(),
    args: ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"],
  });
  const page = await browser.newPage({ viewport });
  page.setDefaultTimeout(60_000);
  await page.route((target) => target.origin !== origin, (route) => route.abort());
  return { browser, page };
}
