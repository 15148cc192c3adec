package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
)

// A user's master connection has masterTimeout to answer, a login helloTimeout, and the daemon's start sshTimeout.
const masterTimeout, helloTimeout, sshTimeout = 3 * time.Second, 30 * time.Second, 2 * time.Minute

var (
	errSilentMaster = errors.New("the master connection of ssh does not answer")
	errNoHello      = fmt.Errorf("the login did not run the adapter's command within %v; a start-up file such as "+
		".bashrc may be waiting, or may start another shell where there is no terminal", helloTimeout)
)

// sshOptions override what a user's config may have for interactive work. The adapter uses a master connection but
// never starts one, since ending that would end the user's own sessions.
var sshOptions = []string{
	"BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=15", "ControlMaster=no",
	"ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "RemoteCommand=none",
}

// newerSSHOptions are unknown before OpenSSH 8.7. IgnoreUnknown would replace the user's own list.
var newerSSHOptions = []string{"StdinNull=no", "SessionType=default", "ForkAfterAuthentication=no"}

// sshDialer has one daemon for all the runs that go to a machine.
type sshDialer struct {
	Destination
	executable executable
	guard      *guard
	// isOld is true for an ssh without newerSSHOptions. passesMaster, when the last connection did without the master.
	isOld, passesMaster bool
}

// args ends with the destination.
func (w *sshDialer) args(flags ...string) []string {
	ssh := w.Target.SSH
	args := append([]string{cmp.Or(ssh.Program, "ssh"), "-T"}, flags...)
	if ssh.ConfigFile != "" {
		args = append(args, "-F", ssh.ConfigFile)
	}
	options := slices.Clone(sshOptions)
	if !w.isOld {
		options = append(options, newerSSHOptions...)
	}
	if w.passesMaster {
		options = append(options, "ControlPath=none")
	}
	for _, option := range options {
		args = append(args, "-o", option)
	}
	return append(args, "--", ssh.Destination)
}

// eachPlace is a loop over the directories $d that may hold the binary $f. It runs none if no body has left it.
func (w *sshDialer) eachPlace(body, none string) string {
	places := `"${XDG_CACHE_HOME:-$HOME/.cache}" /var/tmp /tmp /dev/shm`
	if w.Target.Dir != "" {
		places = shellquote.Join(w.Target.Dir)
	}
	return fmt.Sprintf(
		`for p in %s ""; do d=$p/paperclip-adapter-$(id -u); f=$d/bin/%.20s; [ "$p" ] || { %s; exit; }; %s; done; `, places,
		w.executable.hash, none, body)
}

// startScript takes the first directory that is the user's own, has room, and may hold programs.
func (w *sshDialer) startScript() string {
	const roomForRuns = 64 << 10
	hint := "each of ~/.cache, /var/tmp, /tmp and /dev/shm there is full, or may not hold programs; set dir to another place"
	if w.Target.Dir != "" {
		hint = "its dir is full, cannot be written, or may not hold programs"
	}
	probe := fmt.Sprintf(`t=$d/bin/probe.$$; n=%d; [ -x "$f" ] && n=%d; `, w.executable.size+roomForRuns, roomForRuns) +
		`(umask 077; mkdir -p "$d/bin") 2> /dev/null && [ -O "$d" ] && [ ! -L "$d" ] && chmod 700 "$d" && ` +
		`{ head -c $n /dev/zero > "$t" && chmod 700 "$t" && [ -x "$t" ] && rm "$t" && break; ` +
		`rm -f "$t"; rmdir "$d/bin" "$d"; } 2> /dev/null`
	return w.eachPlace(probe, say(failed+" "+hint)) + w.attachScript(modeStart)
}

// findScript takes the directory in which the daemon was started.
func (w *sshDialer) findScript() string {
	return w.eachPlace(
		fmt.Sprintf(`[ -O "$d" ] && [ ! -L "$d" ] && [ -S "$d/bin/%s%s" ] && break`, w.Session, socketSuffix), say(gone))
}

func (w *sshDialer) attachScript(mode string) string {
	return fetchScript(w.executable) + `; exec "$f" ` + shellquote.Join(w.attachArgs(mode)...)
}

// attach uses a master connection of the user's while that answers, since it may hold their second factor.
func (w *sshDialer) attach(ctx context.Context, script func() string) (conn io.ReadWriteCloser, err error) {
	w.passesMaster = false
	conn, err = w.logIn(ctx, script, true)
	if mentions(err, "command-line: line 0: Bad configuration option") && !w.isOld {
		w.isOld = true
		conn, err = w.logIn(ctx, script, true)
	}
	if !errors.Is(err, errSilentMaster) {
		return conn, err
	}
	w.passesMaster = true
	if conn, err = w.logIn(ctx, script, false); isLoginRefused(err) { // The master may only be slow.
		w.passesMaster = false
		if conn, slowErr := w.logIn(ctx, script, false); slowErr == nil {
			return conn, nil
		}
	}
	return conn, err
}

func (w *sshDialer) logIn(ctx context.Context, script func() string, doubtsMaster bool) (io.ReadWriteCloser, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	waiting, heard := context.WithCancel(ctx)
	defer heard()
	checkMaster := w.args("-O", "check")
	go func() {
		pause(waiting, masterTimeout)
		if doubtsMaster && command(waiting, checkMaster).Run() == nil && waiting.Err() == nil {
			giveUp(errSilentMaster)
		}
		if pause(waiting, helloTimeout-masterTimeout); waiting.Err() == nil {
			giveUp(errNoHello)
		}
	}()
	return connect(ctx, append(w.args(), greeterCommand), func(c *carrier) error {
		system, err := c.awaitHello()
		heard()
		if err == nil && w.executable.hash == "" {
			w.executable, err = w.binaryFor(system)
		}
		if err != nil {
			return err
		}
		return w.install(c, script(), w.executable, ready)
	})
}

func isLoginRefused(err error) bool {
	return mentions(err, "Permission denied", "Too many authentication failures", "Host key verification failed")
}

func (w *sshDialer) Open(ctx context.Context) (conn io.ReadWriteCloser, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, sshTimeout,
		fmt.Errorf("it did not answer, or did not take the adapter's binary, within %v", sshTimeout))
	defer cancel()
	err = fault.Retry{
		Attempts: 8,
		Pause:    func(attempt int) time.Duration { return rand.N(time.Duration(attempt) * time.Second) },
		// A server past its MaxStartups hangs up before it has said anything.
		While: func(err error) bool {
			return !isLoginRefused(err) &&
				mentions(err, "_exchange_identification", "Connection closed by", "Connection reset by")
		},
	}.Do(ctx, func(int) (err error) {
		conn, err = w.attach(ctx, w.startScript)
		return err
	})
	if isLoginRefused(err) {
		return nil, permanent{err}
	}
	if err == nil { // A login script may read the first lines.
		stop := "\n\n\n" + w.findScript() + `exec "$f" ` + shellquote.Join(w.attachArgs(modeStop)...) + "\n"
		w.guard = startGuard(w.Target.Disconnect, stop, append(w.args(), greeterCommand))
	}
	return conn, err
}

func (w *sshDialer) Reopen(ctx context.Context) (io.ReadWriteCloser, error) {
	return w.attach(ctx, func() string { return w.findScript() + w.attachScript(modeResume) })
}

func (*sshDialer) Explain(context.Context) string { return "" }

func (w *sshDialer) Close(owesStop bool) {
	if owesStop {
		w.guard.fire()
	} else {
		w.guard.disarm()
	}
}
