package serve

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	// probeTimeout is how long the public URL gets to answer, and probeLifetime how long its answer is believed.
	probeTimeout, probeLifetime = 3 * time.Second, time.Minute
	// absentTask is an id that no task has.
	absentTask = "00000000-0000-0000-0000-000000000000"
)

// addresses are the two ways to Paperclip's API.
type addresses struct {
	// listening is where the server listens on this machine. It is empty if the server has not said.
	listening string
	// public is the URL that people use. From here it may lead nowhere, or to a sign-in page.
	public string
}

func readAddresses(variable func(string) string) (a addresses) {
	host := strings.Trim(cmp.Or(variable("PAPERCLIP_LISTEN_HOST"), variable("HOST")), "[]")
	if host == "" || host == "0.0.0.0" || host == "::" {
		host = "localhost"
	}
	if port := variable("PAPERCLIP_LISTEN_PORT"); port != "" {
		a.listening = "http://" + net.JoinHostPort(host, port)
	}
	usual := "http://" + net.JoinHostPort(host, cmp.Or(variable("PORT"), "3100"))
	a.public = cmp.Or(variable("PAPERCLIP_API_URL"), variable("PAPERCLIP_RUNTIME_API_URL"), a.listening, usual)
	return a
}

// own returns the address for the adapter's own calls.
func (a addresses) own() string { return cmp.Or(a.listening, a.public) }

// toListening moves a URL beneath the public one to the listening address, and leaves any other as it is.
func (a addresses) toListening(url string) string {
	base := strings.TrimSuffix(strings.TrimRight(a.public, "/"), "/api")
	if path, isBeneath := strings.CutPrefix(url, base+"/"); isBeneath {
		return a.listening + "/" + path
	}
	return url
}

// publicProbe remembers whether a call through the public URL works.
type publicProbe struct {
	mu       sync.Mutex
	url      string
	err      error
	probedAt time.Time
}

// check returns why the URL cannot be used, or nil. A URL that has failed is tried again in the background, so that
// only the first run waits for one that never answers.
func (p *publicProbe) check(url, token string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch isStale := time.Since(p.probedAt) > probeLifetime; {
	case url != p.url, isStale && p.err == nil:
		p.url, p.err, p.probedAt = url, callThrough(url, token), time.Now()
	case isStale:
		p.probedAt = time.Now()
		go func() {
			err := callThrough(url, token)
			p.mu.Lock()
			defer p.mu.Unlock()
			if url == p.url {
				p.err = err
			}
		}()
	}
	return p.err
}

// callThrough sends the token, if there is one, only to what has answered as Paperclip does. A sign-in proxy may let
// the health check pass and nothing else.
func callThrough(url, token string) error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	_, err := client.Client{URL: url}.Version(ctx)
	if err == nil && token != "" {
		_, err = client.Client{URL: url, Key: token}.Agent(ctx, "me")
	}
	return err
}

// chooseCommandURLs gives the command the public URL if that works, and otherwise the listening address.
func (c *call) chooseCommandURLs(in *invocation) {
	a := in.addresses
	if a.own() == a.public {
		return
	}
	if c.publicURL.check(a.public, in.AuthToken) == nil {
		in.RunEnv["PAPERCLIP_API_URL"] = a.public
		return
	}
	in.RunEnv["PAPERCLIP_RUNTIME_API_URL"] = a.listening
	for name, value := range in.RunEnv {
		if strings.HasSuffix(name, "_URL") {
			in.RunEnv[name] = a.toListening(value)
		}
	}
	for i, server := range in.MCPServers {
		in.MCPServers[i].URL = a.toListening(server.URL)
	}
}

// test reads a task as a run would. A test has no token and no task, so a refusal for either shows that the call
// arrives.
func (a addresses) test(ctx context.Context) []shared.Check {
	if a.listening == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*probeTimeout)
	defer cancel()
	absent := client.Task{Client: client.Client{URL: a.listening}, ID: absentTask}
	_, err := absent.Version(ctx)
	if err == nil {
		_, err = absent.History(ctx)
		if status := client.StatusOf(err); status == http.StatusNotFound || status == http.StatusUnauthorized {
			err = nil
		}
	}
	if err != nil {
		return []shared.Check{
			{
				Code:  "api_unreachable",
				Level: shared.LevelError,
				Message: fmt.Sprintf("No task can run, because Paperclip cannot be called at %s, where it listens: %v.",
					a.listening, err),
				Hint: "Let the server's own user connect to that address.",
			},
		}
	}
	message := fmt.Sprintf("Paperclip answers at %s.", a.listening)
	if a.public != a.listening && callThrough(a.public, "") != nil {
		message += fmt.Sprintf(" Its public URL %s does not work from here, so commands get that address too.", a.public)
	}
	return []shared.Check{{Code: "api_reachable", Level: shared.LevelInfo, Message: message}}
}
