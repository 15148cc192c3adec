// The Paperclip side of an adapter plugin. It relays Paperclip's calls to one `adapter-host serve` child, which holds
// all the logic. It is a single file because Paperclip's reload imports only the entry file again.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { StringDecoder } from "node:string_decoder";
import { fileURLToPath } from "node:url";

/**
 * @typedef {object} Context The part of Paperclip's AdapterExecutionContext that is used.
 * @property {string} [runId]
 * @property {{ id?: string, companyId?: string, name?: string, adapterConfig?: { env?: object } }} [agent]
 * @property {{ sessionParams?: unknown, sessionId?: unknown }} [runtime]
 * @property {{ getServers(): unknown[] }} [runtimeMcp]
 * @property {unknown} [config]
 * @property {unknown} [context]
 * @property {unknown} [runtimeTools]
 * @property {string} [authToken]
 * @property {{ kind?: string } | null} [executionTarget]
 * @property {{ remoteExecution?: unknown }} [executionTransport]
 * @property {AbortSignal} [signal]
 * @property {() => Promise<void>} [onCancellationReady]
 * @property {(stream: string, chunk: string) => Promise<void>} [onLog]
 * @property {(meta: unknown) => Promise<void>} [onMeta]
 * @property {(progress: { phase: string, message: string }) => Promise<void>} [onRuntimeProgress]
 * @property {(spawned: unknown) => Promise<void>} [onSpawn]
 *
 * @typedef {{ type: string, plugin?: string, adaptersDir?: string, configDoc: string, broken?: string }} Settings
 * @typedef {{ kind: string, text: string, bytes: number }} Message
 */

const HOST = fileURLToPath(new URL(`bin/adapter-host${process.platform === "win32" ? ".exe" : ""}`, import.meta.url));
const PACKED_TYPE = "process";
const MAX_CHUNK_CHARS = 65_536;
const ACK_BYTES = 131_072;
const KEPT_OUTPUT_CHARS = 24_576;
const KEPT_STDERR_CHARS = 1000;
// Paperclip never tells a removed module so, and its child must not stay for ever.
const IDLE_MS = 30 * 60_000;
const NEWLINE = 10;
// Paperclip forgets a status that is not repeated.
const PROGRESS_REPEAT_MS = 60_000;
// These leave room for the config and the parameters within a request's 32 MiB.
const MAX_CONTEXT_BYTES = 20 << 20;
const MAX_TASK_TEXT_CHARS = 1 << 20;

/** The call never began, so neither did any command. */
class StartError extends Error {}

/** The child gave no answer to a call that it may have begun. */
class LostError extends Error {
  output = { stdout: "", stderr: "" };
}

/** One call in flight. It gives Paperclip the call's messages in order, each when Paperclip has taken the one before. */
class Call {
  /** @type {Message[]} */
  #queue = [];
  #delivering = false;
  #unacknowledged = 0;
  #complained = false;
  /** @type {NodeJS.Timeout | undefined} */
  #progressRepeat;
  /** @type {((last: Message) => void) | undefined} */
  #finish;
  /** The end of each stream, for the result of a run whose child dies. */
  #recent = { stdout: ["", ""], stderr: ["", ""] };

  /**
   * @param {Context} ctx
   * @param {(bytes: number) => void} acknowledge
   */
  constructor(ctx, acknowledge) {
    this.ctx = ctx;
    this.acknowledge = acknowledge;
    /** @type {Promise<Message>} */
    this.finished = new Promise((resolve) => (this.#finish = resolve));
  }

  /** @param {Message} message */
  push(message) {
    const { kind, text } = message;
    if (kind === "stdout" || kind === "stderr") {
      // Two halves, so that nothing is copied until it is needed.
      const [older = "", newer = ""] = this.#recent[kind];
      this.#recent[kind] = newer.length < KEPT_OUTPUT_CHARS ? [older, newer + text] : [newer, text];
    }
    if (kind === "progress" || isLast(message)) clearInterval(this.#progressRepeat);
    if (kind === "progress") return this.#showProgress(JSON.parse(text));
    const last = this.#queue.at(-1);
    // Joining what is waiting anyway spares a slow log many small writes.
    if (last?.kind === message.kind && isOutput(last) && last.text.length + message.text.length <= MAX_CHUNK_CHARS) {
      last.text += message.text;
      last.bytes += message.bytes;
    } else {
      this.#queue.push(message);
    }
    if (!this.#delivering) void this.#deliverAll();
  }

  /**
   * Progress does not queue behind a slow log, and is not worth a complaint.
   * @param {string} message
   */
  #showProgress(message) {
    const show = async () => this.ctx.onRuntimeProgress?.({ phase: "adapter_startup", message });
    const quietly = () => void show().catch(() => {});
    quietly();
    this.#progressRepeat = setInterval(quietly, PROGRESS_REPEAT_MS).unref();
  }

  recentOutput() {
    const { stdout, stderr } = this.#recent;
    return { stdout: stdout.join("").slice(-KEPT_OUTPUT_CHARS), stderr: stderr.join("").slice(-KEPT_OUTPUT_CHARS) };
  }

  async #deliverAll() {
    this.#delivering = true;
    for (let message; (message = this.#queue.shift()); ) {
      try {
        if (isOutput(message)) await this.ctx.onLog?.(message.kind, message.text);
        else if (message.kind === "meta") await this.ctx.onMeta?.(JSON.parse(message.text));
        else if (message.kind === "spawn") await this.ctx.onSpawn?.(JSON.parse(message.text));
        else if (isLast(message)) this.#finish?.(message);
      } catch (error) {
        if (!this.#complained) console.warn(`process adapter: Paperclip could not record ${message.kind} of run ${this.ctx.runId}:`, error);
        this.#complained = true;
      }
      if (isOutput(message) && (this.#unacknowledged += message.bytes) >= ACK_BYTES) {
        this.acknowledge(this.#unacknowledged);
        this.#unacknowledged = 0;
      }
    }
    this.#delivering = false;
  }
}

/** @param {Message} message */
const isOutput = ({ kind }) => kind === "stdout" || kind === "stderr";

/** @param {Message} message */
const isLast = ({ kind }) => kind === "result" || kind === "error" || kind === "unstarted";

/**
 * Returns a function that takes the child's output in pieces of any size.
 * @param {(id: number, message: Message) => void} onFrame
 * @param {() => void} onGarbage
 * @returns {(data: Buffer) => void}
 */
function frameReader(onFrame, onGarbage) {
  const decoder = new StringDecoder("utf8");
  let [header, id, missing] = ["", 0, 0];
  /** @type {Message | undefined} */
  let message;
  return (data) => {
    for (let at = 0; at < data.length; ) {
      if (!message) {
        const newline = data.indexOf(NEWLINE, at);
        header += data.toString("latin1", at, newline < 0 ? data.length : newline);
        if (newline < 0) return;
        const [kind = "", number, length] = header.split(" ");
        [header, id, missing, at] = ["", Number(number), Number(length), newline + 1];
        if (!(missing >= 0)) return onGarbage();
        message = { kind, text: "", bytes: missing };
      }
      const piece = data.subarray(at, at + missing);
      message.text += decoder.write(piece);
      at += piece.length;
      if ((missing -= piece.length) === 0) {
        onFrame(id, message);
        message = undefined;
      }
    }
  };
}

/** One `adapter-host serve` process. It keeps Node alive only while a call is in flight. */
class Child {
  /** @type {Map<number, Call>} */
  #calls = new Map();
  #nextId = 1;
  #stderr = "";
  #retired = false;
  #process;
  #idle;
  /** Whether it takes new calls. */
  usable = true;

  /** @param {Settings} settings */
  constructor(settings) {
    const { adaptersDir, plugin, broken } = settings;
    if (broken) throw new Error(broken);
    const args = ["serve", ...(adaptersDir ? ["--dir", adaptersDir] : []), ...(plugin ? ["--type", plugin] : [])];
    // In its own session it outlives a signal to Paperclip's group, and cleans up when its input ends.
    const child = spawn(HOST, args, { detached: true, windowsHide: true });
    this.#process = child;
    this.#idle = setTimeout(() => this.#calls.size || this.retire(), IDLE_MS).unref();
    child.on("error", (error) => this.#end(child.pid ? "error" : "unstarted", `${HOST} could not be started: ${error.message}`));
    child.on("exit", () => (this.usable = false));
    child.on("close", (code, signal) => {
      if (child.pid && (this.#calls.size > 0 || !this.#retired)) finishDeliveries(settings);
      // Before a clean exit it answers every call that it began.
      this.#end(code === 0 ? "unstarted" : "error", `adapter-host ended (${signal ?? `exit status ${code}`}). ${this.#stderr}`.trim());
    });
    // The pipes are missing when the system is out of descriptors. Their errors all lead to "close".
    for (const pipe of child.stdio ?? []) pipe?.on("error", () => {});
    child.stdout?.on("data", frameReader((id, message) => this.#route(id, message), () => child.kill("SIGKILL")));
    child.stderr?.setEncoding("utf8").on("data", (text) => {
      this.#stderr = (this.#stderr + text).slice(-KEPT_STDERR_CHARS);
      console.warn(text.trimEnd());
    });
    this.#holdNode("unref");
  }

  /**
   * @param {string} kind
   * @param {string} payload
   * @param {Context} ctx
   * @returns {Promise<any>}
   */
  async call(kind, payload, ctx) {
    const id = this.#nextId++;
    const cancel = () => this.#send("cancel", id, messageOf(ctx.signal?.reason));
    ctx.signal?.addEventListener("abort", cancel);
    const call = new Call(ctx, (bytes) => this.#send("ack", id, String(bytes)));
    this.#calls.set(id, call);
    this.#send(kind, id, payload);
    if (this.#calls.size === 1) this.#holdNode("ref");
    const last = await call.finished;
    ctx.signal?.removeEventListener("abort", cancel);
    if (last.kind === "result") return JSON.parse(last.text);
    throw last.kind === "unstarted" ? new StartError(last.text) : Object.assign(new LostError(last.text), { output: call.recentOutput() });
  }

  /** Lets the child end once its calls have. */
  retire() {
    this.usable = false;
    this.#retired = true;
    clearTimeout(this.#idle);
    if (this.#calls.size === 0) this.#process.stdin?.end();
  }

  /**
   * @param {string} kind
   * @param {number} id
   * @param {string} payload
   */
  #send(kind, id, payload) {
    if (this.#process.stdin?.writable) this.#process.stdin.write(`${kind} ${id} ${Buffer.byteLength(payload)}\n${payload}`);
  }

  /**
   * @param {number} id
   * @param {Message} message
   */
  #route(id, message) {
    const call = this.#calls.get(id);
    if (message.kind === "unstarted") this.usable = false;
    if (isLast(message) && this.#calls.delete(id) && this.#calls.size === 0) {
      this.#holdNode("unref");
      if (this.#retired) this.retire();
      else this.#idle.refresh();
    }
    call?.push(message);
  }

  /**
   * @param {string} kind
   * @param {string} text
   */
  #end(kind, text) {
    this.retire();
    for (const id of this.#calls.keys()) this.#route(id, { kind, text, bytes: 0 });
  }

  /** @param {"ref" | "unref"} how */
  #holdNode(how) {
    this.#process[how]();
    for (const pipe of this.#process.stdio ?? []) /** @type {import("node:net").Socket | null} */ (pipe)?.[how]();
  }
}

/**
 * Starts a child that finishes what a dead one left undelivered, and then exits.
 * @param {Settings} settings
 */
function finishDeliveries(settings) {
  try {
    new Child(settings).retire();
  } catch {
    // The next call starts a child that does the same, or says what is wrong.
  }
}

/** The calls of one loaded module. */
class Bridge {
  /** @type {Child | undefined} */
  #child;
  #superseded = false;

  /** @param {Settings} settings */
  constructor(settings) {
    this.settings = settings;
  }

  /**
   * @param {string} kind
   * @param {Context} ctx
   */
  call(kind, ctx) {
    // A child that is shutting down turns the call away, and a new one can take it.
    return this.#attempt(kind, ctx).catch((error) => (error instanceof StartError ? this.#attempt(kind, ctx) : Promise.reject(error)));
  }

  /**
   * @param {string} kind
   * @param {Context} ctx
   */
  async #attempt(kind, ctx) {
    let payload;
    try {
      payload = encode(this.settings.type, ctx);
      if (!this.#child?.usable) this.#child = new Child(this.settings);
    } catch (error) {
      throw new StartError(messageOf(error));
    }
    const answer = this.#child.call(kind, payload, ctx);
    // Paperclip may still hold an older module for a run that it had begun to prepare.
    if (this.#superseded) this.#child.retire();
    return answer;
  }

  supersede() {
    this.#superseded = true;
    this.#child?.retire();
  }
}

/**
 * @param {string} adapterType
 * @param {Context} ctx
 */
function encode(adapterType, { runId, agent, runtime, config, context, runtimeTools, runtimeMcp, authToken, executionTarget, executionTransport, signal }) {
  const whole = JSON.stringify(context ?? {});
  const isTooLarge = whole.length > MAX_CONTEXT_BYTES / 3 && Buffer.byteLength(whole) > MAX_CONTEXT_BYTES;
  const fitted = isTooLarge ? JSON.stringify(withShortTaskText(context)) : whole;
  const line = JSON.stringify({
    adapterType,
    runId,
    agent: { id: agent?.id, companyId: agent?.companyId, name: agent?.name },
    runtime: { sessionParams: runtime?.sessionParams, sessionId: runtime?.sessionId },
    mcpServers: runtimeMcp?.getServers(),
    config,
    runtimeTools,
    authToken,
    targetKind: executionTarget?.kind,
    remoteExecution: Boolean(executionTransport?.remoteExecution),
    aborted: signal?.aborted,
    contextCut: fitted.length < whole.length,
    ownEnvNames: Object.keys(agent?.adapterConfig?.env ?? {}),
    env: process.env,
    nodeDir: dirname(process.execPath),
  });
  return `${line}\n${fitted}`;
}

/**
 * Other people write a task's text, and Paperclip repeats it several times over. Its size must not fail the run.
 * @param {any} context
 */
function withShortTaskText(context) {
  /** @type {(key: string, value: unknown) => unknown} */
  const shorten = (_, value) => (typeof value === "string" ? value.slice(0, MAX_TASK_TEXT_CHARS) : value);
  const { paperclipIssue, paperclipWakeComment, executionContinuation: continuation } = context;
  const executionContinuation = continuation && { interactionOutcomes: continuation.interactionOutcomes };
  const kept = JSON.parse(JSON.stringify({ paperclipIssue, paperclipWakeComment, executionContinuation }, shorten));
  return { ...context, paperclipWake: undefined, paperclipTaskMarkdown: undefined, paperclipTaskMarkdownCompact: undefined, ...kept };
}

/** @param {string} text */
const storable = (text) => text.toWellFormed().replaceAll("\0", "\ufffd");

/** @param {unknown} error */
const messageOf = (error) => storable(error instanceof Error ? error.message : String(error));

/**
 * The result of a run that the child could not report on.
 * @param {unknown} error
 */
function failure(error) {
  const { stdout, stderr } = error instanceof LostError ? error.output : { stdout: "", stderr: "" };
  const result = { exitCode: null, signal: null, timedOut: false, resultJson: { stdout: storable(stdout), stderr: storable(stderr) } };
  if (error instanceof StartError) {
    const errorMessage = `The run could not start: ${messageOf(error)}`;
    return { ...result, errorCode: "spawn_failed", errorMessage, executionRecovery: { kind: "bootstrap", providerWorkStarted: false } };
  }
  const errorMessage = `The run's outcome is unknown, and its command may still be stopping. Check what it had done before you run it again: ${messageOf(error)}`;
  return { ...result, errorCode: "plugin_lost", errorMessage };
}

/**
 * Says which skills an agent has. Each run is given them anew, so there is nothing to install.
 * @param {{ adapterType: string, config: { paperclipRuntimeSkills?: any[], paperclipSkillSync?: { desiredSkills?: any[] } } }} ctx
 * @param {string[]} [chosen]
 */
async function skillsOf({ adapterType, config }, chosen) {
  const desiredSkills = chosen ?? (config.paperclipSkillSync?.desiredSkills ?? []).map((choice) => choice?.key ?? choice);
  const entries = (config.paperclipRuntimeSkills ?? []).map(({ key, runtimeName, source, sourceStatus }) => {
    const desired = desiredSkills.includes(key);
    const state = sourceStatus === "missing" ? "missing" : desired ? "configured" : "available";
    return { key, runtimeName, desired, state, managed: true, sourcePath: source };
  });
  const warnings = desiredSkills.filter((key) => !entries.some((entry) => entry.key === key)).map((key) => `The skill ${key} is not in the company's library.`);
  return { adapterType, supported: true, mode: "ephemeral", desiredSkills, entries, warnings };
}

/** The newest bridge of each type. It outlives this module, so that a reloaded one can find its predecessor. */
const newest = /** @type {Record<symbol, Map<string, Bridge>>} */ (/** @type {unknown} */ (globalThis));
const NEWEST = Symbol.for("paperclip-process-adapter.bridges");

/**
 * Never throws. Paperclip would run the agents of an adapter that fails to load on its built-in one, unconfined.
 * @returns {Settings}
 */
function readSettings() {
  try {
    const { processAdapter } = JSON.parse(readFileSync(new URL("package.json", import.meta.url), "utf8"));
    if (typeof processAdapter?.type !== "string") throw new Error("it has no processAdapter.type");
    return processAdapter;
  } catch (error) {
    return { type: PACKED_TYPE, configDoc: "", broken: `The adapter's package.json cannot be used (${messageOf(error)}). Run adapter-host paperclip install again.` };
  }
}

/** Paperclip's entry point. */
export function createServerAdapter() {
  const settings = readSettings();
  const bridge = new Bridge(settings);
  const bridges = (newest[NEWEST] ??= new Map());
  bridges.get(settings.type)?.supersede();
  bridges.set(settings.type, bridge);
  finishDeliveries(settings);

  const adapter = {
    type: settings.type,
    models: [],
    supportsLocalAgentJwt: true,
    runtimeToolDelivery: "environment",
    agentConfigurationDoc: settings.configDoc,
    // Only the process adapter is known to pass these on.
    ...((settings.plugin ?? PACKED_TYPE) === PACKED_TYPE && { supportsInstructionsBundle: true, listSkills: skillsOf, syncSkills: skillsOf }),

    /** @param {Context} ctx */
    async execute(ctx) {
      try {
        await ctx.onCancellationReady?.();
      } catch (error) {
        return failure(new StartError(messageOf(error)));
      }
      return bridge.call("execute", ctx).catch(failure);
    },

    /** @param {Context} ctx */
    testEnvironment: (ctx) =>
      bridge.call("test", ctx).catch((error) => ({
        adapterType: settings.type,
        status: "fail",
        checks: [{ code: "spawn_failed", level: "error", message: `The test could not be run: ${messageOf(error)}` }],
        testedAt: new Date().toISOString(),
      })),

    async getConfigSchema() {
      const { schema, doc } = await bridge.call("describe", {});
      adapter.agentConfigurationDoc = doc;
      return schema;
    },
  };
  return adapter;
}
