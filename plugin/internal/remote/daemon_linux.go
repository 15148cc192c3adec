package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// daemon serves one link.
type daemon struct {
	engine  Engine
	streams *yamux.Session
	// dir is for its runs' files.
	dir string
	// evicted ends when the daemon is told to end.
	evicted context.Context
	// api returns the origin that leads to the plugin's gateway.
	api func() (string, error)
}

func serve(engine Engine, session, outageText string) error {
	outage, err := time.ParseDuration(outageText)
	top, enterErr := enterBin()
	if err = errors.Join(err, enterErr); err != nil {
		return err
	}
	evicted, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer release()
	listener, err := net.Listen("unix", session+socketSuffix)
	if err != nil {
		return err
	}
	defer listener.Close()
	d := &daemon{engine: engine, dir: filepath.Join(top, "work", session), evicted: evicted}
	defer removeAll(d.dir)
	defer engine.Close()
	if err := d.prepare(top); err != nil {
		return err
	}
	go sweep(top)

	l := newLink(timingFor(outage))
	d.streams, _ = yamux.Server(l, multiplexing()) // Only a wrong config fails.
	d.api = sync.OnceValues(d.listenForAPI)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				if n, _ := conn.Read(make([]byte, 1)); n == 1 {
					l.Carry(conn)
				}
			}()
		}
	}()
	var calls sync.WaitGroup
	for stream, err := d.streams.AcceptStreamWithContext(evicted); err == nil; stream, err = d.streams.AcceptStreamWithContext(evicted) {
		answered := make(chan struct{})
		calls.Go(func() { <-answered })
		go d.answer(stream, sync.OnceFunc(func() { close(answered) }))
	}
	calls.Wait()
	if evicted.Err() != nil { // The plugin asks the cluster why, and that knows only while the pod is there.
		select {
		case <-l.Done():
		case <-time.After(5 * time.Second):
		}
	}
	return nil
}

// prepare gives the runs a temporary directory where the machine's cannot be written, and a home where the user has
// none, as in many a pod.
func (d *daemon) prepare(top string) error {
	err := errors.Join(os.MkdirAll(d.dir, 0o700), os.Setenv(shared.EnvAdaptersDir, filepath.Join(top, "bin")))
	home := os.Getenv("HOME")
	for name, isUsable := range map[string]bool{
		"HOME":   paths.MayWrite(home) || home != "/" && paths.MayRead(home),
		"TMPDIR": paths.MayWrite(os.TempDir()),
	} {
		if !isUsable {
			own := filepath.Join(d.dir, strings.ToLower(name))
			err = errors.Join(err, os.Mkdir(own, 0o700), os.Setenv(name, own))
		}
	}
	if os.Getenv("SSH_CONNECTION") != "" {
		err = errors.Join(err, addLoginPath())
	}
	return err
}

// addLoginPath appends the directories that only a login shell has in PATH, as from ~/.profile. sshd starts none for a
// command.
func addLoginPath() error {
	const timeout = 3 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var said bytes.Buffer
	shell := command(ctx, []string{os.Getenv("SHELL")})
	shell.Args[0] = "-" + filepath.Base(shell.Path) // Every shell takes that for a login.
	shell.Stdin, shell.Stdout = strings.NewReader("\n\n\n"+`exec sh -c 'echo; echo "`+mark+`$PATH"'`+"\n"), &said
	if process.StartCommand(shell.Start) == nil {
		_ = shell.Wait() // Only its output counts.
	}
	_, loginPath, _ := strings.Cut(said.String(), mark)
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, dir := range filepath.SplitList(strings.TrimSpace(loginPath)) {
		if filepath.IsAbs(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return os.Setenv("PATH", strings.Join(dirs, ":"))
}

func (d *daemon) listenForAPI() (origin string, err error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			go func() {
				defer conn.Close()
				if stream, err := d.streams.OpenStream(); err == nil {
					splice(stream, conn)
				}
			}()
		}
	}()
	return fmt.Sprint("http://", listener.Addr()), nil
}

// removeAll also removes what a command has made read-only. Nobody is left to hear of a failure.
func removeAll(path string) { _ = paths.RemoveTree(path) }

// sweep removes what killed daemons have left, and binaries that have not been used for a month.
func sweep(top string) {
	const binaryLifetime, uploadLifetime = 30 * 24 * time.Hour, time.Hour
	_ = os.Chtimes(os.Args[0], time.Now(), time.Now())
	entries, _ := os.ReadDir(".")
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		age := time.Since(info.ModTime())
		if session, isSocket := strings.CutSuffix(entry.Name(), socketSuffix); !isSocket {
			if info.Mode().IsRegular() && (age > binaryLifetime || age > uploadLifetime && strings.Contains(entry.Name(), ".")) {
				_ = os.Remove(entry.Name())
			}
		} else if conn, err := dial(session, 100*time.Millisecond); err == nil {
			// One that has just been made may not be listening yet.
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			removeAll(filepath.Join(top, "work", session))
			_ = os.Remove(entry.Name())
		}
	}
}
