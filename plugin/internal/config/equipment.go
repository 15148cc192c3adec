package config

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Equipment is what Paperclip gives an agent to work with, under keys of its own. No fault in it refuses a run.
type Equipment struct {
	// InstructionsFile is the entry file, and InstructionsRoot the folder that has all of them. Either may be empty.
	InstructionsFile, InstructionsRoot string
	// Skills are the chosen ones.
	Skills []Skill
}

// Skill is a folder. Source is empty if the library lacks it.
type Skill struct{ Name, Source string }

func readEquipment(keys map[string]gjson.Result) (e Equipment) {
	e.InstructionsFile, e.InstructionsRoot = strings.TrimSpace(keys["instructionsFilePath"].Str), strings.TrimSpace(keys["instructionsRootPath"].Str)
	if entry := keys["instructionsEntryFile"].Str; e.InstructionsFile == "" && e.InstructionsRoot != "" {
		e.InstructionsFile = e.InstructionsRoot + "/" + cmp.Or(entry, "AGENTS.md")
	}
	chosen := keys["paperclipSkillSync"].Get("desiredSkills").Array()
	if len(chosen) == 0 {
		return e
	}
	// A choice may name a skill by its key, by the name of its folder, or by its key's last part, in that order.
	library, entries := map[string]Skill{}, keys["paperclipRuntimeSkills"].Array()
	for _, spelling := range []func(key, name string) string{
		func(key, _ string) string { return path.Base(key) }, func(_, name string) string { return name }, func(key, _ string) string { return key },
	} {
		for _, entry := range slices.Backward(entries) {
			key := entry.Get("key").Str
			skill := Skill{Name: cmp.Or(entry.Get("runtimeName").Str, path.Base(key)), Source: entry.Get("source").Str}
			library[strings.ToLower(spelling(key, skill.Name))] = skill
		}
	}
	isTaken := map[Skill]bool{}
	for _, choice := range chosen {
		name := strings.TrimSpace(cmp.Or(choice.Get("key").Str, choice.Str))
		if skill := cmp.Or(library[strings.ToLower(name)], Skill{Name: name}); name != "" && !isTaken[skill] {
			e.Skills, isTaken[skill] = append(e.Skills, skill), true
		}
	}
	return e
}
