package config

import (
	"cmp"
	"errors"
	"slices"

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
		price("input", "Input price", "required in `prices`", "For a million input tokens that were not cached.", func(p *spec.Prices) **float64 { return &p.Input }),
		price("cachedInput", "Cached input price", "`prices.input`", "For a million cached ones.", func(p *spec.Prices) **float64 { return &p.CachedInput }),
		price("output", "Output price", "required in `prices`", "For a million output tokens.", func(p *spec.Prices) **float64 { return &p.Output }),
	})
	return slices.Concat(table[Config]{{
		name: "prices", fallback: "none",
		doc:   "What tokens cost, where the command reports them without a cost.",
		value: prices.object("prices", `an object such as {"input": 3, "cachedInput": 0.3, "output": 15}`),
	}}, prices, table[Config]{{
		name: "billingType", fallback: "what the run reports", label: "Billing type", input: "text",
		doc:   "How the tokens are paid for, such as `api` or `subscription`. Paperclip books no cost for a subscription.",
		value: into(func(c *Config) *string { return &c.BillingType }, choiceType("one of Paperclip's", spec.BillingTypes...)),
	}})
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
