package resolve

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// The names in the private directory.
const instructionsDirName, skillsName, mcpName = "instructions", "skills", "mcp.json"

// agentFileWriter gives a command its agent's instructions, skills and MCP servers. What the command can read where it
// lies stays there, and the rest is copied to its private directory.
type agentFileWriter struct {
	*Plan
	in   Input
	copy *copier
	// isForTarget is true when the command can read nothing of this machine.
	isForTarget bool
}

// addAgentFiles runs with the plugin's own permissions.
func addAgentFiles(plan *Plan, in Input, machine Machine) {
	e := agentFileWriter{Plan: plan, in: in, copy: newCopier(&plan.Job.Dir, nil)}
	if wanted := plan.Config.AgentFiles; plan.Config.IsConfined() &&
		(wanted.InstructionsFile != "" || len(wanted.Skills) > 0) {
		e.copy.walk.Private = plan.privatePaths(in, machine)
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
	e := agentFileWriter{Plan: plan, in: in, copy: newCopier(&plan.Job.Dir, hidden), isForTarget: true}
	e.addFiles()
	return &spec.AgentFiles{Dirs: plan.Job.Dir.Dirs, Files: plan.Job.Dir.Files, Variables: plan.env.values}
}

func (e *agentFileWriter) addFiles() {
	wanted := e.Config.AgentFiles
	if wanted.InstructionsFile != "" {
		if err := e.addInstructions(e.absoluteIfSet(wanted.InstructionsFile),
			e.absoluteIfSet(wanted.InstructionsRoot)); err != nil {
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
		if skill.Source != "" && filepath.IsLocal(skill.Name) && filepath.Base(skill.Name) == skill.Name &&
			skill.Name != "." &&
			!isTaken[skill.Name] {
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

// What a run's instructions and skills may add up to, where they must be copied.
const maxCopiedBytes, maxCopiedEntries = 16 << 20, 2000

var errTooMuchToCopy = errors.New(
	"a confined command is given at most 16 MiB in 2000 files; add the folder to sandbox.read")

// privatePaths are never copied for a confined command, to its private directory or to a target. They have no links.
func (p Plan) privatePaths(in Input, machine Machine) []string {
	private := slices.Concat(in.Protected.Hidden, machine.PrivateInEtc(), []string{machine.AdaptersDir, paths.RunsDir()})
	if box := p.Config.Sandbox; box != nil {
		for _, entry := range box.Deny {
			private = append(private, p.Absolute(entry))
		}
	}
	return paths.Grants(private, nil)
}

// copier reads files for a private directory. It follows no link, and skips hidden names and private paths.
type copier struct {
	dir  *spec.Dir
	walk paths.Walk
}

func newCopier(dir *spec.Dir, private []string) *copier {
	return &copier{dir, paths.Walk{Private: private, Entries: maxCopiedEntries, Bytes: maxCopiedBytes}}
}

// add copies a file or a folder, whole or not at all. needed is the path in it without which it is of no use.
func (c *copier) add(source, needed, name string) error {
	root, err := os.OpenRoot(filepath.Dir(source))
	if err != nil {
		return err
	}
	defer root.Close()
	after, top, hasNeeded := c.walk, filepath.Base(source), false
	var dirs []string
	var files []spec.File
	if above := filepath.Dir(name); !slices.Contains(c.dir.Dirs, above) {
		dirs = append(dirs, above)
	}
	leadsToNeeded := func(path string) bool { return paths.Within(filepath.Join(top, needed), filepath.FromSlash(path)) }
	skips := func(path string, isHidden bool) bool { return isHidden && !leadsToNeeded(path) }
	err = after.Do(root, top, skips, func(path string, info fs.FileInfo) error {
		if info.IsDir() {
			dirs = append(dirs, name+path[len(top):])
			return nil
		}
		data, err := readAt(root, path, info.Size())
		files = append(files,
			spec.File{Name: name + path[len(top):], Parts: [][]byte{data}, IsExecutable: info.Mode()&0o100 != 0})
		hasNeeded = hasNeeded || leadsToNeeded(path)
		return err
	})
	if errors.Is(err, paths.ErrTooMany) {
		err = errTooMuchToCopy
	} else if err == nil && !hasNeeded {
		err = errors.New("it is hidden from the sandbox, or is a link")
	}
	if err == nil {
		c.walk = after
		c.dir.Dirs, c.dir.Files = append(c.dir.Dirs, dirs...), append(c.dir.Files, files...)
	}
	return err
}

// readAt refuses a file if another run has put a link in its way since the path was judged.
func readAt(root *os.Root, path string, size int64) ([]byte, error) {
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if !isAt(file, filepath.Join(root.Name(), path)) {
		return nil, errReplaced
	}
	return io.ReadAll(io.LimitReader(file, size))
}

var errReplaced = errors.New("it was replaced while it was read")

// isAt is false if another run has put a link in the way since the path was judged.
func isAt(file *os.File, path string) bool {
	actual, _ := os.Readlink(paths.OfDescriptor(int(file.Fd())))
	return actual == path || runtime.GOOS != "linux" // Nothing is confined there.
}
