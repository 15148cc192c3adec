package cause

import (
	"regexp"
	"strings"
	"sync"
)

// scriptCrashes match the end of what an interpreter prints for an error that nobody handled. Their groups are the cause.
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
