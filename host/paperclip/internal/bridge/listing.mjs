// Paperclip installs adapters with "npm install --no-save", which deletes every other that its folder does not list.
import { readFileSync as readListing, renameSync, writeFileSync } from "node:fs";
import { PACKAGE_NAME } from "./binaries.mjs";

/** Lists this package there, if Paperclip has installed it. Its own removal takes the entry out again. */
export function listInPaperclipsFolder() {
  if (!import.meta.url.includes(`/adapter-plugins/node_modules/${PACKAGE_NAME}/`)) return;
  const path = new URL("../../package.json", import.meta.url);
  const staged = new URL(`../../package.json.${process.pid}`, import.meta.url);
  try {
    const manifest = JSON.parse(readListing(path, "utf8"));
    // A version here would keep Paperclip's "reinstall" from upgrading.
    if (manifest.dependencies?.[PACKAGE_NAME] === "*") return;
    manifest.dependencies = { ...manifest.dependencies, [PACKAGE_NAME]: "*" };
    writeFileSync(staged, `${JSON.stringify(manifest, null, 2)}\n`);
    renameSync(staged, path);
  } catch (error) {
    console.warn(`process adapter: installing another adapter would delete this one, because ${path} cannot be changed:`, error);
  }
}
