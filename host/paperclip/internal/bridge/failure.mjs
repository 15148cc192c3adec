// What Paperclip is told when the child cannot say how a run ended.

/** The call never began, so neither did any command. */
export class StartError extends Error {}

/** The child died while the run waited for its command. The next child tells the task, and has it tried again. */
export class PreparingError extends Error {}

/** The child gave no answer to a call that it may have begun. */
export class LostError extends Error {
  output = { stdout: "", stderr: "" };
}

/** @param {string} text */
const storable = (text) => text.toWellFormed().replaceAll("\0", "\ufffd");

/** @param {unknown} error */
export const messageOf = (error) => storable(error instanceof Error ? error.message : String(error));

/**
 * The result of a run that the child could not report on.
 * @param {unknown} error
 */
export function failure(error) {
  const { stdout, stderr } = error instanceof LostError ? error.output : { stdout: "", stderr: "" };
  const result = { exitCode: null, signal: null, timedOut: false, resultJson: { stdout: storable(stdout), stderr: storable(stderr) } };
  if (error instanceof StartError || error instanceof PreparingError) {
    const errorMessage = `The run could not start: ${messageOf(error)}`;
    const resultJson = { ...result.resultJson, executionCancellation: { state: "acknowledged" } };
    const executionRecovery = { kind: "bootstrap", providerWorkStarted: false };
    return { ...result, resultJson, errorCode: "spawn_failed", errorMessage, executionRecovery };
  }
  const errorMessage = `The run's outcome is unknown, and its command may still be stopping. Check what it had done before you run it again: ${messageOf(error)}`;
  return { ...result, errorCode: "plugin_lost", errorMessage };
}
