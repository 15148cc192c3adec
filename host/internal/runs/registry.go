package runs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// ErrStopped is the cause with which a stop cancels a run.
var ErrStopped = errors.New("an operator stopped it")

// Registry holds one host's runs. It is safe for concurrent use.
type Registry struct {
	dir     runsDir
	name    string
	logger  hclog.Logger
	journal journal
	control control

	mu      sync.Mutex
	count   int
	entries map[int]*Entry
	// tickets wait for their runs to begin.
	tickets map[string]*Ticket
}

// New returns a registry, which touches the directory at its first run.
func New(dir adapterdir.Dir, logger hclog.Logger) *Registry {
	r := &Registry{
		dir: runsDir(dir.Runs()), name: fmt.Sprint(os.Getpid(), "-", strings.ToLower(rand.Text()[:6])), logger: logger,
		entries: map[int]*Entry{}, tickets: map[string]*Ticket{},
	}
	r.journal.dir, r.journal.ready = r.dir, r.publish
	return r
}

// Close writes what the journal lacks, and leaves the directory.
func (r *Registry) Close() {
	r.journal.flushWithin(answerTimeout)
	r.control.close()
}

// Begin adds a run. stop is to cancel it, or to kill it. The caller must call End.
func (r *Registry) Begin(adapterType string, req shared.Request, stop func(kill bool)) *Entry {
	r.mu.Lock()
	ticket := r.tickets[req.RunID]
	r.mu.Unlock()
	var e *Entry
	if ticket != nil {
		e = ticket.begin(stop)
	}
	if e == nil {
		e = &Entry{stop: stop, record: record{Run: describe(adapterType, req)}}
		r.add(e, req.RunID)
	}
	r.logger.Info("run started", "run", e.ID, "type", adapterType, "agent", e.AgentID, "task", e.TaskID)
	return e
}

func (r *Registry) add(e *Entry, runID string) {
	r.join()
	e.registry, e.holds, e.Version, e.Host = r, 1, formatVersion, r.name
	r.mu.Lock()
	r.count++
	e.Number = r.count
	if ticket := r.tickets[runID]; ticket != nil {
		delete(r.tickets, runID)
		ticket.bind(e)
	}
	started := e.record
	r.entries[e.Number] = e
	r.mu.Unlock()
	r.journal.add(started)
}

func (r *Registry) join() {
	r.control.first.Do(func() {
		_ = adapterdir.MakeDir(filepath.Dir(string(r.dir))) // publish says what is wrong.
		r.publish()
	})
}

// Logger is the host's.
func (r *Registry) Logger() hclog.Logger { return r.logger }

// Dir is the path of runs/, which may not exist.
func (r *Registry) Dir() string { return string(r.dir) }

// PrivateDir returns Dir once it exists, and only this user can enter it.
func (r *Registry) PrivateDir() (string, error) {
	_ = adapterdir.MakeDir(filepath.Dir(r.Dir())) // prepare says what is wrong.
	return r.Dir(), r.dir.prepare()
}

func describe(adapterType string, req shared.Request) Run {
	run := Run{
		ID: req.RunID, AdapterType: adapterType, State: Waiting, AgentID: req.Agent.ID, AgentName: req.Agent.Name,
		HostPID: os.Getpid(), StartedAt: time.Now().UTC(),
	}
	if run.ID == "" {
		run.ID = "run-" + strings.ToLower(rand.Text()[:12])
	}
	for name, value := range gjson.ParseBytes(req.Context).ForEach {
		switch name.Str {
		case "taskId", "issueId":
			run.TaskID = cmp.Or(run.TaskID, value.Str)
		case "paperclipIssue":
			run.Task = value.Get("identifier").Str
		}
	}
	secrets := append([]string{req.AuthToken}, req.Secrets...)
	for _, text := range []*string{&run.ID, &run.AgentID, &run.AgentName, &run.TaskID, &run.Task} {
		// A masker is too costly to build for every run.
		if slices.ContainsFunc(secrets, func(secret string) bool { return secret != "" && strings.Contains(*text, secret) }) {
			*text = mask.New(secrets...).Text(*text)
		}
		*text = strings.Clone(shorten(*text)) // Or it would keep the whole context in memory.
	}
	return run
}

func (r *Registry) find(number int) *Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries[number]
}

// own lists this host's runs, and measures them.
func (r *Registry) own() (records []record) {
	r.mu.Lock()
	entries := slices.Collect(maps.Values(r.entries))
	r.mu.Unlock()
	var table processTable
	for _, e := range entries {
		e.mu.Lock()
		now, spawned := e.record, e.spawned
		e.mu.Unlock()
		if spawned.PID != 0 && now.EndedAt.IsZero() {
			now.CPUSec, now.MemoryBytes = table.measure(spawned)
		}
		records = append(records, now)
	}
	return records
}

const socketSuffix = ".sock"

// runsDir is the path of runs/.
type runsDir string

func (d runsDir) path(name string) string { return filepath.Join(string(d), name) }

// prepare creates the directory, and refuses one that another user could enter or has made.
func (d runsDir) prepare() error {
	if err := adapterdir.MakeForOwner(string(d), 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(string(d))
	if err != nil {
		return err
	}
	return checkPrivate(string(d), info)
}

// atSocket calls use with an address of a host's socket. An address has room for about a hundred bytes, so on Linux it
// goes through a descriptor.
func (d runsDir) atSocket(host string, use func(address string) error) error {
	if runtime.GOOS != "linux" {
		return use(d.path(host + socketSuffix))
	}
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s%s", dir.Fd(), host, socketSuffix))
}

// hosts lists the names of those that have a socket.
func (d runsDir) hosts() (names []string, err error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: only the owner of %s can see its runs, and no sandboxed command can", fs.ErrPermission, d)
	}
	for _, entry := range entries {
		if name, isSocket := strings.CutSuffix(entry.Name(), socketSuffix); isSocket {
			names = append(names, name)
		}
	}
	return names, nil
}

// dial connects to a host. It removes the socket of one that was killed.
func (d runsDir) dial(host string) (conn net.Conn, err error) {
	err = d.atSocket(host, func(address string) (err error) {
		conn, err = net.DialTimeout("unix", address, answerTimeout)
		return err
	})
	// A socket that has just been made may not be listening yet.
	if info, statErr := os.Lstat(d.path(host + socketSuffix)); isRefused(err) && statErr == nil &&
		time.Since(info.ModTime()) > answerTimeout {
		_ = os.Remove(d.path(host + socketSuffix))
	}
	return conn, err
}

func isGone(err error) bool { return isRefused(err) || errors.Is(err, fs.ErrNotExist) }
