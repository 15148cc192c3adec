// Paperclip's context, as the payload of a frame.
import { dirname } from "node:path";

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
 */

// These leave room for the config and the parameters within a request's 32 MiB.
const MAX_CONTEXT_BYTES = 20 << 20;
const MAX_TASK_TEXT_CHARS = 1 << 20;

/**
 * @param {string} adapterType
 * @param {Context} ctx
 */
export function encode(adapterType, { runId, agent, runtime, config, context, runtimeTools, runtimeMcp, authToken, executionTarget, executionTransport, signal }) {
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
    ownConfig: agent?.adapterConfig && { ...agent.adapterConfig, env: undefined },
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
