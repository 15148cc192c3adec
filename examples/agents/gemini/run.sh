#!/bin/sh
# Runs Gemini CLI on the task. Arguments are passed on to it.
set -eu
mkdir -p "$HOME/.gemini"
ln -sfn "${PAPERCLIP_SKILLS_DIR:-none}" "$HOME/.gemini/skills"
cat "${PAPERCLIP_INSTRUCTIONS_FILE:-/dev/null}" > "$HOME/.gemini/GEMINI.md"

# The servers' tokens are this run's, so the settings are too.
export GEMINI_CLI_SYSTEM_SETTINGS_PATH="$TMPDIR/settings.json"
node -p '
  const file = process.env.PAPERCLIP_MCP_CONFIG_FILE;
  JSON.stringify({
    ...(file && require(file)),
    security: { auth: { selectedType: "gemini-api-key" } },
    privacy: { usageStatisticsEnabled: false },
    general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  })' > "$GEMINI_CLI_SYSTEM_SETTINGS_PATH"

exec gemini --output-format stream-json --model gemini-2.5-pro --approval-mode yolo --skip-trust \
  ${PAPERCLIP_SESSION_ID:+--resume "$PAPERCLIP_SESSION_ID"} "$@"
