package agentconfig

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Wake is a reason to start a command, as runOn names it.
type Wake string

// The wakes.
const (
	WakeTask    Wake = "task"
	WakeComment Wake = "comment"
	WakeTimer   Wake = "timer"
	WakeManual  Wake = "manual"
)

// Mode is a task's work mode, by which a person asks for the work itself or for less.
type Mode string

// The modes.
const (
	ModeStandard  Mode = "standard"
	ModeAsk       Mode = "ask"
	ModePlanning  Mode = "planning"
	ModeSkillTest Mode = "skill_test"
)

// Task holds the keys that a Paperclip host carries out, whichever adapter the config is for.
type Task struct {
	// CloseOnSuccess is nil when the key is not set.
	CloseOnSuccess *bool
	// RunOn is nil when the key is not set.
	RunOn                        []Wake
	SafeToRepeat, SurviveRestart bool
	Timeout                      time.Duration
	// Modes is nil when workModes is not set.
	Modes []Mode
	// Inputs are patterns of attachments' names, or nil.
	Inputs   []string
	HasState bool
	// Retry is nil when the key is not set.
	Retry *Retry
}

// Key declares one key of a Task. Its Hint is Markdown.
type Key struct {
	shared.Field
	// Accepts and Default are for the manual.
	Accepts, Default string
	read             func(*Task, gjson.Result) (wanted string)
}

// TaskKeys returns the keys of a Task, in the order of a form.
func TaskKeys() []Key { return slices.Clone(taskKeys) }

var taskKeys = []Key{
	{
		Field: shared.Field{
			Key:   "timeoutSec",
			Label: "Timeout (sec)",
			Type:  "number",
			Hint:  "Stop the run after this long. 0 means never.",
		},
		Accepts: "seconds",
		Default: "0",
		read:    readTimeout,
	},
	{
		Field: shared.Field{
			Key:   "closeIssueOnSuccess",
			Label: "Close the task on success",
			Type:  "toggle",
			Hint:  "Mark the Paperclip task done after a successful run, if it is still in progress with nothing pending. When this is not set, that happens unless the command itself commented on the task or changed it.",
		},
		Accepts: "boolean", Default: "not set", read: flag(func(t *Task, on bool) { t.CloseOnSuccess = &on }),
	},
	{
		Field: shared.Field{
			Key:   "runOn",
			Label: "Run on",
			Type:  "text",
			Hint:  "The wakes that start the command: any of `task`, `comment`, `timer` and `manual`. As text, with commas between.",
		},
		Accepts: "list of wakes", Default: "all", read: readWakes,
	},
	{
		Field: shared.Field{
			Key:   "workModes",
			Label: "Work modes",
			Type:  "text",
			Hint:  "The modes of a task in which the command runs: any of `standard`, `ask`, `planning` and `skill_test`. As text, with commas between.",
		},
		Accepts: "list of modes", Default: "`[\"standard\"]`", read: readModes,
	},
	{
		Field: shared.Field{
			Key: "safeToRepeat", Label: "Safe to repeat", Type: "toggle",
			Hint: "A second attempt does no harm. A failure then puts no hold on the task, and exit status 75 is retried.",
		},
		Accepts: "boolean", Default: "`false`", read: flag(func(t *Task, on bool) { t.SafeToRepeat = on }),
	},
	{
		Field: shared.Field{
			Key:   "retry",
			Label: "Retry",
			Type:  "text",
			Hint: "How a failure is retried, as in `{\"attempts\": 5, \"delaySec\": 60, \"on\": [\"timeout\"]}`. The delay doubles, " +
				"and `on` adds error codes. Needs `safeToRepeat`.",
		},
		Accepts: "object", Default: "3 attempts, 30 seconds apart", read: readRetry,
	},
	{
		Field: shared.Field{
			Key: "surviveRestart", Label: "Survive a restart", Type: "toggle",
			Hint: "Keep the run going when Paperclip stops, and deliver its result when Paperclip is back. Needs `timeoutSec`.",
		},
		Accepts: "boolean", Default: "`false`", read: flag(func(t *Task, on bool) { t.SurviveRestart = on }),
	},
	{
		Field: shared.Field{
			Key:   "inputs",
			Label: "Input files",
			Type:  "textarea",
			Hint:  "The task's attachments to give the command, such as `*.csv`, and in a join those of its sub-tasks. As text, one on each line.",
		},
		Accepts: "list of globs", Default: "none", read: readInputs,
	},
	{
		Field: shared.Field{
			Key:   "state",
			Label: "Keep a state file",
			Type:  "toggle",
			Hint:  "Give the command a file that lasts from task to task, and that only a success saves. The agent's runs then take turns.",
		},
		Accepts: "boolean", Default: "`false`", read: flag(func(t *Task, on bool) { t.HasState = on }),
	},
}

var foldedTaskKeys = sync.OnceValue(func() (folded []string) {
	for _, key := range taskKeys {
		folded = append(folded, Fold(key.Key))
	}
	return folded
})

func indexOf(key string) int { return slices.Index(foldedTaskKeys(), Fold(key)) }

// IsTaskKey reports whether ReadTask reads the key.
func IsTaskKey(key string) bool { return indexOf(key) >= 0 }

// ReadTask reads a config's task keys, and ignores the others. With an error, it still returns those that are right.
func ReadTask(config []byte) (task Task, err error) {
	for name, value := range gjson.ParseBytes(config).ForEach {
		index := indexOf(name.Str)
		if index < 0 || value.Type == gjson.Null || value.Raw == `""` {
			continue
		}
		if wanted := taskKeys[index].read(&task, value); wanted != "" {
			err = cmp.Or(err, fmt.Errorf("%s is %.200s, but must be %s", taskKeys[index].Key, value.Raw, wanted))
		}
	}
	if err == nil && task.SurviveRestart && task.Timeout == 0 {
		err = errors.New("surviveRestart needs timeoutSec, so that a run that nobody watches ends")
	}
	if err == nil && task.Retry != nil && !task.SafeToRepeat {
		err = errors.New("retry needs safeToRepeat, which says that a second attempt does no harm")
	}
	return task, err
}

func flag(set func(*Task, bool)) func(*Task, gjson.Result) string {
	return func(t *Task, value gjson.Result) string {
		text := strings.ToLower(value.String())
		if text != "true" && text != "false" {
			return "true or false"
		}
		set(t, text == "true")
		return ""
	}
}

func readTimeout(t *Task, value gjson.Result) (wanted string) {
	t.Timeout, wanted = readSeconds(value)
	return wanted
}

func readSeconds(value gjson.Result) (_ time.Duration, wanted string) {
	// A century, so that adding two durations cannot overflow.
	const longestSec = 100 * 365 * 24 * 3600
	seconds := value.Num
	if value.Type != gjson.Number {
		var err error
		if seconds, err = strconv.ParseFloat(strings.TrimSpace(value.Str), 64); err != nil || math.IsInf(seconds, 0) {
			seconds = -1
		}
	}
	if !(seconds >= 0) {
		return 0, "a number of seconds, 0 or more"
	}
	// Rounding up keeps a tiny time from becoming none.
	return time.Duration(math.Ceil(min(seconds, longestSec) * float64(time.Second))), ""
}

func readWakes(t *Task, value gjson.Result) (wanted string) {
	t.RunOn, wanted = readNames(value, WakeTask, WakeComment, WakeTimer, WakeManual)
	return wanted
}

func readModes(t *Task, value gjson.Result) (wanted string) {
	t.Modes, wanted = readNames(value, ModeStandard, ModeAsk, ModePlanning, ModeSkillTest)
	return wanted
}

// readNames takes a list, or text with commas, in any letter case. An empty list is not nil.
func readNames[Name ~string](value gjson.Result, known ...Name) (names []Name, wanted string) {
	last := len(known) - 1
	wanted = fmt.Sprintf("a list of %s and %s",
		strings.ReplaceAll(strings.Trim(fmt.Sprint(known[:last]), "[]"), " ", ", "), known[last])
	if value.IsArray() {
		names = []Name{}
	}
	for _, item := range value.Array() {
		if item.Str == "" {
			return names, wanted
		}
		for name := range strings.FieldsSeq(strings.ReplaceAll(strings.ToLower(item.Str), ",", " ")) {
			if !slices.Contains(known, Name(name)) {
				return names, wanted
			}
			names = append(names, Name(name))
		}
	}
	return names, ""
}

// RunsIn reports whether the command runs on a task of that mode.
func (t Task) RunsIn(mode Mode) bool {
	return t.Modes == nil && mode == ModeStandard || slices.Contains(t.Modes, mode)
}

func readInputs(t *Task, value gjson.Result) (wanted string) {
	const list = `a list of patterns for file names, such as ["*.csv"]`
	for _, item := range value.Array() {
		if item.Type != gjson.String {
			return list
		}
		for line := range strings.Lines(item.Str) {
			line = strings.TrimSpace(line)
			if !doublestar.ValidatePattern(line) ||
				strings.Contains(strings.TrimPrefix(strings.TrimPrefix(line, "!"), "**/"), "/") {
				return list
			} else if line != "" {
				t.Inputs = append(t.Inputs, line)
			}
		}
	}
	return ""
}

// TakesInput reports whether Inputs has an attachment's name, in any letter case. A pattern that starts with "!"
// excludes.
func (t Task) TakesInput(name string) (takes bool) {
	name = strings.ReplaceAll(strings.ToLower(name), "/", "_")
	for _, pattern := range t.Inputs {
		pattern, excludes := strings.CutPrefix(strings.ToLower(pattern), "!")
		if doublestar.MatchUnvalidated(pattern, name) {
			takes = true
			if excludes {
				return false
			}
		}
	}
	return takes
}
