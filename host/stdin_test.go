//go:build linux

package host_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (k *kit) piped(input io.Reader, config string) shared.Result {
	return k.execute(k.Context(), shared.Request{Config: []byte(config), BaseDir: k.work, Stdin: input}, nil)
}

func TestStdinArrivesWhole(t *testing.T) {
	k := withPlugin(t, host.Options{})
	data := make([]byte, 40<<20) // More than a request can hold.
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	want := fmt.Sprintf("%x  -\n", sha256.Sum256(append([]byte("first"), data...)))
	for _, more := range []string{"", `,"sandbox":true`, `,"tty":true`} {
		if result := k.piped(bytes.NewReader(data), `{"command":"sha256sum","stdin":"first"`+more+`}`); gjson.GetBytes(
			result.ResultJSON, "stdout").Str != want {
			t.Errorf("with %s: %s %s", more, result.ErrorMessage, result.ResultJSON)
		}
	}
}

func TestStdinIsStreamed(t *testing.T) {
	k := withPlugin(t, host.Options{})
	input, typed := io.Pipe()
	defer typed.Close()
	req := k.shell(`echo ready; read word; echo "$word"`)
	var out string
	req.Stdin = input
	k.want(k.execute(t.Context(), req, func(text string) {
		out += text
		if out == "ready\n" {
			go fmt.Fprintln(typed, "reply")
		}
	}), "")
	k.mentions(out, "ready\nreply\n")
}

func TestEndlessStdinHoldsNothingUp(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.want(k.piped(rand.NewChaCha8([32]byte{}), `{"commandLine":"head -c 1"}`), "")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	req := k.shell("head -c 1000000 > /dev/null; echo full; exec sleep 999")
	req.Stdin = rand.NewChaCha8([32]byte{})
	k.want(k.execute(ctx, req, func(string) { cancel() }), shared.CodeCancelled)
}

func TestBrokenStdinIsNoEndOfInput(t *testing.T) {
	k := withPlugin(t, host.Options{})
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("the disk failed")))
	k.want(k.piped(broken, `{"command":"cat && touch whole","shell":true}`), shared.CodeCancelled, "the disk failed")
	if _, err := os.Stat(k.work + "/whole"); err == nil {
		t.Error("the command took the input for whole")
	}
	_, err := k.Install(t.Context(), testbed.Build(t, oddPlugin))
	k.must(err)
	k.untilServing("9.0.0")
	k.want(k.piped(strings.NewReader("x"), `{}`), shared.CodeInvalidConfig, `"stdin" capability`)
}
