package gather

import (
	"fmt"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

const shortestReminder, longestReminder = time.Minute, 24 * time.Hour

func isBlocked(status issue.Status) bool { return status == issue.Blocked }

// Skipped is the result of a wake that runs nothing.
func Skipped(why string) *shared.Result {
	return &shared.Result{ExitCode: new(0), Summary: why, ResultJSON: []byte(`{"stdout":"","stderr":"","skipped":true}`)}
}

func (s situation) skip(skip record.Skip, why string) Decision {
	skip.SawAllEnded = len(s.children) > 0 && s.countChildren(issue.HasEnded) == len(s.children)
	return Decision{Standing: s.standing, Skip: &skip, Result: Skipped(why)}
}

// postpone asks again for a retry that another wake has displaced.
func (s situation) postpone() Decision {
	at := s.standing.RetryAt.UTC().Format(time.RFC3339)
	result := shared.Refusal(shared.CodeReportedFailure, fmt.Sprintf("Nothing was run: the next attempt waits until %s. The last one failed: %s", at, s.standing.Cause))
	result.ErrorFamily, result.RetryNotBefore = "transient_upstream", at
	return Decision{Standing: s.standing, Skip: &record.Skip{}, Result: &result}
}

// putBack runs nothing, and leaves the task where the truth about it shows.
func (s situation) putBack(kind agentconfig.Wake) Decision {
	status, why := s.found, fmt.Sprintf("Nothing was run: this was a %s wake, and the agent's runOn is %v.", kind, s.settings.RunOn)
	if s.runsOn(kind) {
		why = "Nothing was run: nobody has asked for this task to be done now."
	}
	waitsIn := issue.Blocked
	switch {
	case !s.isOurs:
		status = ""
	case s.isShelved:
	case len(s.children) > 0 && s.standing.Continues && !s.isPaused && s.countChildren(isBlocked) > 0:
		// Beside a blocked sub-task, Paperclip tells nothing of the last one's end. A person may end that, and tell nobody.
		wait := min(max(s.now.Sub(s.standing.Mark), shortestReminder), longestReminder)
		return s.skip(record.Skip{Status: issue.InReview, RemindAt: s.now.Add(wait)}, "Nothing was run: "+s.aboutChildren())
	case len(s.children) > 0:
		why = "Nothing was run: " + s.aboutChildren()
	case s.standing.State.IsFailure():
		why = fmt.Sprintf("Nothing was run, so the last run's failure stands. Move the task to Todo to run it again.\n\n%s", s.standing.Cause)
	case s.reply.IsOpen:
		why = "Nothing was run: this task waits for a person's reply."
		if s.standing.Asked.About != issue.Blocked {
			waitsIn = issue.InReview
		}
	case s.isOrdered:
		why = fmt.Sprintf("Nothing was run: the agent's runOn is %v, so being given a task does not start it.", s.settings.RunOn)
	case s.standing.State != record.Waiting:
		waitsIn = ""
	}
	if status == issue.Todo || status == issue.InProgress {
		status = waitsIn
	}
	return s.skip(record.Skip{Status: status}, why)
}

func (s situation) aboutChildren() string {
	const mostNamed = 20
	var stuck []string
	for _, child := range s.children {
		if child.Status == issue.Cancelled || child.Status == issue.Blocked {
			stuck = append(stuck, fmt.Sprintf("- %s (%.100s) is %s.", child.Name, child.Title, child.Status))
		}
	}
	open := s.countChildren(func(status issue.Status) bool { return status != issue.Done })
	text := fmt.Sprintf("%d of this task's %d sub-tasks are not done. It goes on when they are; to go on without one, mark that done.", open, len(s.children))
	if s.standing.Continues {
		text = fmt.Sprintf("%d of this task's %d sub-tasks are not done. It goes on when each is done, has failed or is cancelled.", open, len(s.children))
	}
	if len(stuck) > mostNamed {
		stuck = append(stuck[:mostNamed], fmt.Sprintf("- So are %d more.", len(stuck)-mostNamed))
	}
	return strings.TrimSpace(text + "\n\n" + strings.Join(stuck, "\n"))
}
