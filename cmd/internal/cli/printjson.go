package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// jsonPrinter writes one event a line.
type jsonPrinter struct {
	stdout, stderr io.WriteCloser
	attachments    []listedAttachment
}

// jsonStream makes an event of each write.
type jsonStream string

func (s jsonStream) Write(text []byte) (int, error) {
	if len(text) == 0 {
		return 0, nil
	}
	return len(text), printEvent(string(s), "text", string(text))
}

func newJSONPrinter() *jsonPrinter {
	return &jsonPrinter{
		stdout: transform.NewWriter(jsonStream("stdout"), textunicode.UTF8.NewDecoder()),
		stderr: transform.NewWriter(jsonStream("stderr"), textunicode.UTF8.NewDecoder()),
	}
}

func (p *jsonPrinter) event(event shared.Event) (err error) {
	switch {
	case event.Invocation != nil:
		err = printEvent("invocation", "invocation", event.Invocation)
	case event.Spawned != nil:
		err = printEvent("spawned", "spawned", event.Spawned)
	case event.Progress != "":
		err = printEvent("progress", "text", event.Progress)
	case event.Attachment != nil:
		p.attachments = append(p.attachments, listed(event.Attachment))
		err = printEvent("attachment", "attachment", listed(event.Attachment))
	case event.Warning != "":
		err = printEvent("warning", "text", event.Warning)
	case len(event.Stdout) > 0:
		_, err = p.stdout.Write(event.Stdout)
	case len(event.Stderr) > 0:
		_, err = p.stderr.Write(event.Stderr)
	}
	return err
}

func (p *jsonPrinter) result(result shared.Result, _ time.Duration) error {
	return cmp.Or(p.stdout.Close(), p.stderr.Close(), printEvent("result", "result", struct {
		shared.Result
		Attachments []listedAttachment `json:"attachments,omitempty"`
	}{result, p.attachments}))
}

func printEvent(kind, key string, value any) error {
	encoded, err := json.Marshal(value)
	if err == nil {
		_, err = fmt.Printf("{\"type\":%q,%q:%s}\n", kind, key, encoded)
	}
	return err
}

func printJSON(value any) error {
	return json.NewEncoder(os.Stdout).Encode(value)
}
