#!/bin/sh
# Runs OpenCode on the task. Arguments are passed on to it.
set -eu
OPENCODE_CONFIG_CONTENT=$(node -p '
  const { PAPERCLIP_MCP_CONFIG_FILE: file, PAPERCLIP_INSTRUCTIONS_FILE: instructions, PAPERCLIP_SKILLS_DIR: skills } = process.env;
  const servers = Object.entries(file ? require(file).mcpServers : {});
  JSON.stringify({
    autoupdate: false,
    share: "disabled",
    permission: "allow",
    instructions: instructions ? [instructions] : [],
    skills: { paths: skills ? [skills] : [] },
    mcp: Object.fromEntries(servers.map(([name, server]) => [name, { ...server, type: "remote", oauth: false }])),
  })')
export OPENCODE_CONFIG_CONTENT

# Without a title it asks the model for one, and reports nothing of what that costs.
exec opencode run --format json --model anthropic/claude-sonnet-4-6 --pure --title Task \
  ${PAPERCLIP_SESSION_ID:+--session "$PAPERCLIP_SESSION_ID"} "$@"
