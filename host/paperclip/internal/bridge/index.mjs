// The Paperclip side of an adapter plugin. It relays Paperclip's calls to one `adapter-host serve` child.
//
// A package has the modules of this folder joined into one file, because Paperclip's reload imports only the entry
// again. So no two may declare or import the same name, and each import of a neighbour must stand on one line.
import { readFileSync } from "node:fs";
import { Child } from "./child.mjs";
import { failure, messageOf, StartError } from "./failure.mjs";
import { listInPaperclipsFolder } from "./listing.mjs";
import { encode } from "./request.mjs";
import { skillsOf } from "./skills.mjs";

/** @import { Settings } from "./child.mjs" */
/** @import { Context } from "./request.mjs" */

const PACKED_TYPE = "process";
// A child that dies before its first run would do so again at once.
const RESTART_MS = 10_000;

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
      if (!this.#child?.usable) this.#child = this.#startChild();
    } catch (error) {
      throw new StartError(messageOf(error));
    }
    const answer = this.#child.call(kind, payload, ctx);
    // Paperclip may still hold an older module for a run that it had begun to prepare.
    if (this.#superseded) this.#child.retire();
    return answer;
  }

  #startChild() {
    return new Child(this.settings, (hasRun) => {
      const resume = () => newest[NEWEST]?.get(this.settings.type)?.resume?.();
      if (hasRun) resume();
      else setTimeout(resume, RESTART_MS).unref();
    });
  }

  /** Starts a child for the deliveries and the waiting tasks that others have left. It stays only if there are any. */
  resume() {
    try {
      if (this.#child?.usable) return;
      this.#child = this.#startChild();
      void this.#child.retireIfUnneeded();
    } catch {
      // The next call starts a child that does the same, or says what is wrong.
    }
  }

  supersede() {
    this.#superseded = true;
    this.#child?.retire();
  }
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
  listInPaperclipsFolder();
  const settings = readSettings();
  const bridge = new Bridge(settings);
  const bridges = (newest[NEWEST] ??= new Map());
  bridges.get(settings.type)?.supersede();
  bridges.set(settings.type, bridge);
  bridge.resume();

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
