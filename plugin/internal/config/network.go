package config

import (
	"fmt"
	"math"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const maxEndpoints = 1000

// Network is "all", "none" (the zero value) or a list.
type Network struct {
	All  bool
	List []spec.Endpoint
}

func (n Network) String() string {
	switch {
	case n.All:
		return `"all"`
	case n.List == nil:
		return `"none"`
	default:
		return spec.EndpointsText(n.List)
	}
}

var networkType = valueType[*Network]{
	"`\"all\"`, `\"none\"` or a list",
	eitherOf(listOf(typeOf("string", "integer")), textSchema.with("examples", []string{"all", "none"})),
	network,
}

func network(key string, value gjson.Result) (*Network, error) {
	text := strings.ToLower(strings.TrimSpace(value.Str))
	if text == "all" || text == "none" {
		return &Network{All: text == "all"}, nil
	}
	const wanted = `"all", "none" or a list of "*", ports from 1 to 65535, "host:port", "*.domain:port" and "address:port"`
	var items []gjson.Result
	if value.IsArray() {
		items = value.Array()
	}
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		items = append(items, gjson.Result{Type: gjson.String, Str: word})
	}
	if items == nil && !value.IsArray() {
		return nil, wrong(key, value, wanted)
	}
	list, hosts := []spec.Endpoint{}, 0
	for _, item := range items {
		if port, err := whole(key, item, 1, math.MaxUint16); err == nil {
			list = append(list, spec.Endpoint{Port: uint16(port)})
			continue
		}
		entry, err := spec.ParseEndpoint(strings.TrimSpace(item.String()))
		if err != nil {
			return nil, fmt.Errorf("%s has %q, which %w; it must be %s", key, item.String(), err, wanted)
		}
		list, hosts = append(list, entry), hosts+1
		if hosts > maxEndpoints {
			return nil, fmt.Errorf("%s names more than %d hosts; use *.domain:port", key, maxEndpoints)
		}
	}
	return &Network{List: list}, nil
}
