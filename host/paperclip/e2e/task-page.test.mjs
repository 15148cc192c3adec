// Waits for texts on a task's page, and saves a screenshot. usage: node task-page.test.mjs PAGE_URL COOKIE SCREENSHOT TEXT...
import { openPage } from "./page.test.mjs";

const [address, cookie, screenshot, ...texts] = process.argv.slice(2);
const { origin } = new URL(address);
const { browser, page } = await openPage(origin, { width: 1280, height: 860 });
try {
  const [name, value] = cookie.split(/=(.*)/);
  await page.context().addCookies([{ name, value, url: origin }]);
  await page.goto(address);
  for (const text of texts) await page.getByText(text).filter({ visible: true }).first().waitFor();
} finally {
  await page.screenshot({ path: screenshot });
  await browser.close();
}
