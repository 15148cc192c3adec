package structured

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// The keys are in lower case, without "@", "_" and ".".
var (
	levelKeys   = []string{"level", "levelname", "levelno", "loglevel", "lvl", "l", "severity", "severitytext", "levelvalue"}
	messageKeys = []string{"msg", "message", "m", "mt", "event", "shortmessage", "messagetemplate", "body"}
	timeKeys    = []string{"time", "timestamp", "ts", "t", "asctime", "datetime", "date", "timemillis", "instant", "timeunixnano"}
	levelNames  = []string{
		"trace", "silly", "verbose", "debug", "fine", "finer", "finest", "config", "default", "http", "log", "info", "information", "informational",
		"notice", "success", "warn", "warning", "err", "error", "exception", "severe", "crit", "critical", "alert", "emerg", "emergency",
		"fatal", "panic", "dpanic", "trc", "dbg", "inf", "wrn", "ftl",
	}
	keyPunctuation = strings.NewReplacer("@", "", "_", "", ".", "")
)

// isLogRecord recognises an object that has a level, or a message beside a time.
func isLogRecord(object gjson.Result) bool {
	var hasLevelKey, hasMessage, hasTime bool
	for name, value := range object.ForEach {
		key := keyPunctuation.Replace(strings.ToLower(name.Str))
		if key == "log" && value.Get("level").Exists() {
			key, value = "level", value.Get("level")
		}
		if slices.Contains(levelKeys, key) {
			// A script's own "level" or "severity", such as "high", does not make its result a log record.
			if value.Type == gjson.Number && key != "l" || slices.Contains(levelNames, strings.ToLower(strings.TrimSpace(value.Str))) {
				return true
			}
			hasLevelKey = true
		}
		hasMessage, hasTime = hasMessage || slices.Contains(messageKeys, key), hasTime || slices.Contains(timeKeys, key)
	}
	return hasMessage && (hasTime || hasLevelKey)
}
