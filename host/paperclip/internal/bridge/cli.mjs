#!/usr/bin/env node
// The command of the npm package. It runs adapter-host with the same arguments.
import { spawnSync } from "node:child_process";
import { findHost } from "./binaries.mjs";

try {
  const host = findHost();
  const args = process.argv.slice(2);
  // Where Node can give its place to the program, signals reach that directly.
  if (process.platform !== "win32") process.execve?.(host, [host, ...args], /** @type {Record<string, string>} */ (process.env));
  process.on("SIGINT", () => {});
  const { status, error } = spawnSync(host, args, { stdio: "inherit" });
  if (error) throw error;
  process.exitCode = status ?? 1;
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
}
