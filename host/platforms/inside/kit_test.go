//go:build platforms

package inside

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

type object = map[string]any

var (
	// self is this program, which is also the command of most runs. The other programs lie beside it.
	self, _ = os.Executable()
	served  *host.Host
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "act" {
		if err := act(os.Args[2], os.Args[3:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	dir, err := os.MkdirTemp("", "adapters")
	if err == nil {
		served, err = host.New(host.Options{Dir: dir, StartTimeout: time.Minute})
	}
	if err != nil {
		panic(err)
	}
	defer served.Close()
	m.Run()
}

func act(what string, args []string) error {
	switch what {
	case "echo":
		fmt.Print(strings.Join(args, "|"))
	case "getenv":
		for _, name := range args {
			fmt.Print(os.Getenv(name) != "", " ")
		}
	case "exit":
		code, _ := strconv.ParseUint(args[0], 0, 32)
		os.Exit(int(code))
	case "daemon":
		child := exec.Command(self, "act", "hold")
		child.Stdout = os.Stdout
		if err := child.Start(); err != nil {
			return err
		}
		return child.Wait()
	case "hold":
		fmt.Println(os.Getpid())
		time.Sleep(time.Hour)
	case "hog":
		memory := bytes.Repeat([]byte{1}, 100<<20)
		time.Sleep(time.Hour)
		runtime.KeepAlive(memory)
	case "dial":
		conn, err := net.Dial(args[0], args[1])
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
		return err
	case "listen":
		listener, err := net.Listen(args[0], args[1])
		if err == nil {
			_, err = net.Dial(args[0], listener.Addr().String())
		}
		return err
	case "relay":
		return relay(args[0], args[1])
	case "rename":
		return os.Rename(args[0], args[1])
	default:
		return errors.New("unknown act")
	}
	return nil
}

// relay stands for Paperclip. It starts "adapter-host serve" as the bridge does, and lets a test speak to it on a
// socket.
func relay(socket, adaptersDir string) error {
	serve := exec.Command("setsid", filepath.Join(filepath.Dir(self), "adapter-host"), "serve", "--dir", adaptersDir,
		"--start-timeout", "1m")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	// The wrappers keep the socket from the child, so that its input ends with this process.
	serve.Stdin, serve.Stdout, serve.Stderr = struct{ io.Reader }{conn}, struct{ io.Writer }{conn}, os.Stderr
	return serve.Run()
}

// kit runs requests in a directory of its own.
type kit struct {
	*testing.T
	work string
}

func newKit(t *testing.T) kit {
	k := kit{t, filepath.Join(t.TempDir(), "work")}
	k.write("keep", "")
	return k
}

func (k kit) write(name, text string) {
	path := filepath.Join(k.work, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		k.Fatal(err)
	}
}

func acting(args ...string) object {
	return object{"command": self, "args": append([]string{"act"}, args...)}
}

type result struct {
	shared.Result
	t   *testing.T
	out string
}

// execute merges the configs. It calls onOutput, if not nil, at the first output.
func (k kit) execute(onOutput func(spawned shared.Spawned, cancel func()), configs ...object) result {
	merged := object{}
	for _, config := range configs {
		maps.Copy(merged, config)
	}
	config, _ := json.Marshal(merged)
	ctx, cancel := context.WithCancel(k.Context())
	defer cancel()
	var spawned shared.Spawned
	r := result{t: k.T}
	var err error
	r.Result, err = served.Adapter("process").
		Execute(ctx, shared.Request{Config: config, BaseDir: k.work}, func(event shared.Event) {
			spawned = *cmp.Or(event.Spawned, &spawned)
			if len(event.Stdout) > 0 && r.out == "" && onOutput != nil {
				onOutput(spawned, cancel)
			}
			r.out += strings.ReplaceAll(string(event.Stdout), "\r\n", "\n")
		})
	if err != nil {
		k.Fatal(err)
	}
	return r
}

func (k kit) run(configs ...object) result { return k.execute(nil, configs...) }

func (r result) prints(want string) result {
	r.t.Helper()
	if r.out != want {
		r.t.Errorf("stdout is %q, want %q: %s %s", r.out, want, r.ErrorMessage, gjson.GetBytes(r.ResultJSON, "stderr"))
	}
	return r
}

func (r result) gives(code shared.ErrorCode, mentions ...string) result {
	r.t.Helper()
	if r.ErrorCode != code ||
		slices.ContainsFunc(mentions, func(part string) bool { return !strings.Contains(r.ErrorMessage, part) }) {
		r.t.Errorf("the result is %q (%s), want %q with %q", r.ErrorCode, r.ErrorMessage, code, mentions)
	}
	return r
}
