package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// requestFlags supply what Paperclip would.
type requestFlags struct {
	adapterType, runID, task, wakeReason       string
	agent                                      shared.Agent
	contextFile, sessionFile, instructionsFile string
	apiURL, tokenSecret, like                  string
	secrets                                    secretSources
	text                                       taskFlags
	config                                     configFlags
	pipeline                                   pipelineFlags
	json, stdin                                bool
}

func (f *requestFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.json, "json", false, "print JSON for a program to read")
	flags.StringVar(&f.like, "like", "",
		"give the run what the last run of this `task` of Paperclip's got, such as DAT-53")
	f.config.register(cmd)
	flags.StringVar(&f.secrets.file, "secrets-file", "", "look secret_ref ids up in this dotenv `file`")
	flags.StringVar(&f.secrets.dir, "secrets-dir", "", "look them up in this `directory`, one file for each")
	flags.BoolVar(&f.secrets.fromEnv, "secrets-env", false, "look them up in the environment (my-token is MY_TOKEN)")
	flags.StringVar(&f.agent.ID, "agent-id", "local-agent", "the agent's `id`")
	flags.StringVar(&f.agent.Name, "agent-name", "local", "the agent's `name`")
	flags.StringVar(&f.agent.CompanyID, "company-id", "local-company", "the company's `id`")
	flags.StringVar(&f.runID, "run-id", "", "the run's `id` (default a random one)")
	flags.StringVar(&f.task, "task", "", "the task's `id`")
	f.text.register(cmd)
	f.pipeline.register(cmd)
	flags.StringVar(&f.wakeReason, "wake-reason", "", "why the agent was woken, such as issue_assigned")
	flags.StringVar(&f.contextFile, "context", "", "a JSON `file` with Paperclip's run context")
	flags.StringVar(&f.sessionFile, "session", "", "a JSON `file` with the previous run's sessionParams")
	flags.StringVar(&f.instructionsFile, "connection-instructions", "", "a Markdown `file` of connection instructions")
	flags.StringVar(&f.apiURL, "api-url", "", "the `URL` to give the command as PAPERCLIP_API_URL")
	flags.StringVar(&f.tokenSecret, "api-key-secret", "", "the `id` of the secret to give it as PAPERCLIP_API_KEY")
	flags.StringVar(&f.adapterType, "type", "", "the adapter `type` (default the file's adapterType, else process)")
	for _, supplied := range []string{
		"task", "task-title", "task-description", "param", "answer", "answer-text", "outcome", "attempt", "wake-reason", "context",
		"input", "subtasks", "state", "connection-instructions",
	} {
		cmd.MarkFlagsMutuallyExclusive("like", supplied)
	}
	_ = cmd.MarkFlagDirname("secrets-dir")
	_ = cmd.MarkFlagFilename("context", "json")
	_ = cmd.MarkFlagFilename("session", "json")
	cmd.ValidArgsFunction = cobra.FixedCompletions([]string{"json"}, cobra.ShellCompDirectiveFilterFileExt)
}

// withRequest makes the body of run or check: it reads the arguments and flags, and opens a host.
func (g *globals) withRequest(
	f *requestFlags, body func(context.Context, shared.Adapter, shared.Request) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		req := shared.Request{
			RunID:  cmp.Or(f.runID, "local-"+strings.ToLower(rand.Text()[:12])),
			Agent:  f.agent,
			APIURL: f.apiURL,
		}
		if f.stdin {
			req.Stdin = os.Stdin
			if cmd.ArgsLenAtDash() != 0 && (slices.Contains(args, "-") || slices.Contains(args, "/dev/stdin")) {
				return errors.New("the standard input cannot be both the config and, with --stdin, the command's")
			}
		}
		if !f.stdin && cmd.ArgsLenAtDash() == 0 {
			inheritInput(&req)
		}
		fileType, err := readConfig(cmd, args, &req)
		if err == nil {
			req.Config, err = f.config.apply(req.Config)
		}
		if err == nil {
			err = f.complete(cmd.Context(), &req)
		}
		if err != nil {
			return err
		}
		if f.like != "" {
			inputs, err := os.MkdirTemp("", "paperclip-inputs-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(inputs)
			var in paperclip.Installation
			if err := g.findServer(&in); err != nil {
				return err
			}
			if err := in.Replay(cmd.Context(), f.like, inputs, &req); err != nil {
				return fmt.Errorf("--like cannot be used: %w", err)
			}
		}
		h, err := g.open(&f.secrets)
		if err != nil {
			return err
		}
		defer h.Close()
		adapterType := cmp.Or(f.adapterType, fileType, "process")
		if adapterType == "process_plugin" { // The same adapter, as Paperclip knows it beside the built-in one.
			adapterType = "process"
		}
		return body(cmd.Context(), h.Adapter(adapterType), req)
	}
}

// absolute leaves out the paths that were not given, and those of pipes.
func absolute(paths ...string) (resolved []string) {
	for _, path := range paths {
		info, err := os.Stat(path)
		path, _ = filepath.Abs(path)
		if err == nil && (info.IsDir() || info.Mode().IsRegular()) && !strings.HasPrefix(path, "/dev/fd/") &&
			path != "/dev/stdin" {
			resolved = append(resolved, path)
		}
	}
	return resolved
}

func (f *requestFlags) complete(ctx context.Context, req *shared.Request) (err error) {
	if err := f.secrets.load(); err != nil {
		return err
	}
	req.Protected.Hidden = absolute(f.secrets.file, f.secrets.dir)
	if f.tokenSecret != "" {
		if req.AuthToken, err = f.secrets.ResolveSecret(ctx, host.SecretRef{ID: f.tokenSecret}); err != nil {
			return fmt.Errorf("--api-key-secret needs the secret %q: %w", f.tokenSecret, err)
		}
	}
	if f.sessionFile != "" {
		if req.Session, _, err = readObject(f.sessionFile); err != nil {
			return err
		}
	}
	if req.Params, err = f.text.payload(); err != nil {
		return err
	}
	if req.Answer, err = f.text.reply(); err != nil {
		return err
	}
	if err := f.pipeline.complete(req); err != nil {
		return err
	}
	req.Attempt = f.text.attempt
	req.Context, err = f.runContext()
	return err
}

func (f *requestFlags) runContext() (json.RawMessage, error) {
	members := map[string]json.RawMessage{}
	var err error
	if f.contextFile != "" {
		if _, members, err = readObject(f.contextFile); err != nil {
			return nil, err
		}
	}
	reason := f.wakeReason
	if reason == "" && f.pipeline.subtasksFile != "" {
		reason = "issue_children_completed"
	}
	for key, value := range map[string]string{"taskId": f.task, "issueId": f.task, "wakeReason": reason} {
		if value != "" {
			members[key], _ = json.Marshal(value)
		}
	}
	if issue := f.text.issue(members["paperclipIssue"]); issue != nil {
		members["paperclipIssue"] = issue
	}
	if f.instructionsFile != "" {
		saved, err := readText(f.instructionsFile)
		if err != nil {
			return nil, err
		}
		members["connectionInstructions"], _ = json.Marshal(map[string]string{"text": lineEndings.Replace(string(saved))})
	}
	return json.Marshal(members)
}
