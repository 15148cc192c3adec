// The life of the process that holds all the logic.
import { spawn } from "node:child_process";
import { findHost } from "./binaries.mjs";
import { Call } from "./call.mjs";
import { LostError, messageOf, PreparingError, StartError } from "./failure.mjs";
import { frameReader, isLast } from "./frames.mjs";

/** @import { Message } from "./frames.mjs" */
/** @import { Context } from "./request.mjs" */

/** @typedef {{ type: string, plugin?: string, adaptersDir?: string, configDoc: string, broken?: string }} Settings */

// Paperclip never tells a removed module so, and a child that has nothing to watch must not stay for ever.
const IDLE_MS = 30 * 60_000;

/** One `adapter-host serve` process. It keeps Node alive only while a call is in flight. */
export class Child {
  /** @type {Map<number, Call>} */
  #calls = new Map();
  #nextId = 1;
  #retired = false;
  #hasRun = false;
  #isUnneeded = false;
  #process;
  #idle;
  /** Whether it takes new calls. */
  usable = true;

  /**
   * @param {Settings} settings
   * @param {(hasRun: boolean) => void} onLeftWork Called when it has ended, and may have left a task or a delivery.
   */
  constructor(settings, onLeftWork) {
    const { adaptersDir, plugin, broken } = settings;
    if (broken) throw new Error(broken);
    const host = findHost();
    const args = ["serve", ...(adaptersDir ? ["--dir", adaptersDir] : []), ...(plugin ? ["--type", plugin] : [])];
    // In its own session it outlives a signal to Paperclip's group, and cleans up when its input ends.
    const child = spawn(host, args, { detached: true, windowsHide: true });
    this.#process = child;
    this.#idle = setTimeout(() => this.retireIfUnneeded(), IDLE_MS).unref();
    child.on("error", (error) => this.#end(child.pid ? "error" : "unstarted", `${host} could not be started: ${error.message}`));
    child.on("exit", () => (this.usable = false));
    child.on("close", (code, signal) => {
      if (child.pid && !this.#isUnneeded) onLeftWork(this.#hasRun);
      // Before a clean exit it answers every call that it began.
      this.#end(code === 0 ? "unstarted" : "error", `adapter-host ended (${signal ?? `exit status ${code}`}). The server's log has what it printed.`);
    });
    // The pipes are missing when the system is out of descriptors. Their errors all lead to "close".
    for (const pipe of child.stdio ?? []) pipe?.on("error", () => {});
    child.stdout?.on("data", frameReader((id, message) => this.#route(id, message), () => child.kill("SIGKILL")));
    // Its log is about the runs of every company, so no run's message quotes it.
    child.stderr?.setEncoding("utf8").on("data", (text) => console.warn(text.trimEnd()));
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
    this.#hasRun ||= kind === "execute";
    const cancel = () => this.#send("cancel", id, messageOf(ctx.signal?.reason));
    ctx.signal?.addEventListener("abort", cancel);
    const call = new Call(ctx, (bytes) => this.#send("ack", id, String(bytes)));
    this.#calls.set(id, call);
    this.#send(kind, id, payload);
    if (this.#calls.size === 1) this.#holdNode("ref");
    const last = await call.finished;
    ctx.signal?.removeEventListener("abort", cancel);
    if (last.kind === "result") return JSON.parse(last.text);
    if (last.kind === "unstarted") throw new StartError(last.text);
    if (call.isPreparing) throw new PreparingError(last.text);
    throw Object.assign(new LostError(last.text), { output: call.recentOutput() });
  }

  /** Lets the child end, unless it has a call, a waiting task to watch or a run to deliver. */
  async retireIfUnneeded() {
    if (this.#calls.size > 0) return;
    const nextId = this.#nextId + 1;
    const hasWork = await this.call("pending", "", {}).catch(() => true);
    if (hasWork || this.#nextId !== nextId) return;
    this.#isUnneeded = true;
    this.retire();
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
