package report

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// This file finds, in the end of a failed command's output, the line that says why it failed.

// maxLinesAfterCrash is how many lines may follow a stack trace before it counts as one that the program survived.
const maxLinesAfterCrash = 10

type patternSet struct{ noise, frame, exception, nested, goCrash, rustPanic, jsonMessage *regexp.Regexp }

var patterns = sync.OnceValue(func() patternSet {
	return patternSet{
		// Frames, banners, hints, traces, and what a wrapper says after its child has failed.
		noise: regexp.MustCompile(
			`^\s*$|^\s*[\^~|{}\[\](),+-]+\s*$|^\s+(at |File "|from |\.\.\. \d+ )|^\s*Caused by:$|^Node\.js v\d|^\(Use ` + "`" +
				`node|^note: |^[sS]tack backtrace:|^exit status \d+$|^\++ |: line \d+: ` + "`" + `.*'$|^g?make(\[\d+\])?: (\*\*\* \[|Leaving)|` +
				`^npm (ERR!|error|notice)($| (A complete log|code |path |command |Lifecycle |workspace |location | ))|^Execution halted$|` +
				`^(BEGIN failed--|Compilation failed in require|Execution of .* aborted due to)|^\t.* called at .* line \d+$|` +
				`^(error|\s*ELIFECYCLE)\s+Command failed with exit code|^info Visit |^Try '.*' for more information|^(Aborted|Abort trap)\b`,
		),
		frame:       regexp.MustCompile(`^\s+at \S`),
		exception:   regexp.MustCompile(`^(Exception in thread |(Uncaught )?[\w.$]*([eE]rror|Exception)\b( \[\w+\])?(:|$))`),
		nested:      regexp.MustCompile(`^(Caused by|\s+\[cause\]): (.+)`),
		goCrash:     regexp.MustCompile(`^(panic: |fatal error: |SIG[A-Z]+: )`),
		rustPanic:   regexp.MustCompile(`^thread '.*'( \(\d+\))? panicked at `),
		jsonMessage: regexp.MustCompile(`^\s+"message": "(.+)",?$`),
	}
})

// findCause takes plain text. It returns the last crash in it, else the last line that says anything, and whether it
// was a crash.
func findCause(output string) (text string, crashed bool) {
	lines := withoutRustFrames(strings.Split(strings.TrimSpace(output), "\n"))
	crash, rest := lastCrash(lines)
	if crash == "" {
		rest = lines
	}
	if later := lastScriptCrash(rest); later != "" {
		return later, true
	}
	if crash != "" {
		// An exception's message can have several lines, and a program can survive one to fail for another reason.
		rest = slices.DeleteFunc(rest,
			func(line string) bool { return isIndented(line) || patterns().noise.MatchString(line) })
		switch {
		case len(rest) == 0:
			return crash, true
		case len(rest) <= maxLinesAfterCrash:
			return crash + " … " + rest[len(rest)-1], true
		}
		lines = rest
	}
	return lastStatement(lines), false
}

// withoutRustFrames removes what is indented beneath the heading of a backtrace. Its frames look like an error's
// causes.
func withoutRustFrames(lines []string) []string {
	inBacktrace := false
	return slices.DeleteFunc(lines, func(line string) bool {
		if inBacktrace && isIndented(line) {
			return true
		}
		inBacktrace = strings.EqualFold(strings.TrimSpace(line), "stack backtrace:")
		return false
	})
}

func isIndented(line string) bool {
	return strings.HasPrefix(line, " ") || strings.HasPrefix(line, "\t")
}

func lastStatement(lines []string) string {
	if lines[len(lines)-1] == "}" { // An error as indented JSON.
		for _, line := range slices.Backward(lines) {
			if match := patterns().jsonMessage.FindStringSubmatch(line); match != nil {
				return match[1]
			}
		}
	}
	for _, line := range slices.Backward(lines) {
		if !patterns().noise.MatchString(line) {
			return strings.TrimSpace(line)
		}
	}
	return strings.TrimSpace(lines[len(lines)-1])
}

// lastCrash returns what the last stack trace is about, and the lines after it.
func lastCrash(lines []string) (crash string, rest []string) {
	for at, line := range slices.Backward(lines) {
		below := lines[at+1:]
		switch p := patterns(); {
		case p.goCrash.MatchString(line) && slices.ContainsFunc(below, func(l string) bool { return strings.HasPrefix(l, "goroutine ") }):
			return line, nil
		case p.rustPanic.MatchString(line) && strings.HasSuffix(line, ":") && len(below) > 0:
			return line + " " + below[0], below[1:]
		case p.rustPanic.MatchString(line):
			return line, below
		case strings.HasPrefix(line, "Traceback (most recent call last):"):
			if next := slices.IndexFunc(below, func(l string) bool { return l != "" && !isIndented(l) }); next >= 0 {
				return below[next], below[next+1:]
			}
		case strings.Contains(line, "+ Exception Group Traceback"):
			if last := lastIndex(below,
				func(l string) bool { return p.exception.MatchString(strings.TrimLeft(l, " |")) }); last >= 0 {
				return strings.TrimLeft(below[last], " |"), below[last+1:]
			}
		case p.frame.MatchString(line):
			return thrown(lines[:at]), below
		}
	}
	return "", nil
}

// thrown reads a stack trace of Node or Java from its end: the exception, and the innermost cause if it has one.
func thrown(trace []string) string {
	var inner, message string
	for _, line := range slices.Backward(trace) {
		p := patterns()
		match := p.nested.FindStringSubmatch(line)
		switch {
		case match != nil && inner == "":
			inner = " (caused by " + strings.TrimSuffix(match[2], " {") + ")"
		case match != nil, line == "":
		case p.exception.MatchString(line):
			return line + inner
		case p.frame.MatchString(line) && message != "" && inner == "":
			return message // The frames of an earlier trace.
		case !isIndented(line) && message == "" && !p.noise.MatchString(line):
			message = line
		}
	}
	return strings.TrimSpace(message + inner)
}

func lastIndex(lines []string, matches func(string) bool) int {
	for at, line := range slices.Backward(lines) {
		if matches(line) {
			return at
		}
	}
	return -1
}

// scriptCrashes match the end of what an interpreter prints for an error that nobody handled. Their groups are the
// cause.
var scriptCrashes = sync.OnceValue(func() (all []*regexp.Regexp) {
	const anyLines, indentedLines = `(?:\n.*)*?`, `(?:\n(?:[ \t].*)?)*`
	for _, pattern := range []string{
		// R: the message may be on the next line, or after rlang's "!".
		`(Error(?: in .*)?:) *(?:\n(?:  |! ))?(.+)(?:\n(?:[^E\n].*)?)*\nExecution halted`,
		// Ruby: the errors that caused it come after it.
		`(\S.*:\d+:in [` + "`" + `'].*': .*)(?:\n(?:[ \t].*|\S.*:\d+:in [` + "`" + `'].*|Did you mean.*)?)*`,
		// PHP, which may say it twice.
		`(?:PHP )?((?:Fatal|Parse) error:) +(.+)(?:\n(?:Stack trace:|#\d+ .*|  thrown in .*|Next .*|(?:PHP )?(?:Fatal|Parse) error:.*|))*`,
		// Lua.
		`(\S*lua[\w.]*: .+)` + anyLines + `\nstack traceback:` + indentedLines,
		// Julia.
		`(ERROR: .+)` + anyLines + `\nStacktrace:` + indentedLines + `(?:\nin expression starting at .*)*`,
		// Elixir.
		`(\*\* \([\w.]+\) .+)` + indentedLines,
	} {
		all = append(all, regexp.MustCompile(`(?m)^`+pattern+`\z`))
	}
	return all
})

// lastScriptCrash returns the cause if the lines end with such a crash.
func lastScriptCrash(lines []string) string {
	text := strings.Join(lines, "\n")
	for _, crash := range scriptCrashes() {
		if match := crash.FindStringSubmatch(text); match != nil {
			return strings.TrimSpace(strings.Join(match[1:], " "))
		}
	}
	return ""
}
