package reach

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote/wire"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// greeter says hello, and runs the first line that is not empty. It has no quote, backslash or "!", so that every login
// shell passes it on as it is.
const greeter = `echo; echo ` + wire.Mark + wire.Hello + ` $(uname -sm); while read -r line; do case $line in "") ;; *) eval "$line"; exit ;; esac; done`

// binary is what is sent.
type binary struct {
	path, hash string
	size       int64
}

var ownBinary = sync.OnceValues(func() (binary, error) { return readBinary(ipc.SelfPath) })

func readBinary(path string) (binary, error) {
	file, err := os.Open(path)
	if err != nil {
		return binary{}, permanentf("its binary %s cannot be read: %v", path, fault.Cause(err))
	}
	defer file.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, file)
	return binary{path, fmt.Sprintf("%x", sum.Sum(nil)), size}, err
}

// binaryFor takes what uname -sm says.
func (o Order) binaryFor(system string) (binary, error) {
	own := runtime.GOOS + " " + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	switch {
	case !strings.HasPrefix(system, "Linux"):
		return binary{}, permanentf("it is a %q machine, and a target must run Linux", system)
	case o.Target.Binary != "":
		return readBinary(o.Target.Binary)
	case !strings.EqualFold(system, own):
		return binary{}, permanentf("it is %s, and this plugin is for %s/%s; set its binary to this release's build for that", system, runtime.GOOS, runtime.GOARCH)
	default:
		return ownBinary()
	}
}

// awaitHello sends empty lines meanwhile, in case a login script reads some.
func (c *carrier) awaitHello() (system string, err error) {
	var feeding sync.WaitGroup
	defer feeding.Wait()
	heard := make(chan struct{})
	defer close(heard)
	feeding.Go(func() {
		for {
			select {
			case <-time.After(500 * time.Millisecond):
				_, _ = io.WriteString(c, "\n")
			case <-heard:
				return
			}
		}
	})
	_, system, err = c.next()
	return system, err
}

func say(word string) string { return "echo " + shellquote.Join(wire.Mark+word) }

// fetchScript leaves a whole binary at $f. It is sent only once the far side has asked, because head may read past its end.
func fetchScript(b binary) string {
	check := shellquote.Join(wire.RoleCheck, b.hash)
	return fmt.Sprintf(`"$f" %s 2> /dev/null || { %s; t=$f.$$; head -c %d > "$t" && chmod 755 "$t" && "$t" %[1]s && mv -f "$t" "$f" || { rm -f "$t"; exit 1; }; }`, check, say(wire.Send), b.size)
}

func (o Order) attachArgs(mode string) []string {
	return []string{wire.RoleAttach, o.Session, o.Target.Disconnect.String(), mode}
}

// install sends a script, and the binary if that asks for it. It returns when the far side has said the word.
func (o Order) install(c *carrier, script string, b binary, until string) error {
	_, _ = io.WriteString(c, script+"\n") // Reading says what is wrong.
	return o.await(c, b, until)
}

func (o Order) await(c *carrier, b binary, until string) error {
	for wasSent := false; ; {
		switch word, rest, err := c.next(); {
		case err != nil && wasSent:
			return fmt.Errorf("the adapter's binary did not arrive whole, or does not run there; it must be built with CGO_ENABLED=0: %w", err)
		case err != nil:
			return err
		case word == wire.Ready && rest != o.Release:
			return permanentf("its binary is of release %.50s, and this plugin is %s", rest, o.Release)
		case word == until:
			return nil
		case word == wire.Gone:
			return &Ended{Code: shared.CodeTargetLost, Cause: cmp.Or(rest, "the adapter's process there has ended, or the machine was restarted")}
		case word == wire.Failed:
			return permanentf("%s", rest)
		case word == wire.Send:
			file, err := os.Open(b.path)
			if err != nil {
				return err
			}
			_, _ = io.CopyN(c, file, b.size)
			_, wasSent = file.Close(), true
		}
	}
}
