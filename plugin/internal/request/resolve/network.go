package resolve

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

const dnsPort = 53

// resolveNetwork adds Paperclip's API to a list. Where nobody names a host, that is its port on any host, with that of DNS.
func resolveNetwork(in sandboxInput) (sandbox.Network, []endpoint.Endpoint) {
	wanted := *cmp.Or(in.wanted.Network, &config.Network{All: true})
	switch {
	case wanted.All:
		return sandbox.NetworkAll, nil
	case wanted.List == nil:
		return sandbox.NetworkNone, nil
	}
	list, byHost := slices.Clone(wanted.List), endpoint.NamesHosts(wanted.List) || in.policy.NamesHosts()
	if len(list) > 0 && !byHost {
		list = append(list, endpoint.Endpoint{Port: dnsPort})
	}
	if api, known := apiEndpoint(in.apiURL); known {
		if !byHost {
			api.Host = ""
		}
		list = append(list, api)
	}
	return sandbox.NetworkListed, list
}

func apiEndpoint(apiURL string) (_ endpoint.Endpoint, known bool) {
	api, err := url.Parse(apiURL)
	if err != nil {
		return endpoint.Endpoint{}, false
	}
	port, err := strconv.ParseUint(cmp.Or(api.Port(), map[string]string{"http": "80", "https": "443"}[api.Scheme]), 10, 16)
	host := endpoint.Canonical(api.Hostname())
	if host == "" || host == "0.0.0.0" || host == "::" {
		host = "localhost"
	}
	return endpoint.Endpoint{Host: host, Port: uint16(port)}, err == nil
}
