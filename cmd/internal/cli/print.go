package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxReportedSummary = 200

// textPrinter passes output through, and closes with a report on stderr.
type textPrinter struct {
	onTerminal bool
	midLine    bool
	// showsProgress is true while the cursor stands after a line of progress.
	showsProgress bool
	attachments   []listedAttachment
}

func (p *textPrinter) event(event shared.Event) (err error) {
	p.eraseProgress()
	switch {
	case event.Progress != "" && p.onTerminal && !p.midLine:
		// Without wrapping, one erase removes it all.
		fmt.Fprint(os.Stderr, "\x1b[?7l", oneLine(event.Progress), "\x1b[?7h")
		p.showsProgress = true
	case event.Attachment != nil:
		p.attachments = append(p.attachments, listed(event.Attachment))
	case event.Warning != "":
		p.say("warning: " + oneLine(event.Warning))
	case len(event.Stdout) > 0:
		_, err = os.Stdout.Write(event.Stdout)
		p.midLine = event.Stdout[len(event.Stdout)-1] != '\n'
	case len(event.Stderr) > 0:
		_, _ = os.Stderr.Write(event.Stderr)
		p.midLine = event.Stderr[len(event.Stderr)-1] != '\n'
	}
	return err
}

func (p *textPrinter) eraseProgress() {
	if p.showsProgress {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	p.showsProgress = false
}

func (p *textPrinter) say(text string) {
	p.eraseProgress()
	if p.midLine {
		fmt.Fprintln(os.Stderr)
	}
	p.midLine = false
	fmt.Fprintln(os.Stderr, "adapter-host:", text)
}

func (p *textPrinter) result(result shared.Result, elapsed time.Duration) error {
	var report strings.Builder
	if result.ErrorCode == "" {
		report.WriteString("succeeded")
	} else {
		fmt.Fprintf(&report, "failed (%s)", result.ErrorCode)
	}
	if !result.NotStarted {
		fmt.Fprintf(&report, " in %.2fs", elapsed.Seconds())
		if result.CPU > 0 {
			fmt.Fprintf(&report, ", CPU %.2fs", result.CPU.Seconds())
		}
		if result.PeakMemoryBytes > 0 {
			fmt.Fprintf(&report, ", peak memory %.1f MB", float64(result.PeakMemoryBytes)/(1<<20))
		}
	}
	line := func(label, text string) {
		if text != "" {
			fmt.Fprintf(&report, "\n  %-8s %s", label+":", text)
		}
	}
	line("error", oneLine(result.ErrorMessage))
	if summary := []rune(oneLine(result.Summary)); len(summary) > maxReportedSummary {
		line("summary", string(summary[:maxReportedSummary])+"…")
	} else {
		line("summary", string(summary))
	}
	if usage := result.Usage; usage != nil {
		line("tokens",
			fmt.Sprintf("%d in, %d out, %d cached", usage.InputTokens, usage.OutputTokens, usage.CachedInputTokens))
	}
	if result.CostUSD != nil {
		line("cost", "$"+strconv.FormatFloat(*result.CostUSD, 'f', -1, 64))
	}
	reportTask(result, p.attachments, line)
	p.say(report.String())
	return nil
}

// oneLine keeps text from a command from steering the terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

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
