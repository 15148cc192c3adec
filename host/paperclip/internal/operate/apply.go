package operate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

type object = map[string]any

// AgentFile is a paperclip.AgentFile.
type AgentFile struct {
	Path, Name, AdapterType string
	Config                  json.RawMessage
	Members                 map[string]json.RawMessage
}

// change is what a file does to its agent.
type change struct {
	name string
	// id is empty for a new agent.
	id      string
	members object
	// lines say what differs, without any value that could be a secret.
	lines []string
}

// Apply creates or updates the agent of each file. It changes nothing unless every file is right, or with isDryRun.
// company is a name or an id, and may be empty if the server has only one.
func (s Server) Apply(ctx context.Context, files []AgentFile, company string, isDryRun bool) error {
	companyID, err := s.companyID(ctx, company)
	if err != nil {
		return err
	}
	agents, agentsErr := s.API.Agents(ctx, companyID)
	secrets, secretsErr := s.API.Secrets(ctx, companyID)
	if err := cmp.Or(agentsErr, secretsErr); err != nil {
		return err
	}
	var changes []change
	var problems []error
	for i, file := range files {
		c, err := s.changeFor(ctx, file, companyID, agents, secrets)
		if at := slices.IndexFunc(files[:i],
			func(other AgentFile) bool { return strings.EqualFold(other.Name, file.Name) }); at >= 0 {
			err = fmt.Errorf("%s names the agent %q too", files[at].Path, file.Name)
		}
		if changes = append(changes, c); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", file.Path, err))
		}
	}
	if problems != nil {
		return fmt.Errorf("nothing was changed:\n%w", errors.Join(problems...))
	}
	for _, c := range changes {
		switch {
		case c.id == "":
			s.say("Create %s.", c.name)
		case c.lines == nil:
			s.say("%s is up to date.", c.name)
			continue
		default:
			s.say("Update %s:", c.name)
		}
		for _, line := range c.lines {
			s.say("  %s", line)
		}
		if isDryRun {
			continue
		}
		if err := s.API.SaveAgent(ctx, companyID, c.id, c.members); err != nil {
			return fmt.Errorf("%q and the agents after it were not saved: %w", c.name, err)
		}
	}
	if isDryRun {
		s.say("Nothing was changed.")
	}
	return nil
}

func (s Server) companyID(ctx context.Context, wanted string) (string, error) {
	companies, err := s.API.Companies(ctx)
	names := map[string]string{}
	for _, company := range companies {
		names[company.ID] = company.Name
	}
	switch {
	case err != nil:
		return "", err
	case wanted != "":
		return pick("company", wanted, names)
	case len(companies) == 1:
		return companies[0].ID, nil
	case len(companies) == 0:
		return "", errors.New("the server has no company; create one in Paperclip first")
	default:
		return "", fmt.Errorf("the server has the companies %.500q; choose one with --company",
			slices.Sorted(maps.Values(names)))
	}
}

func (s Server) changeFor(
	ctx context.Context,
	file AgentFile,
	companyID string,
	agents []client.Agent,
	secrets []client.Secret,
) (c change, err error) {
	names := map[string]string{}
	for _, agent := range agents {
		names[agent.ID] = agent.Name
	}
	old := object{}
	if c.id, err = pick("agent", file.Name, names); err == nil {
		old, err = s.API.AgentMembers(ctx, c.id)
	} else if errors.As(err, new(unknownError)) {
		err = nil
	}
	if err != nil {
		return c, err
	}
	oldType, _ := old["adapterType"].(string)
	adapterType := cmp.Or(file.AdapterType, oldType, shared.TypeProcess)
	if adapterType == shared.TypeProcess && !slices.Contains(s.Types, adapterType) &&
		slices.Contains(s.Types, "process_plugin") {
		adapterType = "process_plugin"
	}
	if !slices.Contains(s.Types, adapterType) {
		return c, fmt.Errorf("this adapter does not serve the type %s there; see: adapter-host paperclip status", adapterType)
	}
	config, err := forServer(file, adapterType, secrets)
	if err != nil {
		return c, err
	}
	oldConfig, _ := old["adapterConfig"].(object)
	for key, value := range oldConfig {
		if _, isSet := config[key]; !isSet && agentconfig.IsPaperclipKey(key) {
			config[key] = value
		}
	}
	c.name, c.members = file.Name, object{"name": file.Name, "adapterType": adapterType}
	for key, value := range file.Members {
		c.members[key] = mergedOver(old[key], decode(value))
	}
	c.lines = slices.Concat(differences("", old, c.members, false), differences("", oldConfig, config, true))
	if c.id == "" {
		c.lines = differences("", nil, config, true)
	}
	c.members["adapterConfig"] = config
	return c, s.test(ctx, companyID, adapterType, config)
}

func decode(text []byte) (value any) {
	_ = json.Unmarshal(text, &value) // It was read as JSON.
	return value
}

// mergedOver keeps the members of an object, such as runtimeConfig, that the file does not name.
func mergedOver(old, value any) any {
	merged, isOldObject := old.(object)
	members, isObject := value.(object)
	if !isOldObject || !isObject {
		return value
	}
	merged = maps.Clone(merged)
	for key, member := range members {
		merged[key] = mergedOver(merged[key], member)
	}
	return merged
}

// forServer returns the config as Paperclip takes it, so that it means there what it means beside its file.
func forServer(file AgentFile, adapterType string, secrets []client.Secret) (object, error) {
	config := object{}
	for name, value := range gjson.ParseBytes(file.Config).ForEach {
		key := cmp.Or(agentconfig.Spelling(name.Str, []string{"env", "cwd", "target", "filesFrom"}), name.Str)
		if _, isSet := config[key]; isSet {
			return nil, fmt.Errorf("%s is set twice; keep one", key)
		}
		config[key] = decode([]byte(value.Raw))
	}
	dir, err := filepath.Abs(filepath.Dir(file.Path))
	if err != nil {
		return nil, err
	}
	anchored := "cwd"
	if target, _ := config["target"].(string); target != "" && target != "local" { // There, cwd is a path of the target's.
		anchored = "filesFrom"
	}
	path, _ := config[anchored].(string)
	if strings.HasPrefix(adapterType, shared.TypeProcess) && !filepath.IsAbs(path) && !strings.HasPrefix(path, "~") {
		config[anchored] = filepath.Join(dir, path)
	}
	env, _ := config["env"].(object)
	for name, value := range env {
		if env[name], err = binding(value, secrets); err != nil {
			return nil, fmt.Errorf("env.%s: %w", name, err)
		}
	}
	return config, nil
}

// binding gives a secret_ref the id of the secret that it names. Paperclip takes a plain value only as text.
func binding(value any, secrets []client.Secret) (any, error) {
	ref, isObject := value.(object)
	if !isObject {
		if _, isText := value.(string); !isText {
			text, _ := json.Marshal(value) // It was read as JSON.
			value = string(text)
		}
		return object{"type": "plain", "value": value}, nil
	}
	wanted, isNamed := ref["secretId"].(string)
	if ref["type"] != "secret_ref" || !isNamed {
		return ref, nil
	}
	names := map[string]string{}
	for _, secret := range secrets {
		if names[secret.ID] = secret.Name; agentconfig.Fold(secret.Key) == agentconfig.Fold(wanted) {
			names[secret.ID] = wanted
		}
	}
	var err error
	ref["secretId"], err = pick("secret of the company", wanted, names)
	return ref, err
}

// differences names the keys that change. It shows a value only if that is a number, a boolean or a directory.
func differences(prefix string, old, wanted object, removes bool) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		before, existed := old[key]
		shown := ""
		switch value := wanted[key].(type) {
		case float64, bool:
			shown = fmt.Sprint(": ", value)
		case string:
			if prefix == "" && (key == "cwd" || key == "filesFrom") {
				shown = ": " + value
			}
		}
		env, isEnv := wanted[key].(object)
		oldMembers, _ := before.(object)
		switch {
		case isEnv && prefix+key == "env":
			lines = append(lines, differences("env.", oldMembers, env, true)...)
		case !existed:
			lines = append(lines, "+ "+prefix+key+shown)
		case prefix != "" && oldMembers["value"] == client.Redacted:
			lines = append(lines, "? "+prefix+key+" is set again, since Paperclip does not show its value")
		case prefix != "" && reflect.DeepEqual(before, mergedOver(before, wanted[key])): // Paperclip adds its defaults.
		case !reflect.DeepEqual(before, wanted[key]):
			lines = append(lines, "~ "+prefix+key+shown)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(old)) {
		if _, isKept := wanted[key]; removes && !isKept {
			lines = append(lines, "- "+prefix+key)
		}
	}
	return lines
}

// test has the server test the config, since only it knows its PATH, its policy and its user's rights.
func (s Server) test(ctx context.Context, companyID, adapterType string, config object) error {
	report, err := s.API.TestEnvironment(ctx, companyID, adapterType, config)
	for _, check := range report.Checks {
		if check.Level == shared.LevelError {
			err = errors.Join(err, errors.New(strings.TrimSpace(check.Message+" "+check.Hint)))
		}
	}
	return err
}
