package remote

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
)

const sshTimeout = 2 * time.Minute

// sshDialer has one daemon for all the runs that go to a machine.
type sshDialer struct {
	Destination
	executable executable
	disarm     func()
}

func (w *sshDialer) args(remote string) []string {
	ssh := w.Target.SSH
	args := []string{cmp.Or(ssh.Program, "ssh"), "-T"}
	if ssh.ConfigFile != "" {
		args = append(args, "-F", ssh.ConfigFile)
	}
	for _, option := range []string{"BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=15", "ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "RemoteCommand=none"} {
		args = append(args, "-o", option)
	}
	return append(args, "--", ssh.Destination, remote)
}

// placeScript sets $d to the first directory that is the user's own, and may hold programs.
func (w *sshDialer) placeScript() string {
	places, hint := `"${XDG_CACHE_HOME:-$HOME/.cache}" /var/tmp /tmp /dev/shm`,
		"none of ~/.cache, /var/tmp, /tmp and /dev/shm may hold programs there; set dir to a place that may"
	if w.Target.Dir != "" {
		places, hint = shellquote.Join(w.Target.Dir), "its dir cannot be written, or may not hold programs"
	}
	return fmt.Sprintf(`for p in %s ""; do d=$p/paperclip-adapter-$(id -u); [ "$p" ] || { %s; exit 1; }; `, places,
		say(failed+" "+hint)) +
		`(umask 077; mkdir -p "$d/bin") 2> /dev/null && [ -O "$d" ] && [ ! -L "$d" ] && chmod 700 "$d" && { true > "$d/bin/probe"; } 2> /dev/null && ` +
		`{ chmod 700 "$d/bin/probe" && [ -x "$d/bin/probe" ] && break; rm -f "$d/bin/probe"; rmdir "$d/bin" "$d"; } 2> /dev/null; done; ` +
		fmt.Sprintf(`f=$d/bin/%.20s; `, w.executable.hash)
}

func (w *sshDialer) attachScript(mode string) string {
	return w.placeScript() + fetchScript(w.executable) + `; exec "$f" ` + shellquote.Join(w.attachArgs(mode)...)
}

func (w *sshDialer) attach(ctx context.Context, mode string) (io.ReadWriteCloser, error) {
	return connect(ctx, w.args("sh -c '"+greeter+"'"), func(c *carrier) error {
		system, err := c.awaitHello()
		if err == nil && w.executable.hash == "" {
			w.executable, err = w.binaryFor(system)
		}
		if err != nil {
			return err
		}
		return w.install(c, w.attachScript(mode), w.executable, ready)
	})
}

func (w *sshDialer) Open(ctx context.Context) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, sshTimeout, fmt.Errorf("it did not answer within %v", sshTimeout))
	defer cancel()
	var conn io.ReadWriteCloser
	err := fault.Retry{
		Attempts: 8,
		Pause:    func(attempt int) time.Duration { return rand.N(time.Duration(attempt) * time.Second) },
		// A server past its MaxStartups hangs up before it has said anything.
		While: func(err error) bool {
			return mentions(err, "_exchange_identification", "Connection closed by", "Connection reset by")
		},
	}.Do(ctx, func(int) (err error) {
		conn, err = w.attach(ctx, modeStart)
		return err
	})
	if mentions(err, "Permission denied", "Host key verification failed") {
		return nil, permanent{err}
	}
	if err == nil { // A login script may read the first lines.
		w.disarm = guard("\n\n\n"+w.placeScript()+`exec "$f" `+shellquote.Join(w.attachArgs(modeStop)...)+"\n",
			w.args("sh -c '"+greeter+"'"))
	}
	return conn, err
}

func (w *sshDialer) Reopen(ctx context.Context) (io.ReadWriteCloser, error) {
	return w.attach(ctx, modeResume)
}

func (*sshDialer) Explain(context.Context) string { return "" }

func (w *sshDialer) Close() {
	if w.disarm != nil {
		w.disarm()
	}
}
