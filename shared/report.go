package shared

// Report is the outcome of an environment test.
type Report struct {
	Checks []Check `json:"checks"`
}

// Check is one finding of an environment test.
type Check struct {
	// Code is a stable name, such as "process_cwd_valid".
	Code    string `json:"code"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	// Hint says what to do about it.
	Hint string `json:"hint,omitempty"`
}

// Level is how much a Check matters.
type Level string

// The levels. A request with an error would not start.
const (
	LevelInfo  Level = "info"
	LevelWarn  Level = "warn"
	LevelError Level = "error"
)

// Status sums the report up as "pass", "warn" or "fail".
func (r Report) Status() string {
	status := "pass"
	for _, check := range r.Checks {
		if check.Level == LevelError {
			return "fail"
		}
		if check.Level == LevelWarn {
			status = "warn"
		}
	}
	return status
}

// Report turns a refusal into the environment test that predicts it.
func (r Result) Report() Report {
	return Report{Checks: []Check{{Code: string(r.ErrorCode), Level: LevelError, Message: r.ErrorMessage}}}
}
