package config

import (
	"runtime"
	"strings"
)

// shellOperator returns the first operator of a line that is neither quoted nor escaped, or nothing.
func shellOperator(line string) string {
	var quote byte
	for i := 0; i < len(line); i++ {
		switch b := line[i]; {
		case b == '\\' && quote != '\'' && (runtime.GOOS != "windows" || strings.HasPrefix(line[i:], `\"`)):
			i++
		case b == quote:
			quote = 0
		case quote != 0:
		case b == '"', b == '\'':
			quote = b
		case strings.HasPrefix(line[i:], "$("):
			return "$("
		case b == '&' && isInQuery(line, i):
		case strings.IndexByte("|&;<>`", b) >= 0:
			return line[i : len(line)-len(strings.TrimLeft(line[i+1:], "|&>"))]
		}
	}
	return ""
}

// isInQuery recognises the "&" of a URL, which nobody means for the shell.
func isInQuery(line string, at int) bool {
	const longestURL = 8 << 10
	before := line[max(0, at-longestURL):at]
	word := before[strings.LastIndexAny(before, " \t\r\n")+1:]
	return strings.Contains(word, "://") && at+1 < len(line) && strings.IndexByte("& \t\r\n", line[at+1]) < 0
}
