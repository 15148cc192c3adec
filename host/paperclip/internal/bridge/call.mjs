// A run's events, on their way to Paperclip's callbacks.
import { isLast, isOutput } from "./frames.mjs";

/** @import { Message } from "./frames.mjs" */
/** @import { Context } from "./request.mjs" */

const MAX_CHUNK_CHARS = 65_536;
const ACK_BYTES = 131_072;
const KEPT_OUTPUT_CHARS = 24_576;
// Paperclip forgets a status that is not repeated.
const PROGRESS_REPEAT_MS = 60_000;

/** One call in flight. It gives Paperclip the call's messages in order, each when Paperclip has taken the one before. */
export class Call {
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
  /** True while the command is certain not to have started. */
  isPreparing = false;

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
    if (kind === "preparing") return void (this.isPreparing = text === "true");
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
