// Command temporal is a Temporal worker that runs agent configs, for jobs that outgrow one machine. Start one on each
// machine, then start the workflow RunAgent on the task queue "agents" with a config as its input.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
)

const taskQueue = "agents"

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	address := flag.String("address", "127.0.0.1:7233", "the Temporal server")
	dir := flag.String("dir", "", "the adapters directory")
	secretsDir := flag.String("secrets-dir", "", "a directory with one file for each secretId")
	slots := flag.Int("slots", 8, "how many jobs this worker runs at once")
	flag.Parse()

	h, err := host.New(host.Options{Dir: *dir, Secrets: secretFiles(*secretsDir)})
	if err != nil {
		return err
	}
	defer h.Close()
	temporal, err := client.Dial(client.Options{HostPort: *address})
	if err != nil {
		return err
	}
	defer temporal.Close()

	w := worker.New(temporal, taskQueue, worker.Options{
		MaxConcurrentActivityExecutionSize: *slots,
		// A cancellation arrives in the answer to a heartbeat.
		MaxHeartbeatThrottleInterval: heartbeatInterval,
		WorkerStopTimeout:            time.Minute,
	})
	w.RegisterWorkflow(RunAgent)
	w.RegisterActivity(&activities{adapter: h.Adapter("process")})
	return w.Run(worker.InterruptCh())
}

// secretFiles resolves references on the worker, so that the workflow's history holds only the references.
type secretFiles string

func (dir secretFiles) ResolveSecret(_ context.Context, ref host.SecretRef) (string, error) {
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return "", err
	}
	defer root.Close()
	value, err := root.ReadFile(ref.ID)
	return strings.TrimRight(string(value), "\r\n"), err
}
