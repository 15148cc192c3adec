// Calls a packed adapter as Paperclip does. bridge_test.go builds the package and sets PACKAGE_DIR.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { test } from "node:test";
import { setTimeout as tick } from "node:timers/promises";

const { equal, deepEqual, match, doesNotMatch, ok } = assert;
const packageDir = process.env.PACKAGE_DIR;
const load = async (dir = packageDir) => (await import(`${dir}/index.mjs?t=${Math.random()}`)).createServerAdapter();
let adapter = await load();

async function run(config, { onLog, using = adapter, ...ctx } = {}) {
  const seen = { stdout: "", stderr: "", calls: [] };
  const result = await using.execute({
    runId: "run-1",
    agent: { id: "agent-1", companyId: "company-1", name: "etl", adapterConfig: { unresolved: true } },
    runtime: { sessionParams: null },
    config: typeof config === "string" ? { command: config, shell: true, graceSec: 0.2 } : config,
    context: {},
    authToken: "made-up-run-token",
    onCancellationReady: async () => seen.calls.push("ready"),
    onMeta: async (meta) => seen.calls.push("meta") && (seen.meta = meta),
    onSpawn: async (spawned) => seen.calls.push("spawn") && (seen.spawned = spawned),
    async onLog(stream, chunk) {
      ok(chunk.length <= 65536 && chunk.isWellFormed());
      seen.calls.push(stream);
      seen[stream] += chunk;
      await onLog?.(chunk);
    },
    ...ctx,
  });
  return { ...result, ...seen };
}

function statOf(pid) {
  try {
    return fs.readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
  } catch {
    return ["Z"];
  }
}
const parentOf = (pid) => Number(statOf(pid)[1]);
const pidsIn = (text) => text.trim().split(/\s+/).map(Number);
const chainOf = (pid, top = process.pid) => (parentOf(pid) === top ? [] : [parentOf(pid), ...chainOf(parentOf(pid), top)]);
// A process that is not a child gives no signal when it ends.
async function untilGone(pids) {
  while (pids.some((pid) => statOf(pid)[0] !== "Z")) await tick(10);
}
const DAEMON = "setsid sleep 999 & echo $$ $!; wait";

test("a run reports in order, and returns Paperclip's fields", async () => {
  const r = await run("echo $$");
  deepEqual(r.calls, ["ready", "meta", "spawn", "stdout"]);
  deepEqual([r.exitCode, r.signal, r.timedOut, r.errorMessage, r.executionRecovery], [0, null, false, undefined, undefined]);
  deepEqual([r.spawned.pid, r.spawned.processGroupId, r.resultJson.adapterVersion], [Number(r.stdout), Number(r.stdout), "1.0.0"]);
  deepEqual([r.meta.adapterType, r.meta.command, r.meta.env.PAPERCLIP_API_KEY], ["process", "/bin/sh", "***"]);
});

test("the server's variables are read at each run, and its credentials withheld", async (t) => {
  const set = { PAPERCLIP_LISTEN_HOST: "::1", PAPERCLIP_LISTEN_PORT: "4242", DATABASE_URL: "x", BETTER_AUTH_SECRET: "x" };
  Object.assign(process.env, set);
  t.after(() => Object.keys(set).forEach((name) => delete process.env[name]));
  const { stdout } = await run("env");
  match(stdout, /^PAPERCLIP_API_URL=http:\/\/\[::1\]:4242$/m);
  doesNotMatch(stdout, /DATABASE_URL|BETTER_AUTH_SECRET/);
  equal((await run({ command: "printenv", args: "DATABASE_URL", env: { DATABASE_URL: "mine" } })).stdout, "mine\n");
});

test("the server's own Node is last on the PATH", async (t) => {
  const path = process.env.PATH;
  t.after(() => (process.env.PATH = path));
  process.env.PATH = "/no/node/here";
  const script = `${packageDir}/../job.js`;
  fs.writeFileSync(script, "#!/usr/bin/env node\nconsole.log(process.env.PATH)", { mode: 0o755 });
  equal((await run({ command: script })).stdout, `/no/node/here:${process.execPath.replace(/\/node$/, "")}\n`);
});

test("runtime tools, sessions, the workspace and secret keys reach the run", async () => {
  const command = 'pwd; echo $SOURCE; env | grep RUNTIME_TOOLS | sort | cut -d= -f2 | xargs; cat "$PAPERCLIP_CONTEXT_FILE"';
  const runtimeTools = { tools: ["a", "b"], rest: { connectionRequest: "rq", connectionsSearch: "se" }, expiresAt: "ex", guidance: "gu", mcpEndpoint: "mc", bearerToken: "made-up-bearer" };
  const context = { paperclipWorkspace: { cwd: "/usr" }, paperclipSecrets: { manifest: [{ envKey: "SOURCE" }] }, paperclipManagedMcp: { token: "made-up-mcp" } };
  const r = await run({ command, shell: true, env: { SOURCE: "made-up-value" } }, { runtimeTools, context, runtime: { sessionParams: { n: 1 } } });
  const [cwd, source, tools, file] = r.stdout.split("\n");
  deepEqual([cwd, source, tools.split(" ").sort().join(" "), JSON.parse(file).session], ["/usr", "***", "*** a,b ex gu mc rq se", { n: 1 }]);
  doesNotMatch(JSON.stringify(r), /made-up/);
});

test("nothing that would wedge Paperclip gets through", async () => {
  const stdin = 'a\0b\n{"summary":"\\u0000\\ud800","exitCode":0.5,"usage":{"inputTokens":3e9},"sessionParams":{"\\u0000":"\\udc00"}}';
  const r = await run({ command: "cat", stdin, env: { ODD: "\ud800" } });
  deepEqual([r.exitCode, r.summary, r.usage, r.sessionParams], [0, "\ufffd\ufffd", undefined, { "\ufffd": "\ufffd" }]);
  ok(r.stdout.startsWith("a\ufffdb") && r.resultJson.stdout.startsWith("a\ufffdb") && r.meta.env.ODD.isWellFormed());
  match(r.stderr, /warning: Dropped usage/);
  ok(Buffer.byteLength((await run("head -c 99999 /dev/zero")).summary) <= 16384);
});

test("only a command that never started gets the bootstrap marker", async () => {
  const marker = { kind: "bootstrap", providerWorkStarted: false };
  deepEqual((await run({ command: "no-such-tool" })).executionRecovery, marker);
  equal((await run("no-such-tool")).executionRecovery, undefined);
  for (const remote of [{ executionTarget: { kind: "remote" } }, { executionTransport: { remoteExecution: {} } }, { context: { paperclipEnvironment: { driver: "ssh" } } }]) {
    const r = await run("echo ran", remote);
    deepEqual([r.stdout, r.executionRecovery, /remote/.test(r.errorMessage)], ["", marker, true]);
    equal((await adapter.testEnvironment({ config: { command: "true" }, ...remote })).status, "fail");
  }
  match((await run("true", { context: { thread: "x".repeat(33 << 20) } })).errorMessage, /32 MiB/);
});

test("a cancel is acknowledged, before the start too", async () => {
  const abort = new AbortController();
  const r = await run({ command: "trap 'echo bye; exit' TERM; echo up; while :; do sleep 0.05; done", shell: true }, { signal: abort.signal, onLog: () => abort.abort() });
  deepEqual([r.errorCode, r.stdout, r.resultJson.executionCancellation.state], ["cancelled", "up\nbye\n", "acknowledged"]);
  const early = await run("echo ran", { signal: abort.signal });
  deepEqual([early.errorCode, early.stdout, early.resultJson.executionCancellation.state], ["cancelled", "", "acknowledged"]);
});

test("progress is live", async () => {
  const seen = [];
  const resume = `${packageDir}/../progressed`;
  const command = `for i in 1 2 3; do echo "Table $i" >> "$PAPERCLIP_PROGRESS_FILE"; until [ -e ${resume}$i ]; do sleep 0.05; done; done`;
  const onRuntimeProgress = async ({ message }) => fs.writeFileSync(resume + seen.push(message), "");
  equal((await run(command, { onRuntimeProgress })).exitCode, 0);
  deepEqual(seen, ["Table 1", "Table 2", "Table 3"]);
});

test("no size of a task's text fails a run", async () => {
  const text = "é".repeat(9 << 20);
  const context = { paperclipIssue: { title: "Load", description: text }, paperclipTaskMarkdown: text, paperclipWake: { issue: { description: text } } };
  const r = await run('head -n 1 "$PAPERCLIP_TASK_FILE"', { context });
  deepEqual([r.exitCode, r.stdout, /too large/.test(r.stderr)], [0, "# Load\n", true]);
});

test("inheritEnv covers what Paperclip copies into env, and not the agent's own", async (t) => {
  const copied = { GH_TOKEN: "a", PAPERCLIP_GIT_TOKEN: "b", SSH_AUTH_SOCK: "c", GITHUB_TOKEN: "d" };
  Object.assign(process.env, copied);
  t.after(() => Object.keys(copied).forEach((name) => delete process.env[name]));
  const config = { command: "echo $GH_TOKEN $PAPERCLIP_GIT_TOKEN $SSH_AUTH_SOCK $GITHUB_TOKEN $GIT_SSH", shell: true, env: { ...copied, GIT_SSH: "e" } };
  for (const [inheritEnv, want] of [[true, "a b c d e\n"], [false, "d e\n"], [["SSH_*"], "c d e\n"]]) {
    equal((await run({ ...config, inheritEnv }, { agent: { adapterConfig: { env: { GITHUB_TOKEN: "d" } } } })).stdout, want);
  }
});

test("a stuck log stalls no other run, and loses nothing", async () => {
  let other;
  const r = await run("yes €€€ | head -n 500000", { onLog: () => (other ??= run("head -c 5000000 /dev/zero")) });
  ok(r.stdout === "€€€\n".repeat(500000));
  equal((await other).stdout.length, 5000000);
});

test("a callback that fails does not fail the run", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const r = await run("seq 300000", { onLog: () => Promise.reject(new Error("disk full")), onMeta: () => assert.fail("no") });
  deepEqual([r.exitCode, warn.mock.callCount()], [0, 1]);
});

test("the run after the death of any helper works", async (t) => {
  t.mock.method(console, "warn", () => {});
  for (const depth of [0, 1, 2]) {
    const r = await run(DAEMON, { onLog: (pids) => process.kill(chainOf(pidsIn(pids)[0])[depth], "SIGKILL") });
    deepEqual([r.errorCode, r.executionRecovery, r.resultJson.stdout], ["plugin_lost", undefined, r.stdout]);
    await untilGone(pidsIn(r.stdout));
    equal((await run("echo again")).stdout, "again\n");
  }
});

test("a run that is sent while the child drains goes to a new child", async () => {
  const fifo = `${packageDir}/../drained`;
  execFileSync("mkfifo", [fifo]);
  let late;
  const config = { command: `trap 'echo draining; cat ${fifo}; exit' TERM; echo $$; while :; do sleep 0.05; done`, shell: true, graceSec: 999 };
  const r = await run(config, {
    async onLog(chunk) {
      if (/^\d/.test(chunk)) process.kill(chainOf(Number(chunk)).at(-1), "SIGTERM");
      if (!chunk.includes("draining")) return;
      late = await run("echo late");
      await fs.promises.writeFile(fifo, "");
    },
  });
  deepEqual([r.errorMessage, late.stdout], ["Cancelled: adapter-host was told to stop.", "late\n"]);
});

test("a reload lets runs finish, and leaves no child", async () => {
  const old = adapter;
  let helpers;
  const fifo = `${packageDir}/resume`;
  execFileSync("mkfifo", [fifo]);
  const r = await run(`echo $$; cat ${fifo}`, {
    async onLog(pid) {
      helpers = chainOf(Number(pid));
      adapter = await load();
      await fs.promises.writeFile(fifo, "");
    },
  });
  equal(r.exitCode, 0);
  await untilGone(helpers);
  const late = await run("echo $PPID", { using: old });
  await untilGone([Number(late.stdout)]);
});

test("Node exits when it is idle, and takes its runs along when it is killed", async () => {
  const script = (command) => `const { createServerAdapter } = await import("${packageDir}/index.mjs");
    await createServerAdapter().execute({ config: { command: "${command}", shell: true }, onLog: (_, text) => console.log(text) });`;
  const node = (command) => [process.execPath, ["--input-type=module", "-e", script(command)]];
  await untilGone(pidsIn(execFileSync(...node("echo $PPID"), { encoding: "utf8" })));

  const server = spawn(...node(DAEMON));
  const pids = pidsIn(String(await once(server.stdout, "data")));
  pids.push(...chainOf(pids[0], server.pid));
  server.kill("SIGKILL");
  await untilGone(pids);
});

test("a package without its binaries fails clearly", async () => {
  const broken = resolve(packageDir, "../broken");
  fs.cpSync(packageDir, broken, { recursive: true, filter: (path) => !/bin$|resume$/.test(path) });
  const using = await load(broken);
  const r = await run("true", { using });
  deepEqual([r.errorCode, r.executionRecovery.kind], ["spawn_failed", "bootstrap"]);
  match((await using.testEnvironment({ config: {} })).checks[0].message, /programs are missing/);
  adapter = await load();
});

test("the schema and doc come from the plugin", async () => {
  match(adapter.agentConfigurationDoc, /`idleTimeoutSec`/);
  const keys = (await adapter.getConfigSchema()).fields.filter(({ meta }) => !meta?.visibleWhen).map(({ key }) => key);
  ok(["sandbox", "runOn", "safeToRepeat", "attachments"].every((key) => keys.includes(key)));
  deepEqual(keys.filter((key) => /command|args/i.test(key)), ["commandLine"]);
  const report = await adapter.testEnvironment({ config: { command: "true" } });
  deepEqual([report.adapterType, report.status, Date.parse(report.testedAt) > 0], ["process", "pass", true]);
});

test("a command does not start if its task cannot be read", async (t) => {
  const requests = [];
  const api = http.createServer(({ method, url, headers }, response) => {
    requests.push([method, url, headers.authorization, headers["x-paperclip-run-id"]]);
    response.writeHead(403).end('{"error":"not yours"}');
  });
  await once(api.listen(0, "127.0.0.1"), "listening");
  process.env.PAPERCLIP_API_URL = `http://127.0.0.1:${api.address().port}`;
  t.after(() => delete process.env.PAPERCLIP_API_URL && api.close());
  const r = await run({ command: "echo", args: "ran" }, { context: { issueId: "a/../b" } });
  deepEqual([...new Set(requests.map(String))], ["GET,/api/issues/a%2F..%2Fb/activity,Bearer made-up-run-token,run-1"]);
  deepEqual([r.errorCode, r.stdout, r.executionRecovery.kind], ["spawn_failed", "", "bootstrap"]);
  match(r.errorMessage, /its task could not be read.*403: not yours/);
});

test("a package with a broken manifest loads, and refuses runs", async (t) => {
  const dir = fs.mkdtempSync(resolve(tmpdir(), "broken-"));
  t.after(() => fs.rmSync(dir, { recursive: true }));
  fs.copyFileSync(resolve(packageDir, "index.mjs"), resolve(dir, "index.mjs"));
  const broken = await load(dir);
  const r = await broken.execute({ runId: "run-1", agent: {}, runtime: {}, config: { command: "true" }, context: {}, onLog: async () => {} });
  deepEqual([broken.type, r.errorCode], ["process", "spawn_failed"]);
  match(r.errorMessage, /package.json cannot be used/);
});
