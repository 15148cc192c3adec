package resolve

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

const toolsPrefix = "PAPERCLIP_RUNTIME_TOOLS_"

// standIns has a made-up token for each real one of a request.
type standIns map[string]string

func newStandIns(req shared.Request) standIns {
	tokens := []string{req.AuthToken, req.RunEnv[toolsPrefix+"TOKEN"]}
	for _, server := range req.MCPServers {
		tokens = append(tokens, server.Token)
	}
	all := standIns{}
	for _, token := range tokens {
		if token != "" {
			all[token] = "standin_" + rand.Text()
		}
	}
	return all
}

// api is how a confined command reaches Paperclip. The zero value is for a run that has no server.
type api struct {
	pass spec.APIAccess
	// gateway is the port on 127.0.0.1 that stands for Paperclip.
	gateway uint16
	// public is the URL by which others know Paperclip, and server its host and port.
	public *url.URL
	server spec.Endpoint
	// ownPorts are those on which Paperclip may listen on this machine.
	ownPorts []uint16
}

// resolveAPI gives a confined command the gateway's address and stand-in tokens, in place of the real ones.
func resolveAPI(
	in Input,
	context runContext,
	access config.APIAccess,
	machine Machine,
	env environment,
) (api, environment) {
	env = env.clone()
	for name, value := range env.values {
		for token, standIn := range in.standIns() {
			if name == "PAPERCLIP_API_KEY" && value == token || len(token) > len(standIn)/2 && strings.Contains(value, token) {
				value = strings.ReplaceAll(value, token, standIn)
				env.values[name] = value
			}
		}
	}
	maps.DeleteFunc(env.values, func(name, value string) bool {
		return isPaperclipCredential(name) && in.Config.Env[name] == value
	})
	address := baseURL(in.APIURL)
	if address == nil {
		return api{}, env // There is no server to stand before.
	}
	a := api{
		pass: spec.APIAccess{
			API: address, RunID: in.RunID, AgentID: in.Agent.ID, TaskID: context.taskID(), AuthToken: in.AuthToken,
			Tokens: map[string]string{}, IsFull: access == config.APIFull,
		},
		public: address,
	}
	listenPort := in.hostVariable("PAPERCLIP_LISTEN_PORT")
	if listenPort == address.Port() {
		a.public = cmp.Or(baseURL(in.hostVariable("PAPERCLIP_API_URL")), address)
	}
	for _, text := range []string{spec.PortOf(a.public), spec.PortOf(address), listenPort} {
		if port, err := strconv.ParseUint(text, 10, 16); err == nil {
			a.server.Port, a.ownPorts = cmp.Or(a.server.Port, uint16(port)), append(a.ownPorts, uint16(port))
		}
	}
	a.server.Host = spec.CanonicalHost(a.public.Hostname())
	a.gateway = machine.GatewayPort
	for token, standIn := range in.standIns() {
		a.pass.Tokens[standIn] = token
	}
	for name, value := range env.values {
		if name == "PAPERCLIP_API_URL" || name == "PAPERCLIP_RUNTIME_API_URL" ||
			strings.HasPrefix(name, toolsPrefix) && strings.HasSuffix(name, "_URL") {
			if old, err := url.Parse(value); err == nil {
				env.values[name] = a.atGateway(old)
			}
		}
	}
	return a, env
}

// isPaperclipCredential recognises the tokens that Paperclip adds to a config's env, such as that of its GitHub broker.
// The gateway honours none of them, so a confined command does not get them. The git variables follow inheritEnv.
func isPaperclipCredential(name string) bool {
	return strings.HasPrefix(name, "PAPERCLIP_") && !agentconfig.IsGitVariable(name) &&
		(strings.HasSuffix(name, "_TOKEN") || strings.HasSuffix(name, "_PRIVATE_KEY") || strings.HasSuffix(name, "_SECRET"))
}

func (a api) gatewayOrigin() string { return fmt.Sprint("http://127.0.0.1:", a.gateway) }

func (a api) atGateway(direct *url.URL) string {
	base := a.pass.API
	if direct.Host == a.public.Host {
		base = a.public
	}
	return a.gatewayOrigin() + strings.TrimPrefix(direct.EscapedPath(), base.EscapedPath())
}

// baseURL returns a server's URL without "/api", or nil if the text is no URL.
func baseURL(text string) *url.URL {
	address, err := url.Parse(strings.TrimSuffix(strings.TrimRight(text, "/"), "/api"))
	if err != nil || address.Host == "" {
		return nil
	}
	return address
}

// behindGateway leaves a server as it is if that is not Paperclip's.
func (a api) behindGateway(server shared.MCPServer, in Input) shared.MCPServer {
	isRunsToken := server.Token != "" && (server.Token == in.AuthToken || server.Token == in.RunEnv[toolsPrefix+"TOKEN"])
	direct, err := url.Parse(server.URL)
	isPaperclips := err == nil && a.gateway != 0 && (isRunsToken || a.isAt(direct))
	if isPaperclips {
		server.URL = a.atGateway(direct)
	}
	if isPaperclips || isRunsToken {
		server.Token = in.standIns()[server.Token]
	}
	return server
}

func (a api) isAt(direct *url.URL) bool {
	at, _ := spec.ParseEndpoint(net.JoinHostPort(direct.Hostname(), spec.PortOf(direct)))
	address, _ := netip.ParseAddr(at.Host)
	return at == a.server || direct.Host == a.pass.API.Host ||
		(at.Host == "localhost" || address.IsLoopback()) && slices.Contains(a.ownPorts, at.Port)
}
