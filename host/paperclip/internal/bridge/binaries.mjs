// Where the package's programs are.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

export const PACKAGE_NAME = "paperclip-process-adapter";

/** Returns the path of adapter-host: the package's own, or that of npm's package for this platform. */
export function findHost() {
  const file = `bin/adapter-host${process.platform === "win32" ? ".exe" : ""}`;
  if (existsSync(new URL("bin", import.meta.url))) return fileURLToPath(new URL(file, import.meta.url));
  const platform = `${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${PACKAGE_NAME}-${platform}/${file}`);
  } catch {
    throw new Error(
      /^(linux|darwin|win32)-(x64|arm64)$/.test(platform)
        ? `The adapter's programs are missing. Install ${PACKAGE_NAME}-${platform} beside ${PACKAGE_NAME}.`
        : `${PACKAGE_NAME} has no programs for ${platform}. It runs on Linux, macOS and Windows, on x64 and arm64.`,
    );
  }
}
