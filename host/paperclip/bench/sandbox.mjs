// Measures a sandboxed /bin/true against bubblewrap and sandbox-runtime, in turns, in one Node host. Linux only.
// usage: node sandbox.mjs PACKAGE_DIR SANDBOX_RUNTIME_PREFIX
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const [packageDir = "", prefix = ""] = process.argv.slice(2);
/** @param {string[]} parts */
const load = (...parts) => import(pathToFileURL(resolve(...parts)).href);
const adapter = (await load(packageDir, "index.mjs")).createServerAdapter();
const { SandboxManager } = await load(prefix, "node_modules/@anthropic-ai/sandbox-runtime/dist/index.js");
const cwd = mkdtempSync(join(tmpdir(), "bench-"));
const nothing = async () => {};
process.chdir(cwd);
await SandboxManager.initialize({ network: { allowedDomains: [], deniedDomains: [] }, filesystem: { denyRead: [], allowWrite: [cwd], denyWrite: [] } });

/** @param {boolean | object} sandbox */
async function ours(sandbox) {
  const config = { command: "/bin/true", cwd, sandbox };
  const result = await adapter.execute({ runId: randomUUID(), agent: { id: "agent-1" }, runtime: {}, config, context: {}, onLog: nothing, onMeta: nothing, onSpawn: nothing });
  if (result.exitCode !== 0) throw new Error(result.errorMessage);
}

/**
 * @param {string} command
 * @param {string[]} args
 */
async function run(command, args) {
  const child = spawn(command, args, { stdio: ["ignore", "pipe", "pipe"] });
  child.stdout.pipe(process.stdout, { end: false });
  child.stderr.pipe(process.stderr, { end: false });
  const [code] = await once(child, "close");
  if (code !== 0) throw new Error(`${command} exited with ${code}`);
}

/** @type {Record<string, () => Promise<void>>} */
const contenders = {
  ours: () => ours(true),
  bubblewrap: () =>
    run("bwrap", ["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", cwd, cwd, "/bin/true"]),
  "ours without network": () => ours({ network: "none" }),
  "sandbox-runtime": async () => run("sh", ["-c", await SandboxManager.wrapWithSandbox("/bin/true")]),
};

// In a batch, each of our runs competes with the preparation of the next one's sandbox.
for (const [batch, turns] of /** @type {const} */ ([[1, 200], [20, 10]])) {
  /** @type {Record<string, number[]>} */
  const times = {};
  for (let turn = 0; turn < turns; turn++) {
    for (const [name, work] of Object.entries(contenders)) {
      for (let i = 0; i < batch; i++) {
        const start = performance.now();
        await work();
        (times[name] ??= []).push(performance.now() - start);
      }
    }
  }
  const medians = Object.entries(times).map(([name, all]) => `${name} ${all.toSorted((a, b) => a - b)[all.length >> 1]?.toFixed(2)}`);
  console.log(`Median sandboxed /bin/true in turns of ${batch}, ms: ${medians.join(", ")}`);
}
await SandboxManager.reset();
rmSync(cwd, { recursive: true });
