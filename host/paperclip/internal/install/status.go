package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/notify"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/operate"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// TypeStatus is a paperclip.TypeStatus.
type TypeStatus struct {
	Type       string
	Plugin     string
	Version    string
	Agents     int
	FallenBack bool
	Problem    string
	Checks     []shared.Check
}

// Status lists the types that have a package, here or registered from elsewhere, and those that agents have and the
// server lacks.
func (in Target) Status(ctx context.Context) ([]TypeStatus, error) {
	in.Type = "process"
	i, err := in.connect(ctx)
	if err != nil {
		return nil, err
	}
	agents, _, err := i.agentsByType(ctx)
	if err != nil {
		return nil, explainRefusal(err)
	}
	packages := i.registeredPackages()
	for adapterType := range agents {
		if i.known[adapterType].Type == "" {
			packages[adapterType] = ""
		}
	}
	for _, adapterType := range i.packages() {
		packages[adapterType] = cmp.Or(packages[adapterType], i.dir.Path("paperclip", adapterType))
	}
	all := []TypeStatus{}
	for _, adapterType := range slices.Sorted(maps.Keys(packages)) {
		status := TypeStatus{Type: adapterType, Agents: len(agents[adapterType])}
		dir := packages[adapterType]
		if dir != "" {
			status.Plugin, status.Version = i.activePlugin(ctx, dir)
		}
		if i.diagnose(ctx, &status); status.Problem == "" {
			if status.Checks, err = i.examine(ctx, status, readManifest(dir).Version); err != nil {
				return nil, explainRefusal(err)
			}
		}
		all = append(all, status)
	}
	return all, nil
}

// registeredPackages returns the directory of each of this project's packages that the server knows, by its type.
func (i *installer) registeredPackages() map[string]string {
	packages := map[string]string{}
	for adapterType, entry := range i.known {
		// The last two kinds are ours even if their files are gone.
		if dir := i.registeredDir(entry); filepath.IsAbs(dir) &&
			(readSettings(dir).Type != "" || entry.PackageName == packageName || dir == i.dir.Path("paperclip", adapterType)) {
			packages[adapterType] = dir
		}
	}
	return packages
}

// Server connects for the operator's commands.
func (in Target) Server(ctx context.Context) (operate.Server, error) {
	in.Type = "process"
	i, err := in.connect(ctx)
	if err != nil {
		return operate.Server{}, err
	}
	return i.server(), nil
}

func (i *installer) server() operate.Server {
	server := operate.Server{API: i.api, Dir: i.dir, Progress: i.Progress}
	for adapterType := range i.registeredPackages() {
		if entry := i.known[adapterType]; entry.IsExternal() && !entry.OverridePaused {
			server.Types = append(server.Types, adapterType)
		}
	}
	return server
}

// examineTasks says whether anything needs a person, and whether anyone would be told.
func (i *installer) examineTasks(ctx context.Context, adapterType string) ([]shared.Check, error) {
	server := i.server()
	server.Types = []string{adapterType}
	tasks, err := server.Tasks(ctx)
	checks := []shared.Check{notify.OutboxOf(string(i.dir)).Check()}
	if len(tasks) > 0 {
		checks = append(checks, shared.Check{
			Code:    "tasks_need_person",
			Level:   shared.LevelWarn,
			Message: fmt.Sprintf("Tasks that need a person: %d.", len(tasks)),
			Hint:    "To list them: adapter-host paperclip tasks",
		})
	}
	return checks, err
}

// activePlugin chooses as the package's own host does.
func (i *installer) activePlugin(ctx context.Context, packageDir string) (adapterType, release string) {
	s := readSettings(packageDir)
	programs, _ := filepath.Glob(packageDir + "-*/bin") // Those of npm's package are in the one for this platform.
	fallback := append(programs, filepath.Join(packageDir, "bin"))[0]
	h, err := host.New(host.Options{Dir: cmp.Or(s.AdaptersDir, string(i.dir)), FallbackDir: fallback})
	if err != nil {
		return "", ""
	}
	defer h.Close()
	described, _ := h.Adapter(cmp.Or(s.Plugin, "process")).Describe(ctx)
	return described.Type, described.Version
}

func (i *installer) diagnose(ctx context.Context, status *TypeStatus) {
	remedy := "; run: adapter-host paperclip install --type " + status.Type
	switch entry := i.known[status.Type]; {
	case !entry.IsExternal():
		status.FallenBack, status.Problem = true, "Paperclip has not loaded it"+remedy
		return
	case entry.OverridePaused:
		status.FallenBack, status.Problem = true, "its override is paused in Paperclip"+remedy
		return
	}
	answered, _, err := i.reachPlugin(ctx, status.Type)
	if err != nil {
		// The built-in has no schema, and passes the test without a word of a plugin.
		status.FallenBack = client.StatusOf(i.api.CheckSchema(ctx, status.Type)) == http.StatusNotFound
		status.Problem = err.Error() + remedy
		return
	}
	// The server's word counts. Root, for one, does not start the plugins of another user to ask them.
	var plugin, release string
	if _, err := fmt.Sscanf(answered, "Tested by %s %s", &plugin, &release); err == nil {
		status.Plugin, status.Version = strings.TrimPrefix(plugin, adapterdir.Prefix), strings.TrimSuffix(release, ".")
	}
}

// examine has the server say what its runs can rely on, and which agents could not run.
func (i *installer) examine(
	ctx context.Context,
	status TypeStatus,
	packageVersion string,
) (checks []shared.Check, err error) {
	if status.Plugin == shared.TypeProcess && packageVersion != "" && status.Version != packageVersion {
		checks = append(checks, shared.Check{
			Code: "other_version", Level: shared.LevelWarn,
			Message: fmt.Sprintf("Runs use the plugin %s of %s, not the package's %s.", status.Version, i.dir, packageVersion),
			Hint:    "If that is not meant, see adapter-host list, and then adapter-host use or remove.",
		})
	}
	companies, err := i.api.Companies(ctx)
	if err != nil || len(companies) == 0 {
		return checks, err
	}
	aboutTasks, err := i.examineTasks(ctx, status.Type)
	if err != nil {
		return nil, err
	}
	checks = slices.Concat(checks, i.examineMachine(ctx, companies[0].ID, status), aboutTasks)
	for _, company := range companies {
		agents, err := i.api.Agents(ctx, company.ID)
		if err != nil {
			return nil, err
		}
		for _, agent := range agents {
			if agent.AdapterType == status.Type && agent.Status != "terminated" {
				checks = append(checks, i.examineAgent(ctx, company.ID, agent)...)
			}
		}
	}
	return checks, nil
}

func (i *installer) examineMachine(ctx context.Context, companyID string, status TypeStatus) (checks []shared.Check) {
	probe := map[string]any{"command": probeCommand, "surviveRestart": true, "timeoutSec": 1}
	if status.Plugin == shared.TypeProcess {
		// The directory is never made. It must only not hold the adapters directory.
		probe["sandbox"], probe["cwd"], probe["limits.memoryMB"] = true, filepath.Join(os.TempDir(), "paperclip-status"), 1024
	}
	report, _ := i.api.TestEnvironment(ctx, companyID, status.Type, probe) // diagnose has just made the same call.
	for _, check := range report.Checks {
		switch check.Code {
		case "process_sandbox":
			check.Message, _, _ = strings.Cut(check.Message, " Writable:")
		case "process_limits":
			if at := strings.Index(check.Message, ". "); at >= 0 && check.Level == shared.LevelInfo {
				check.Message = check.Message[at+2:]
			}
		case "api_reachable", "survive_restart":
		default:
			continue
		}
		if check.Level == shared.LevelError { // It fails only the agents that ask for it.
			check.Level = shared.LevelWarn
		}
		checks = append(checks, check)
	}
	return checks
}

// examineAgent returns the first reason why the agent could not run, if there is one.
func (i *installer) examineAgent(ctx context.Context, companyID string, agent client.Agent) []shared.Check {
	// Paperclip hides plain values, and a hidden PATH would find no command.
	var config map[string]any
	_ = json.Unmarshal(agent.AdapterConfig, &config) // It is JSON.
	if env, _ := config["env"].(map[string]any); strings.Contains(fmt.Sprint(env["PATH"]), client.Redacted) {
		return nil
	}
	report, err := i.api.TestEnvironment(ctx, companyID, agent.AdapterType, config)
	failure := shared.Check{Message: fmt.Sprint(err)}
	if at := slices.IndexFunc(report.Checks, func(c shared.Check) bool { return c.Level == shared.LevelError }); at >= 0 {
		failure = report.Checks[at]
	} else if err == nil {
		return nil
	}
	return []shared.Check{{
		Code: "agent_fails", Level: shared.LevelWarn, Hint: failure.Hint,
		Message: fmt.Sprintf("The agent %q fails its environment test: %s", agent.Name, failure.Message),
	}}
}
