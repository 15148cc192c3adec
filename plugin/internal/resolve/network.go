package resolve

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

var proxyVariables = []string{"http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}

func resolveNetwork(in sandboxInput) (spec.Network, spec.NetworkRules) {
	wanted := *cmp.Or(in.wanted.Network, &config.DefaultNetwork)
	switch {
	case wanted.All:
		return spec.NetworkAll, spec.NetworkRules{}
	case wanted.List == nil && !in.hasKeys:
		return spec.NetworkNone, spec.NetworkRules{APIPorts: in.api.ownPorts}
	}
	variable := func(name string) string { return cmp.Or(in.host(name), in.host(strings.ToUpper(name))) }
	return spec.NetworkListed, spec.NetworkRules{
		Allowed:    wanted.List,
		Gateway:    in.api.gateway,
		APIPorts:   in.api.ownPorts,
		API:        in.api.server,
		WithoutAPI: wanted.List == nil,
		Nameserver: in.machine.Nameserver,
		Proxy: httpproxy.Config{
			HTTPProxy:  variable("http_proxy"),
			HTTPSProxy: variable("https_proxy"),
			NoProxy:    variable("no_proxy"),
		},
	}
}

// withoutProxy takes the machine's proxy from a command whose sandbox uses that on its behalf.
func withoutProxy(env environment, host func(string) string) {
	for _, name := range proxyVariables {
		if value := env.values[name]; value != "" &&
			slices.ContainsFunc(proxyVariables, func(other string) bool { return host(other) == value }) {
			delete(env.values, name)
		}
	}
}

// bypassProxy keeps a command's calls to an API on this machine, and so its token, away from the proxy.
func bypassProxy(env environment) {
	if !slices.ContainsFunc(proxyVariables, func(name string) bool { return env.values[name] != "" }) {
		return
	}
	for _, variable := range []string{"PAPERCLIP_API_URL", "PAPERCLIP_RUNTIME_API_URL"} {
		address := baseURL(env.values[variable])
		if address == nil || !spec.NamesThisMachine(address.Hostname()) {
			continue
		}
		// Programs differ in which of the two they prefer, so neither may lose what only the other has.
		lower, upper := env.values["no_proxy"], env.values["NO_PROXY"]
		for name, list := range map[string]string{"no_proxy": cmp.Or(lower, upper), "NO_PROXY": cmp.Or(upper, lower)} {
			if list != "*" && !slices.Contains(strings.Split(list, ","), address.Hostname()) {
				list = strings.TrimPrefix(list+","+address.Hostname(), ",")
			}
			env.set(name, list)
		}
	}
}
