package resolve

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/apigate"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const toolsPrefix = "PAPERCLIP_RUNTIME_TOOLS_"

// standIns has a made-up token for each real one of a request.
type standIns map[string]string

func newStandIns(req shared.Request) standIns {
	all := standIns{}
	for _, token := range []string{req.AuthToken, req.RunEnv[toolsPrefix+"TOKEN"]} {
		if token != "" {
			all[token] = "standin_" + rand.Text()
		}
	}
	return all
}

// api is how a confined command reaches Paperclip. The zero value is for a run that has no server.
type api struct {
	pass apigate.Pass
	// gateway is the port on 127.0.0.1 that stands for server.
	gateway uint16
	server  endpoint.Endpoint
	// ownPorts are those on which Paperclip may listen on this machine.
	ownPorts []uint16
}

// resolveAPI gives a confined command the gateway's address and stand-in tokens, in place of the real ones.
func resolveAPI(in Input, access config.APIAccess, machine Machine, env environment) (api, environment, *fault.Fault) {
	env = env.clone()
	for name, value := range env.values {
		for token, standIn := range in.standIns() {
			if name == "PAPERCLIP_API_KEY" && value == token || len(token) > len(standIn)/2 && strings.Contains(value, token) {
				value = strings.ReplaceAll(value, token, standIn)
				env.values[name] = value
			}
		}
	}
	address, err := url.Parse(strings.TrimSuffix(strings.TrimRight(in.APIURL, "/"), "/api"))
	if err != nil || address.Host == "" {
		return api{}, env, nil // There is no server to stand before.
	}
	port, _ := strconv.ParseUint(cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme]), 10, 16)
	a := api{
		pass:   apigate.Pass{API: address, RunID: in.RunID, Tokens: map[string]string{}, IsFull: access == config.APIFull},
		server: endpoint.Endpoint{Host: endpoint.Canonical(address.Hostname()), Port: uint16(port)}, ownPorts: []uint16{uint16(port)},
	}
	if listening, err := strconv.ParseUint(in.hostVariable("PAPERCLIP_LISTEN_PORT"), 10, 16); err == nil {
		a.ownPorts = append(a.ownPorts, uint16(listening))
	}
	if a.gateway, err = machine.Gateway(); err != nil {
		return api{}, env, fault.New(shared.CodeSpawnFailed, "The gateway to Paperclip cannot listen: %v.", err)
	}
	for token, standIn := range in.standIns() {
		a.pass.Tokens[standIn] = token
	}
	origin := fmt.Sprint("http://127.0.0.1:", a.gateway)
	for name, value := range env.values {
		if name == "PAPERCLIP_API_URL" || name == "PAPERCLIP_RUNTIME_API_URL" || strings.HasPrefix(name, toolsPrefix) && strings.HasSuffix(name, "_URL") {
			if old, err := url.Parse(value); err == nil {
				env.values[name] = origin + strings.TrimPrefix(old.EscapedPath(), address.EscapedPath())
			}
		}
	}
	return a, env, nil
}
