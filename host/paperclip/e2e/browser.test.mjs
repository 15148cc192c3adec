// Creates, configures and runs a process_plugin agent through Paperclip's own pages, and saves screenshots.
// usage: node browser.test.mjs URL COMPANY_ID ETL_DIR SCREENSHOT_DIR
import assert from "node:assert/strict";
import { openPage } from "./page.test.mjs";

const [url, companyId, etlDir, screenshots] = process.argv.slice(2);
const api = async (path) => (await fetch(`${url}/api${path}`)).json();

const { browser, page } = await openPage(url, { width: 1280, height: 3000 });
const click = (name) => page.getByRole("button", { name, exact: true }).click();
// The labels are not tied to their inputs, so a field is the first input after its label.
const field = (label) => page.getByText(label, { exact: true }).locator("xpath=following::*[self::input or self::textarea or @role='switch'][1]");
const fill = async (label, text) => {
  await field(label).fill(text);
  await field(label).blur();
};
// The adapter's fields load late and push the button down, so an earlier click can miss it.
const toggleAdvanced = async () => {
  await field("Working directory").waitFor();
  await click("Advanced");
};

try {
  const { issuePrefix } = await api(`/companies/${companyId}`);
  await page.goto(`${url}/${issuePrefix}/agents/new`);
  await page.getByLabel("Agent name").fill("Nightly ETL");
  await click("Choose adapter");
  await page.getByText("Process Plugin").click();
  await click("Configure agent");
  await click("Finish setup");
  await page.getByText("Your agent is ready").waitFor();
  const agentId = new URL(page.url()).searchParams.get("createdAgentId");

  await page.goto(`${url}/${issuePrefix}/agents/${agentId}/runtime`);
  await toggleAdvanced();
  await click("Advanced Run Policy");
  const labels = (await page.locator("main label").allInnerTexts()).map((label) => label.trim().toLowerCase());
  for (const once of [/^command line/, /\barg/, /^run on/, /^attachments/, /^working directory/, /^timeout/, /grace/, /^idle timeout/, /^sandbox: network/]) {
    assert.equal(labels.filter((label) => once.test(label)).length, 1, `fields that match ${once}`);
  }

  await toggleAdvanced();
  await fill("Run on", "task, manual");
  await field("Safe to repeat").click();
  await fill("Working directory", etlDir);
  await fill("Command line", "python3 scripts/analyze.py\n--output json");
  await field("Sandbox").click();
  await fill("Sandbox: network", "443");
  await fill("Memory limit (MB)", "256");
  await click("Add variable");
  await page.getByPlaceholder("KEY").fill("API_TOKEN");
  await page.getByPlaceholder("value").fill("made-up-token-of-the-form");
  await page.getByPlaceholder("value").blur();
  const saved = page.waitForResponse((response) => response.request().method() === "PATCH");
  await click("Save changes");
  assert.ok((await saved).ok());
  assert.match((await api(`/agents/${agentId}`)).adapterConfig.commandLine, /^python3 /);
  await page.screenshot({ path: `${screenshots}/agent.png` });
  await page.getByRole("heading", { name: "Configuration", exact: true }).locator("..").screenshot({ path: `${screenshots}/form.png` });

  await page.setViewportSize({ width: 1280, height: 1200 });
  await click("Run now");
  await page.waitForURL(/\/runs\//);
  await page.getByText("succeeded", { exact: true }).first().waitFor();
  await page.reload();
  await page.getByText("Read 8 orders from orders.csv").first().waitFor();
  await page.screenshot({ path: `${screenshots}/run.png` });
  const { resultJson } = await api(`/heartbeat-runs/${page.url().split("/").at(-1)}`);
  assert.deepEqual(resultJson.adapterWarnings, ["Could not attach orders-all.csv: the run has no task."]);

  const patch = async (changes) => {
    const response = await fetch(`${url}/api/agents/${agentId}`, { method: "PATCH", headers: { "content-type": "application/json" }, body: JSON.stringify(changes) });
    assert.ok(response.ok);
    await page.goto(`${url}/${issuePrefix}/agents/${agentId}/runtime`);
  };
  await patch({ adapterConfig: { commandLine: "", command: "python3", args: "--stored" } });
  await toggleAdvanced();
  assert.equal(await field("Arguments").inputValue(), "--stored");

  await patch({ adapterConfig: { sandbox: { network: "none" } } });
  assert.equal(await field("Sandbox").getAttribute("aria-checked"), "false");

  await patch({ adapterType: "process", adapterConfig: { command: "true" } });
  await page.getByText("Advanced Run Policy").waitFor();
  assert.equal(await page.getByText("Command line", { exact: true }).count(), 0);
  await patch({ adapterType: "process_plugin" });
} catch (error) {
  await page.screenshot({ path: `${screenshots}/failure.png` });
  throw error;
} finally {
  await browser.close();
}
