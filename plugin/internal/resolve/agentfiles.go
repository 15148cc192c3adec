package resolve

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// The names in the private directory.
const instructionsDirName, skillsName, mcpName = "instructions", "skills", "mcp.json"

// agentFileWriter gives a command its agent's instructions, skills and MCP servers. What the command can read where it lies
// stays there, and the rest is copied to its private directory.
type agentFileWriter struct {
	*Plan
	in   Input
	copy copier
	// isForTarget is true when the command can read nothing of this machine.
	isForTarget bool
}

// addAgentFiles runs with the plugin's own permissions.
func addAgentFiles(plan *Plan, in Input, machine Machine) {
	e := agentFileWriter{Plan: plan, in: in, copy: copier{dir: &plan.Job.Dir}}
	if wanted := plan.Config.Equipment; plan.Config.IsConfined() && (wanted.InstructionsFile != "" || len(wanted.Skills) > 0) {
		e.copy.hidden = plan.privatePaths(in, machine)
	}
	e.addFiles()
	if in.Remote != nil {
		unpack(in.Remote.AgentFiles, plan)
	}
	e.addServers()
}

// pack copies the instructions and skills for a target.
func pack(plan *Plan, in Input, hidden []string) *spec.AgentFiles {
	plan.env = environment{values: map[string]string{}, own: map[string]bool{}}
	e := agentFileWriter{Plan: plan, in: in, copy: copier{dir: &plan.Job.Dir, hidden: hidden}, isForTarget: true}
	e.addFiles()
	return &spec.AgentFiles{Dirs: plan.Job.Dir.Dirs, Files: plan.Job.Dir.Files, Variables: plan.env.values}
}

func (e *agentFileWriter) addFiles() {
	wanted := e.Config.Equipment
	if wanted.InstructionsFile != "" {
		if err := e.addInstructions(e.absoluteIfSet(wanted.InstructionsFile), e.absoluteIfSet(wanted.InstructionsRoot)); err != nil {
			e.LeaveOut("The agent's instructions in %s are not passed on: %v.", wanted.InstructionsFile, fault.Cause(err))
		}
	}
	if len(wanted.Skills) > 0 {
		e.Job.Dir.Dirs = append(e.Job.Dir.Dirs, skillsName)
		e.env.set("PAPERCLIP_SKILLS_DIR", filepath.Join(e.Job.Dir.Path, skillsName))
	}
	isTaken := map[string]bool{}
	for _, skill := range wanted.Skills {
		err := errors.New("it is not in the company's library, under a name of its own")
		if skill.Source != "" && filepath.IsLocal(skill.Name) && filepath.Base(skill.Name) == skill.Name && skill.Name != "." && !isTaken[skill.Name] {
			isTaken[skill.Name] = true
			err = e.addSkill(filepath.Join(skillsName, skill.Name), e.absoluteIfSet(skill.Source))
		}
		if err != nil {
			e.LeaveOut("The skill %.100s is not passed on: %v.", skill.Name, fault.Cause(err))
		}
	}
}

func (e *agentFileWriter) absoluteIfSet(path string) string {
	if path == "" {
		return ""
	}
	return e.Absolute(path)
}

func (e *agentFileWriter) addInstructions(file, root string) error {
	if root == "" || !paths.Within(file, root) {
		root = file
	}
	below, _ := filepath.Rel(filepath.Dir(root), file)
	copyName := filepath.Join(instructionsDirName, filepath.Base(root))
	place, isCopy, err := e.reach(root, file, copyName)
	if err != nil {
		return err
	}
	if isCopy {
		file = filepath.Join(filepath.Dir(place), below)
	}
	e.env.set("PAPERCLIP_INSTRUCTIONS_FILE", file)
	return nil
}

func (e *agentFileWriter) addSkill(name, source string) error {
	place, isCopy, err := e.reach(source, filepath.Join(source, "SKILL.md"), name)
	switch {
	case err != nil || isCopy:
		return err
	case runtime.GOOS == "windows": // Making a link takes a privilege there.
		return e.copy.add(source, "SKILL.md", name)
	default:
		e.Job.Dir.Links = append(e.Job.Dir.Links, paths.Link{Path: name, Target: place})
		return nil
	}
}

// reach returns where the command finds a file or a folder, which must have the entry file.
func (e *agentFileWriter) reach(path, entry, copyName string) (place string, isCopy bool, err error) {
	if info, err := os.Stat(entry); err != nil {
		return "", false, err
	} else if !info.Mode().IsRegular() {
		return "", false, errors.New("it is no file")
	}
	if !e.Config.IsConfined() && !e.isForTarget {
		return path, false, nil
	}
	box, writable := e.Job.Command.Sandbox, e.Policy.Writable(e.Home)
	if box != nil {
		writable = append(writable, box.Write...)
	}
	resolved, err := paths.Grant(path, writable)
	if err != nil {
		return "", false, err
	}
	var isReadable bool
	_ = e.User.Do(func() { isReadable = paths.MayRead(entry) }) // Resolve has shown that this works.
	needed, _ := filepath.Rel(path, entry)
	switch isOffered := paths.Within(resolved, paths.Grants(e.in.Offered, nil)...); {
	case e.isForTarget && !isOffered && (e.Policy.User != "" || e.Policy.CheckGrant(resolved, false, e.Home, nil, writable) != nil):
		err = errors.New("the operator's policy does not let it be read on this machine")
	case e.isForTarget:
		err = e.copy.add(resolved, needed, copyName)
	case isReadable && (box == nil || box.CanRead(resolved) && resolved == path):
		return path, false, nil
	case isOffered:
		err = e.copy.add(resolved, needed, copyName)
	case box == nil || !isReadable:
		err = errors.New("the command's user may not read it")
	case !box.CanRead(resolved) && e.Policy.CheckGrant(resolved, false, e.Home, nil, writable) != nil:
		err = errors.New("the operator's policy does not allow it in sandbox.read")
	default:
		_ = e.User.Do(func() { err = e.copy.add(resolved, needed, copyName) })
	}
	return filepath.Join(e.Job.Dir.Path, copyName), true, err
}

func (e *agentFileWriter) addServers() {
	if len(e.in.MCPServers) == 0 {
		return
	}
	type server struct {
		Type    string            `json:"type"`
		URL     string            `json:"url"`
		Headers map[string]string `json:"headers,omitempty"`
	}
	servers := map[string]server{}
	for _, s := range e.in.MCPServers {
		if e.Config.IsConfined() {
			s = e.api.behindGateway(s, e.in)
		}
		entry := server{Type: "http", URL: s.URL}
		if s.Token != "" {
			entry.Headers = map[string]string{"Authorization": "Bearer " + s.Token}
		}
		servers[s.Name] = entry
	}
	data, _ := json.Marshal(map[string]any{"mcpServers": servers}) // It holds only text.
	e.Job.Dir.Files = append(e.Job.Dir.Files, spec.NewFile(mcpName, data))
	e.env.set("PAPERCLIP_MCP_CONFIG_FILE", filepath.Join(e.Job.Dir.Path, mcpName))
}
