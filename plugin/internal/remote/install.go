package remote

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

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// greeter says hello, and runs the first line that is not empty. It has no quote, backslash or "!", so that every login
// shell passes it on as it is.
const greeter = `echo; echo ` + mark + hello + ` $(uname -sm); while read -r line; do case $line in "") ;; *) eval "$line"; exit ;; esac; done`

// executable is what is sent.
type executable struct {
	path, hash string
	size       int64
}

var ownBinary = sync.OnceValues(func() (executable, error) { return readBinary(process.SelfPath) })

func readBinary(path string) (executable, error) {
	file, err := os.Open(path)
	if err != nil {
		return executable{}, permanentf("its binary %s cannot be read: %v", path, fault.Cause(err))
	}
	defer file.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, file)
	return executable{path, fmt.Sprintf("%x", sum.Sum(nil)), size}, err
}

// binaryFor takes what uname -sm says.
func (o Destination) binaryFor(system string) (executable, error) {
	own := runtime.GOOS + " " + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	switch {
	case !strings.HasPrefix(system, "Linux"):
		return executable{}, permanentf("it is a %q machine, and a target must run Linux", system)
	case o.Target.Binary != "":
		return readBinary(o.Target.Binary)
	case !strings.EqualFold(system, own):
		return executable{},
			permanentf("it is %s, and this plugin is for %s/%s; set its binary to this release's build for that", system,
				runtime.GOOS, runtime.GOARCH)
	default:
		return ownBinary()
	}
}

// greeterCommand runs greeter, whatever the login shell is.
const greeterCommand = "sh -c '" + greeter + "'"

// awaitHello sends lines meanwhile, in case a login script reads some. One that has started another shell has dropped
// the command, and that shell takes it from these lines. Where the greeter does, it only greets again.
func (c *carrier) awaitHello() (system string, err error) {
	var feeding sync.WaitGroup
	defer feeding.Wait()
	heard := make(chan struct{})
	defer close(heard)
	feeding.Go(func() {
		for line := "\n"; ; line = "exec " + greeterCommand + "\n" {
			select {
			case <-time.After(500 * time.Millisecond):
				_, _ = io.WriteString(c, line)
			case <-heard:
				return
			}
		}
	})
	_, system, err = c.next()
	return system, err
}

func say(word string) string { return "echo " + shellquote.Join(mark+word) }

// fetchScript leaves a whole binary at $f. It is sent only once the target has asked, because head may read past its
// end.
func fetchScript(b executable) string {
	check := shellquote.Join(roleCheck, b.hash)
	return fmt.Sprintf(
		`"$f" %s 2> /dev/null || { %s; t=$f.$$; head -c %d > "$t" && chmod 755 "$t" && "$t" %[1]s && mv -f "$t" "$f" || { rm -f "$t"; exit 1; }; }`,
		check,
		say(send),
		b.size,
	)
}

func (o Destination) attachArgs(mode string) []string {
	return []string{roleAttach, o.Session, o.Target.Disconnect.String(), mode}
}

// install sends a script, and the binary if that asks for it. It returns when the target has said the word.
func (o Destination) install(c *carrier, script string, b executable, until string) error {
	_, _ = io.WriteString(c, script+"\n") // Reading says what is wrong.
	return o.await(c, b, until)
}

func (o Destination) await(c *carrier, b executable, until string) error {
	for wasSent := false; ; {
		switch word, rest, err := c.next(); {
		case err != nil && wasSent:
			return fmt.Errorf(
				"the adapter's binary did not arrive whole, or does not run there; it must be built with CGO_ENABLED=0: %w", err)
		case err != nil:
			return err
		case word == ready && rest != o.Release:
			return permanentf("its binary is of release %.50s, and this plugin is %s", rest, o.Release)
		case word == until:
			return nil
		case word == gone:
			return &daemonGone{
				Code:  shared.CodeTargetLost,
				Cause: cmp.Or(rest, "the adapter's process there has ended, or the machine was restarted"),
			}
		case word == failed:
			return permanentf("%s", rest)
		case word == send:
			file, err := os.Open(b.path)
			if err != nil {
				return err
			}
			_, _ = io.CopyN(c, file, b.size)
			_, wasSent = file.Close(), true
		}
	}
}
