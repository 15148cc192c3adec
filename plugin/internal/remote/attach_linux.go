package remote

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
)

// Main takes over the process if it was started on a target. Otherwise it returns at once.
func Main(engine Engine) {
	var err error
	switch args := os.Args[1:]; {
	case len(args) > 0 && args[0] == roleCheck:
		err = check(args[1:])
	case len(args) == 4 && args[0] == roleAttach:
		if err = attach(engine.Release(), args[1], args[2], args[3]); err != nil {
			fmt.Println(mark+failed, err)
		}
	case len(args) == 3 && args[0] == roleDaemon:
		err = serve(engine, args[1], args[2])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// check compares this binary with a hash, if it is given one.
func check(hashes []string) error {
	file, err := os.Open(process.SelfPath)
	if err != nil || len(hashes) == 0 {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil || fmt.Sprintf("%x", sum.Sum(nil)) != hashes[0] {
		return errors.New("the binary is not the one that was sent")
	}
	return nil
}

// enterBin lets a socket have a short path. It returns the directory above.
func enterBin() (top string, err error) {
	bin := filepath.Dir(os.Args[0])
	return filepath.Dir(bin), os.Chdir(bin)
}

func dial(session string, timeout time.Duration) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err = fault.Retry{Pause: fault.Every(2 * time.Millisecond)}.Do(ctx, func(int) error {
		conn, err = net.Dial("unix", session+socketSuffix)
		return err
	})
	return conn, err
}

func attach(release, session, outage, mode string) error {
	const startTimeout = 30 * time.Second
	top, err := enterBin()
	if err != nil {
		return err
	}
	conn, err := dial(session, 0)
	if err != nil && mode == modeStart {
		daemon := &exec.Cmd{
			Path:        os.Args[0],
			Args:        []string{os.Args[0], roleDaemon, session, outage},
			SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		}
		if err := process.StartCommand(daemon.Start); err != nil {
			return fmt.Errorf("the adapter cannot be started there: %w", fault.Cause(err))
		}
	}
	if err != nil && (mode == modeStart || mode == modeAwait) {
		if conn, err = dial(session, startTimeout); err != nil {
			return fmt.Errorf("the adapter does not listen there: %w", err)
		}
	}
	switch {
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		sweep(top)
		fmt.Println(mark + gone)
		return nil
	case err != nil:
		return err
	case mode == modeStop:
		_, err := conn.Write(append([]byte{isCarrier}, Farewell()...))
		_, _ = io.Copy(io.Discard, conn)
		return err
	}
	_, _ = conn.Write([]byte{isCarrier})
	fmt.Println(mark+ready, release)
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.Close()
	}()
	process.WidenPipe(os.Stdout, carrierPipeBytes)
	_, _ = io.Copy(os.Stdout, conn)
	return nil
}

// isCarrier is a connection's first byte, unless that only looks whether the daemon lives.
const isCarrier = 1
