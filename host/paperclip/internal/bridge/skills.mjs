/**
 * Says which skills an agent has. Each run is given them anew, so there is nothing to install.
 * @param {{ adapterType: string, config: { paperclipRuntimeSkills?: any[], paperclipSkillSync?: { desiredSkills?: any[] } } }} ctx
 * @param {string[]} [chosen]
 */
export async function skillsOf({ adapterType, config }, chosen) {
  const desiredSkills = chosen ?? (config.paperclipSkillSync?.desiredSkills ?? []).map((choice) => choice?.key ?? choice);
  const entries = (config.paperclipRuntimeSkills ?? []).map(({ key, runtimeName, source, sourceStatus }) => {
    const desired = desiredSkills.includes(key);
    const state = sourceStatus === "missing" ? "missing" : desired ? "configured" : "available";
    return { key, runtimeName, desired, state, managed: true, sourcePath: source };
  });
  const warnings = desiredSkills.filter((key) => !entries.some((entry) => entry.key === key)).map((key) => `The skill ${key} is not in the company's library.`);
  return { adapterType, supported: true, mode: "ephemeral", desiredSkills, entries, warnings };
}
