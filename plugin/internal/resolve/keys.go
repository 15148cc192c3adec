package resolve

import (
	"encoding/pem"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	// rootFileVariables each name a file of certificates to some kind of program.
	rootFileVariables = []string{
		"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
		"AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	}
	systemRootFiles = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
		"/etc/ssl/cert.pem",
	}
)

// resolveKeys finds the values of sandbox.secrets, or returns nil if there are none. A variable that only the policy
// names counts only if the command would get it.
func resolveKeys(in Input, cfg config.Config, env environment, isWithheld bool) (*spec.Keyring, *fault.Fault) {
	var keys spec.Keyring
	for _, name := range slices.Sorted(maps.Keys(cfg.Sandbox.Secrets)) {
		value, origins := strings.TrimSpace(env.values[name]), cfg.Sandbox.Secrets[name]
		isAsked := in.Config.Sandbox != nil && in.Config.Sandbox.Secrets[name] != nil
		switch {
		case !isAsked && (value == "" || isWithheld && !env.own[name]):
			continue
		case value == "":
			return nil,
				fault.New(shared.CodeInvalidConfig, "Invalid config: sandbox.secrets names %s, which has no value.", name).
					Remedy("Set it in env.")
		case len(value) < spec.MinKeyBytes || strings.ContainsAny(value, "\r\n"):
			return nil,
				fault.New(shared.CodeInvalidConfig,
					"Invalid config: sandbox.secrets names %s, whose value is not one line of at least %d bytes.", name,
					spec.MinKeyBytes)
		}
		env.set(name, value)
		if at := slices.IndexFunc(keys.Keys, func(key spec.Key) bool { return key.Value == value }); at >= 0 {
			keys.Keys[at].Origins = slices.Concat(keys.Keys[at].Origins, origins)
		} else {
			keys.Keys = append(keys.Keys, spec.Key{Value: value, StandIn: spec.NewStandIn(value), Origins: origins})
		}
	}
	all := keys.Origins()
	for _, origin := range all {
		if slices.ContainsFunc(all, func(o spec.Origin) bool {
			return o.Host == origin.Host && o.Port == origin.Port && o.IsTLS != origin.IsTLS
		}) {
			return nil,
				fault.New(shared.CodeInvalidConfig, "Invalid config: sandbox.secrets has %v with both http and https.",
					origin.Endpoint)
		}
	}
	if keys.Keys == nil {
		return nil, nil
	}
	return &keys, nil
}

// withStandIns takes the keys out of all that the command is given, and gives it a file of roots to trust.
// The run's own authority is added to that file just before the start.
func withStandIns(plan *Plan, host func(string) string) {
	keys, dir := plan.Job.Broker, &plan.Job.Dir
	var pairs []string
	for _, key := range slices.SortedFunc(slices.Values(keys.Keys), func(a, b spec.Key) int { return len(b.Value) - len(a.Value) }) {
		pairs = append(pairs, key.Value, key.StandIn)
	}
	replace := strings.NewReplacer(pairs...).Replace
	for name, value := range plan.env.values {
		plan.env.values[name] = replace(value)
	}
	for i, arg := range plan.Program.args {
		plan.Program.args[i] = replace(arg)
	}
	for i, file := range dir.Files {
		dir.Files[i].Parts = [][]byte{[]byte(replace(string(slices.Concat(file.Parts...))))}
	}
	if !keys.NeedsCertificate() {
		return
	}
	// The config may add to what the command trusts, but not to what the key is sent to.
	keys.Roots = trustedRoots(host)
	roots := trustedRoots(func(name string) string { return plan.env.values[name] })
	dir.Files = append(dir.Files, spec.NewFile(spec.RootsName, roots))
	for _, name := range rootFileVariables {
		plan.env.set(name, filepath.Join(dir.Path, spec.RootsName))
	}
}

// trustedRoots returns the system's certificates and those that the variables name, as PEM, and nothing else of their
// files.
func trustedRoots(variable func(string) string) (roots []byte) {
	const maxFileBytes = 4 << 20
	files := slices.Clone(systemRootFiles)
	for _, name := range rootFileVariables {
		files = append(files, variable(name))
	}
	for _, dir := range filepath.SplitList(variable("SSL_CERT_DIR")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	slices.Sort(files)
	seen := map[string]bool{}
	for _, file := range slices.Compact(files) {
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileBytes {
			continue
		}
		data, _ := os.ReadFile(file) // What cannot be read is not trusted.
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				roots, seen[string(block.Bytes)] = append(roots, pem.EncodeToMemory(block)...), true
			}
		}
	}
	return roots
}
