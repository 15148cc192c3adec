package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
)

// Paperclip sends no wake for much that matters to a waiting task. The watcher compares each such task with Paperclip,
// and has its agent woken when there is news. The rules then decide, as for any wake.

const (
	// watchInterval is the time over which one look at each task is spread.
	watchInterval = 40 * time.Second
	// rewakeInterval is the least time between two wakes for the same news. Paperclip drops the wakes of a paused agent.
	rewakeInterval = 90 * time.Second
	// retryDelay is the least time before an attempt that the watcher starts. After retryTimeout, one is overdue.
	retryDelay, retryTimeout = 20 * time.Second, 2 * time.Minute
	// lookRetryTime is how long a look that meets transient errors is repeated.
	lookRetryTime = 5 * time.Second
	// A task whose sub-tasks are all at work is itself read only in every so many rounds.
	roundsPerRead = 10
)

// Watch starts the watcher, which also prunes the records, and the sender of alerts. Both end with Paperclip or with
// this host.
func (t *Runner) Watch() {
	t.finishing.Go(func() {
		ctx, cancel := t.whileConnected()
		defer cancel()
		t.alerts.Run(ctx, t.outbox())
	})
	t.finishing.Go(func() {
		ctx, cancel := t.whileConnected()
		defer cancel()
		for round := 0; ctx.Err() == nil; round++ {
			t.watchRound(ctx, round%roundsPerRead == 0)
		}
	})
}

// HasPendingWork reports whether a task waits, or a run or an alert is undelivered, so that some host must stay for it.
func (t *Runner) HasPendingWork() bool {
	records := t.watchedStore()
	return len(records.Watched())+len(records.Undelivered())+t.outbox().Count() > 0
}

// watchedStore is the fallback for a host that could not make the directory of runs.
func (t *Runner) watchedStore() store.Store {
	dir := t.Runs.Dir()
	if _, err := os.Stat(dir); err != nil {
		dir = cmp.Or(append(t.fallback.paths(), dir)...)
	}
	return t.storeIn(dir)
}

func (t *Runner) whileConnected() (context.Context, func()) {
	ctx, cancel := context.WithCancel(t.Alive)
	stop := context.AfterFunc(t.Connected, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// watchRound takes watchInterval, or longer if Paperclip is slow.
func (t *Runner) watchRound(ctx context.Context, readsAll bool) {
	began, records := time.Now(), t.watchedStore()
	records.Prune()
	keys := records.Watched()
	for i, key := range keys {
		pause(ctx, time.Until(began.Add(watchInterval*time.Duration(i+1)/time.Duration(len(keys)+1))))
		t.look(ctx, records, key, readsAll)
	}
	pause(ctx, time.Until(began.Add(watchInterval)))
}

// passTurn wakes the task that has waited longest for an agent's state.
func (t *Runner) passTurn(agentID string) {
	if key := nextInTurn(t.storeIn(t.Runs.Dir()), agentID); key != "" {
		t.lookAt(time.Now(), key)
	}
}

// lookAt looks at a task whose time is known, without waiting for the next round.
func (t *Runner) lookAt(when time.Time, key string) {
	ctx, cancel := t.whileConnected()
	defer cancel()
	pause(ctx, max(time.Until(when), recordingTime))
	t.look(ctx, t.watchedStore(), key, true)
}

// nextInTurn returns the key of the agent's task that has been queued longest, or nothing.
func nextInTurn(records store.Store, agentID string) (next string) {
	var since time.Time
	for _, key := range records.Watched() {
		if !strings.HasPrefix(key, store.Key(agentID, "")) {
			continue
		}
		if watch, _ := records.Watch(key); watch != nil && (next == "" || watch.Since.Before(since)) {
			if state, _ := records.TaskStateOf(agentID, watch.TaskID); state != nil && state.LastRun == store.Queued {
				next, since = key, watch.Since
			}
		}
	}
	return next
}

// updateWatch has a task watched for as long as it waits for its sub-tasks, its turn or a retry.
func (d *delivery) updateWatch(state store.TaskState) error {
	if d.run.TaskID != "" && (len(state.Subtasks) > 0 || state.LastRun == store.Queued || state.WatcherRetries) {
		return d.claim.BeginWatch(d.run)
	}
	d.claim.EndWatch()
	d.runner.lastWoken.Delete(store.Key(d.run.Agent.ID, d.run.TaskID))
	return nil
}

// look is one comparison of a task with Paperclip. What still fails after a few attempts waits for the next round.
func (t *Runner) look(ctx context.Context, records store.Store, key string, readsTask bool) {
	watch, err := records.Watch(key)
	if run, _ := records.Run(key); run != nil || ctx.Err() != nil { // That run reads the same facts.
		return
	}
	if watch != nil {
		l := look{Runner: t, records: records, key: key, watch: watch}
		l.task = t.taskOf(&store.RunRecord{
			ID:     watch.RunID,
			Agent:  watch.Agent,
			TaskID: watch.TaskID,
			APIURL: watch.APIURL,
			Token:  watch.Token,
		})
		repeating, cancel := context.WithTimeout(ctx, lookRetryTime)
		defer cancel()
		_ = client.Retry(repeating, 0, func() error { // It would report its own end in place of a slow call's error.
			err = l.compare(ctx, readsTask)
			return err
		})
	}
	if err != nil && ctx.Err() == nil {
		t.Runs.Logger().Warn("a waiting task could not be looked at", "key", key, "error", err)
	}
}

type look struct {
	*Runner
	records store.Store
	key     string
	watch   *store.Watch
	task    client.Task
}

func (l look) compare(ctx context.Context, readsTask bool) error {
	expiry := tokenExpiry(l.watch.Token)
	if time.Now().After(expiry) {
		l.end()
		return errors.New("its token has expired, so it is watched again only after its next wake")
	}
	state, _ := l.records.TaskStateOf(l.task.AgentID, l.task.ID)
	var subtasks []rules.Subtask
	var news []string
	var err error
	switch {
	case state == nil: // A wake rebuilds it from Paperclip.
		news = []string{"its record is lost"}
	case state.WatcherRetries:
		if time.Now().After(cmp.Or(state.RetryAt, l.watch.RenewedAt.Add(retryDelay))) {
			news = []string{fmt.Sprintf("its retry %d is due", state.Retries+1)}
		}
	case state.LastRun == store.Queued:
		news, err = l.newsOfTurn(ctx)
		readsTask = readsTask || nextInTurn(l.records, l.task.AgentID) == l.key
	default:
		subtasks, err = fetchSubtasks(ctx, l.task, l.records, state.Subtasks)
		news = slices.DeleteFunc(rules.News(subtasks, state.Continues),
			func(entry string) bool { return slices.Contains(state.Seen, entry) })
	}
	if time.Until(expiry) < expiry.Sub(l.watch.RenewedAt)/2 {
		news = append(news, "its token is old")
	}
	if err != nil || len(news) == 0 && !readsTask && !slices.ContainsFunc(subtasks, isUnstarted) {
		return err
	}
	return l.act(ctx, news, subtasks)
}

func isUnstarted(subtask rules.Subtask) bool {
	return subtask.Status == client.Todo || subtask.Status == client.Backlog
}

func (l look) newsOfTurn(ctx context.Context) ([]string, error) {
	turn, err := l.records.Turn(l.task.AgentID)
	if err != nil || nextInTurn(l.records, l.task.AgentID) != l.key {
		return nil, err
	}
	if run, _ := l.records.Run(store.Key(l.task.AgentID, turn.TaskID)); run != nil {
		return nil, nil
	}
	if holder, err := keepsTurn(ctx, l.records, l.task.Other(turn.TaskID)); holder != "" || err != nil {
		return nil, err
	}
	return []string{"its turn has come after " + turn.TaskID}, nil
}

// act reads the task itself, and does what its status allows.
func (l look) act(ctx context.Context, news []string, subtasks []rules.Subtask) error {
	now, err := l.task.Read(ctx)
	if client.StatusOf(err) == http.StatusNotFound {
		l.end()
		return nil
	} else if err != nil {
		return err
	}
	if cancelled := cancelledAncestor(l.records,
		append([]client.Summary{now.Summary}, now.Ancestors...)); cancelled != "" {
		if err := l.cancelUnstarted(ctx, subtasks, cancelled); err != nil {
			return err
		}
	}
	if !isActive(now.Summary, l.task.AgentID) { // Whoever changes that wakes the agent, and the watch begins again.
		l.end()
		return nil
	}
	if len(news) == 0 || now.ExecutionRunID != "" {
		return nil
	}
	return l.wake(ctx, strings.Join(news, ", "))
}

// cancelUnstarted is for the sub-tasks that no wake will come for. It returns only errors that may pass.
func (l look) cancelUnstarted(ctx context.Context, subtasks []rules.Subtask, ancestor string) error {
	for _, subtask := range subtasks {
		if !isUnstarted(subtask) {
			continue
		}
		task := l.task.Other(subtask.ID)
		history, err := task.History(ctx)
		if move, _ := history.LastMove(); err == nil && !move.IsByPerson() {
			_, err = task.Update(ctx, client.Update{Status: client.Cancelled, Comment: rules.AboutCancelledAncestor(ancestor)})
		}
		if client.IsTransient(err) {
			return err
		} else if client.StatusOf(err) == http.StatusTooManyRequests { // The token has used up its writes to other tasks.
			break
		}
	}
	return nil
}

// woken is what a task was woken for, and when.
type woken struct {
	news string
	at   time.Time
}

func (l look) wake(ctx context.Context, news string) error {
	stored, _ := l.lastWoken.Load(l.key)
	if last, _ := stored.(woken); last.news == news && time.Since(last.at) < rewakeInterval {
		return nil
	}
	l.Runs.Logger().Info("waking a waiting task", "task", l.task.ID, "news", fmt.Sprintf("%.200s", news))
	key := fmt.Sprint("watch:", l.watch.RunID, ":", time.Now().Truncate(watchInterval).Unix())
	err := l.task.Wake(ctx, l.task.AgentID, l.task.ID, rules.ReasonWatch, key)
	if err == nil {
		l.lastWoken.Store(l.key, woken{news, time.Now()})
	}
	return err
}

// end removes the watch, unless a run has renewed it meanwhile.
func (l look) end() {
	if claim, _ := l.records.TryClaim(l.key); claim != nil { // Otherwise that run decides.
		defer claim.Release()
		if now, _ := l.records.Watch(l.key); now != nil && now.RunID == l.watch.RunID {
			claim.EndWatch()
			l.lastWoken.Delete(l.key)
		}
	}
}
