#!/bin/sh
# Runs Gemini CLI on the task. Arguments are passed on to it.
set -eu
mkdir -p "$HOME/.gemini"
ln -sfn "${PAPERCLIP_SKILLS_DIR:-none}" "$HOME/.gemini/skills"
cat "${PAPERCLIP_INSTRUCTIONS_FILE:-/dev/null}" > "$HOME/.gemini/GEMINI.md"

# Runs share the settings file, so it names variables in place of this run's addresses and tokens.
eval "$(node -e '
  const { HOME, PAPERCLIP_MCP_CONFIG_FILE: file, PAPERCLIP_RUN_ID: run } = process.env;
  const variable = (name, value) => (console.log(`export ${name}="$(printf %s "${btoa(value)}" | base64 -d)"`), `\${${name}}`);
  const servers = Object.entries(file ? require(file).mcpServers : {}).map(([name, { url, headers }], i) =>
    [name, { type: "http", url: variable(`MCP_${i}_URL`, url), headers: { Authorization: variable(`MCP_${i}_HEADER`, headers?.Authorization ?? "") } }]);
  const settings = `${HOME}/.gemini/settings.json`;
  fs.writeFileSync(`${settings}.${run}`, JSON.stringify({
    mcpServers: Object.fromEntries(servers),
    security: { auth: { selectedType: "gemini-api-key" } },
    privacy: { usageStatisticsEnabled: false },
    general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  }));
  fs.renameSync(`${settings}.${run}`, settings)')"

exec gemini --output-format stream-json --model gemini-2.5-pro --approval-mode yolo --skip-trust \
  ${PAPERCLIP_SESSION_ID:+--resume "$PAPERCLIP_SESSION_ID"} "$@"
