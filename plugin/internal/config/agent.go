package config

import (
	"cmp"
	"errors"
	"slices"

	"github.com/tidwall/gjson"
)

// BillingTypes are those that Paperclip knows.
var BillingTypes = []string{"api", "subscription", "metered_api", "subscription_included", "subscription_overage", "credits", "fixed", "unknown"}

// Prices are dollars for a million tokens. A nil one was not set.
type Prices struct{ Input, CachedInput, Output *float64 }

// Cost returns dollars.
func (p Prices) Cost(input, cached, output int64) float64 {
	return (float64(input)**p.Input + float64(cached)**cmp.Or(p.CachedInput, p.Input) + float64(output)**p.Output) / 1e6
}

func billingKeys() table[Config] {
	price := func(name, label, fallback, doc string, field func(*Prices) **float64) key[Config] {
		return key[Config]{
			name: "prices." + name, fallback: fallback, label: label + " ($ a million tokens)", input: "number", doc: doc,
			value: into(func(c *Config) **float64 {
				c.Prices = cmp.Or(c.Prices, &Prices{})
				return field(c.Prices)
			}, valueType[*float64]{"dollars", typeOf("number").with("minimum", 0), dollars}),
		}
	}
	prices := members(table[Config]{
		price("input", "Input price", "required in `prices`", "For a million input tokens that were not cached.", func(p *Prices) **float64 { return &p.Input }),
		price("cachedInput", "Cached input price", "`prices.input`", "For a million cached ones.", func(p *Prices) **float64 { return &p.CachedInput }),
		price("output", "Output price", "required in `prices`", "For a million output tokens.", func(p *Prices) **float64 { return &p.Output }),
	})
	return slices.Concat(table[Config]{{
		name: "prices", fallback: "none",
		doc:   "What tokens cost, where the command reports them without a cost.",
		value: prices.object("prices", `an object such as {"input": 3, "cachedInput": 0.3, "output": 15}`),
	}}, prices, table[Config]{{
		name: "billingType", fallback: "what the run reports", label: "Billing type", input: "text",
		doc:   "How the tokens are paid for, such as `api` or `subscription`. Paperclip books no cost for a subscription.",
		value: into(func(c *Config) *string { return &c.BillingType }, choiceType("one of Paperclip's", BillingTypes...)),
	}})
}

func dollars(key string, value gjson.Result) (*float64, error) {
	const most = 1e6
	if price, ok := number(value); ok && price >= 0 && price <= most {
		return &price, nil
	}
	return nil, wrong(key, value, "a number of dollars for a million tokens, such as 0.3")
}

func (p *Prices) check() error {
	if p != nil && (p.Input == nil || p.Output == nil) {
		return errors.New("prices needs both input and output, or a part of each bill would be missing")
	}
	return nil
}
