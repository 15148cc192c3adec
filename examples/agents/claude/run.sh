#!/bin/sh
# Runs Claude Code on the task. Arguments are passed on to it.
set -eu
mkdir -p "$HOME/.claude"
ln -sfn "${PAPERCLIP_SKILLS_DIR:-none}" "$HOME/.claude/skills"

tools=Bash,Edit,Write,Read,Glob,Grep,Skill
if [ -n "${PAPERCLIP_MCP_CONFIG_FILE-}" ]; then
  tools=$tools$(node -p 'Object.keys(require(process.env.PAPERCLIP_MCP_CONFIG_FILE).mcpServers).map((name) => ",mcp__" + name.replace(/[^\w-]/g, "_")).join("")')
fi

exec claude --print --output-format stream-json --verbose --model claude-sonnet-4-6 --allowedTools "$tools" \
  ${PAPERCLIP_INSTRUCTIONS_FILE:+--append-system-prompt-file "$PAPERCLIP_INSTRUCTIONS_FILE"} \
  ${PAPERCLIP_MCP_CONFIG_FILE:+--mcp-config "$PAPERCLIP_MCP_CONFIG_FILE"} \
  ${PAPERCLIP_SESSION_ID:+--resume "$PAPERCLIP_SESSION_ID"} "$@"
