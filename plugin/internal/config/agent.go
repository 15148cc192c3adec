package config

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

func billingKeys() table[Config] {
	price := func(name, label, fallback, doc string, field func(*spec.Prices) **float64) key[Config] {
		return key[Config]{
			name: "prices." + name, fallback: fallback, label: label + " ($ a million tokens)", input: "number", doc: doc,
			value: into(func(c *Config) **float64 {
				c.Prices = cmp.Or(c.Prices, &spec.Prices{})
				return field(c.Prices)
			}, valueType[*float64]{"dollars", typeOf("number").with("minimum", 0), dollars}),
		}
	}
	prices := members(table[Config]{
		price("input", "Input price", "required in `prices`", "For a million input tokens that were not cached.",
			func(p *spec.Prices) **float64 { return &p.Input }),
		price("cachedInput", "Cached input price", "`prices.input`", "For a million cached ones.",
			func(p *spec.Prices) **float64 { return &p.CachedInput }),
		price("output", "Output price", "required in `prices`", "For a million output tokens.",
			func(p *spec.Prices) **float64 { return &p.Output }),
	})
	return slices.Concat(table[Config]{{
		name: "prices", fallback: "none",
		doc:   "What tokens cost, where the command reports them without a cost.",
		value: prices.object("prices", `an object such as {"input": 3, "cachedInput": 0.3, "output": 15}`),
	}}, prices, table[Config]{
		{
			name:     "billingType",
			fallback: "what the run reports",
			label:    "Billing type",
			input:    "text",
			doc:      "How the tokens are paid for, such as `api` or `subscription`. Paperclip books no cost for a subscription.",
			value: into(func(c *Config) *string { return &c.BillingType },
				choiceType("one of Paperclip's", spec.BillingTypes...)),
		},
	})
}

func dollars(key string, value gjson.Result) (*float64, error) {
	const most = 1e6
	if price, ok := number(value); ok && price >= 0 && price <= most {
		return &price, nil
	}
	return nil, wrong(key, value, "a number of dollars for a million tokens, such as 0.3")
}

func checkPrices(p *spec.Prices) error {
	if p != nil && (p.Input == nil || p.Output == nil) {
		return errors.New("prices needs both input and output, or a part of each bill would be missing")
	}
	return nil
}

// AgentFiles is what Paperclip gives an agent to work with, under keys of its own. No fault in it refuses a run.
type AgentFiles struct {
	// InstructionsFile is the entry file, and InstructionsRoot the folder that has all of them. Either may be empty.
	InstructionsFile, InstructionsRoot string
	// Skills are the chosen ones.
	Skills []Skill
}

// Skill is a folder. Source is empty if the library lacks it.
type Skill struct{ Name, Source string }

func readAgentFiles(keys map[string]gjson.Result) (e AgentFiles) {
	e.InstructionsFile, e.InstructionsRoot = strings.TrimSpace(keys["instructionsFilePath"].Str),
		strings.TrimSpace(keys["instructionsRootPath"].Str)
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
