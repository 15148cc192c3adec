#!/bin/sh
# Runs Codex on the task. Arguments are passed on to it.
set -eu
mkdir -p "$HOME/.codex" "$HOME/.agents"
ln -sfn "${PAPERCLIP_SKILLS_DIR:-none}" "$HOME/.agents/skills"
cat "${PAPERCLIP_INSTRUCTIONS_FILE:-/dev/null}" > "$HOME/.codex/AGENTS.md"

servers=$(node -p '
  const file = process.env.PAPERCLIP_MCP_CONFIG_FILE, text = JSON.stringify;
  Object.entries(file ? require(file).mcpServers : {}).map(([name, { url, headers }]) =>
    `${name.replace(/[^\w-]/g, "_")} = { default_tools_approval_mode = "approve", url = ${text(url)}, http_headers = { Authorization = ${text(headers?.Authorization ?? "")} } }`).join(", ")')

# Its own sandbox cannot start inside the one that it already has.
exec codex exec --json --skip-git-repo-check --sandbox danger-full-access --model gpt-5.5 \
  -c approval_policy=never -c analytics.enabled=false -c features.plugins=false -c "mcp_servers={ $servers }" "$@" \
  ${PAPERCLIP_SESSION_ID:+resume "$PAPERCLIP_SESSION_ID"} -
