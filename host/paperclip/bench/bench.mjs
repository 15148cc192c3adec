// Measures the adapter package against Paperclip's built-in process adapter, in turns, in one Node host. Linux only.
// usage: node bench.mjs PACKAGE_DIR PAPERCLIP_PREFIX [MEASURE ...]
// With AGAINST=PACKAGE_DIR, another build of the package, packed under another type, takes the built-in's place.
import { randomBytes, randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

/** @typedef {{ execute(ctx: object): Promise<{ exitCode: number | null, errorMessage?: string }> }} Adapter */

const [packageDir = "", prefix = "", ...wanted] = process.argv.slice(2);
/** @param {string[]} parts */
const load = (...parts) => import(pathToFileURL(resolve(...parts)).href);
/** @type {Adapter} */
const ours = (await load(packageDir, "index.mjs")).createServerAdapter();
/** @type {Adapter} */
const builtIn = process.env.AGAINST
  ? (await load(process.env.AGAINST, "index.mjs")).createServerAdapter()
  : (await load(prefix, "node_modules/@paperclipai/server/dist/adapters/process/index.js")).processAdapter;

const MIB = 1 << 20;
// A Paperclip server that has just started is larger than this.
const SERVER_MIB = 400;
const comments = Array.from({ length: 40 }, (_, i) => ({ id: randomUUID(), author: "agent", body: `Comment ${i}. ${"Please load the orders. ".repeat(14)}` }));
// It names no task, which would take a server. e2e/bench_test.go measures those.
const context = { wakeReason: "issue_assigned", paperclipWake: { comments: comments.slice(0, 10) }, history: comments.slice(10) };
const TRUE = { command: "/bin/true" };
/** @param {number} bytes */
const logLines = (bytes) => ({ command: "sh", args: ["-c", `yes '2030-01-31T09:00:00Z INFO loaded batch 4711 into warehouse.orders in 12 ms' | head -c ${bytes}`] });
const nothing = async () => {};

/**
 * @param {Adapter} adapter
 * @param {object} config
 * @param {object} [more]
 */
async function run(adapter, config, more) {
  const result = await adapter.execute({
    runId: randomUUID(),
    agent: { id: "agent-1", companyId: "company-1", name: "bench" },
    runtime: {},
    config: { cwd: tmpdir(), ...config },
    context,
    authToken: `eyJhbGciOiJIUzI1NiJ9.${randomBytes(180).toString("base64url")}.${randomBytes(32).toString("base64url")}`,
    onLog: nothing,
    onMeta: nothing,
    onSpawn: nothing,
    ...more,
  });
  if (result.exitCode !== 0) throw new Error(result.errorMessage);
}

/** @param {() => Promise<unknown>} work */
async function time(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** @param {Adapter} adapter */
async function timeRuns(adapter) {
  const times = [];
  for (let i = 0; i < 50; i++) times.push(await time(() => run(adapter, TRUE)));
  return times;
}

/** @param {number[]} values */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;

/**
 * @param {number} count
 * @param {() => Promise<unknown>} work
 */
const atOnce = (count, work) => Promise.all(Array.from({ length: count }, work));

/**
 * Prints the median of each adapter's samples.
 * @param {string} name
 * @param {number} turns
 * @param {(adapter: Adapter) => Promise<number[]>} sample
 */
async function compare(name, turns, sample) {
  /** @type {[number[], number[]]} */
  const samples = [[], []];
  // Two builds differ by little, so telling them apart takes more samples.
  for (let turn = 0; turn < (process.env.AGAINST ? Math.max(turns, 30) : turns); turn++) {
    samples[0].push(...(await sample(builtIn)));
    samples[1].push(...(await sample(ours)));
  }
  const [theirs, own] = [median(samples[0]), median(samples[1])];
  const factor = name.includes("a second") ? own / theirs : theirs / own;
  console.log(`${name}: built-in ${theirs.toFixed(2)}, ours ${own.toFixed(2)}, ${factor.toFixed(2)}x better`);
}

/**
 * The adapter's own processes beneath pid, with a field of /proc/PID/status in MiB.
 * @param {string} field
 * @returns {{ role: string, mib: number }[]}
 */
function helpers(field, pid = process.pid) {
  try {
    const children = readdirSync(`/proc/${pid}/task`).flatMap((task) => readFileSync(`/proc/${pid}/task/${task}/children`, "utf8").split(" "));
    const role = /serve|supervisor|paperclip-adapter-process\0$/.exec(readFileSync(`/proc/${pid}/cmdline`, "utf8"))?.[0].replace("\0", "");
    const mib = Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
    const own = role && pid !== process.pid ? [{ role, mib }] : [];
    return [...own, ...children.filter(Boolean).flatMap((child) => helpers(field, Number(child)))];
  } catch {
    return []; // It ended meanwhile.
  }
}

/**
 * Returns by how many MiB Node grew at most during the work.
 * @param {() => Promise<unknown>} work
 */
async function nodeGrowth(work) {
  const before = process.memoryUsage.rss();
  let peak = before;
  const timer = setInterval(() => (peak = Math.max(peak, process.memoryUsage.rss())), 10);
  await work();
  clearInterval(timer);
  return (peak - before) / MIB;
}

/** @type {Record<string, () => Promise<void>>} */
const measures = {
  latency: () => compare("Median run of /bin/true, ms", 20, timeRuns),

  // The built-in forks Node, which takes longer the larger Node is.
  async "latency-in-large-host"() {
    const held = Buffer.alloc(SERVER_MIB * MIB - process.memoryUsage.rss(), 1);
    await compare(`The same in a Node of ${SERVER_MIB} MiB, ms`, 10, timeRuns);
    held.fill(0);
  },

  throughput: () =>
    compare("Runs a second, 16 at once", 15, async (adapter) => {
      const each = 40;
      const elapsed = await time(() =>
        atOnce(16, async () => {
          for (let i = 0; i < each; i++) await run(adapter, TRUE);
        }),
      );
      return [(16 * each * 1000) / elapsed];
    }),

  stall: () =>
    compare("Longest event-loop stall with 300 runs started at once, ms", 5, async (adapter) => {
      let [last, longest] = [performance.now(), 0];
      const tick = () => ([last, longest] = [performance.now(), Math.max(longest, performance.now() - last)]);
      const timer = setInterval(tick, 1);
      await atOnce(300, () => run(adapter, TRUE));
      tick();
      clearInterval(timer);
      return [longest];
    }),

  logs: () => compare("64 MiB of log lines, ms", 3, async (adapter) => [await time(() => run(adapter, logLines(64 * MIB)))]),

  // The memory measures each need a fresh Node, whose heap has not grown yet.
  async flood() {
    for (const gib of [1, 10]) {
      const growth = await nodeGrowth(() => run(ours, logLines(gib * 1024 * MIB)));
      const peaks = helpers("VmHWM").map(({ role, mib }) => `${role} ${mib.toFixed(0)}`);
      console.log(`Peak resident MiB after ${gib} GiB of output: ${peaks.join(", ")}; Node +${growth.toFixed(0)}`);
    }
  },

  async "flood-built-in"() {
    console.log(`The built-in with 1 GiB of output: Node +${(await nodeGrowth(() => run(builtIn, logLines(1024 * MIB)))).toFixed(0)} MiB`);
  },

  async concurrent() {
    const count = 200;
    const total = () => helpers("RssAnon").reduce((sum, { mib }) => sum + mib, 0);
    const before = total();
    const abort = new AbortController();
    const all = Promise.withResolvers();
    let started = 0;
    const onSpawn = async () => ++started === count && all.resolve(undefined);
    const ended = atOnce(count, () => run(ours, { command: "sleep", args: ["600"] }, { signal: AbortSignal.any([abort.signal]), onSpawn }).catch(nothing));
    await all.promise;
    await sleep(3000);
    const busy = total();
    abort.abort();
    await ended;
    await sleep(6000);
    console.log(`Private MiB for each of ${count} concurrent runs: ${((busy - before) / count).toFixed(2)}; in all ${before.toFixed(0)} before, ${total().toFixed(0)} six seconds after`);
  },
};

console.log(`Node ${process.version}, a context of ${JSON.stringify(context).length} bytes, ${Object.keys(process.env).length} variables`);
for (const adapter of [builtIn, ours]) for (let i = 0; i < 50; i++) await run(adapter, TRUE);
for (const name of wanted) await measures[name]?.();
