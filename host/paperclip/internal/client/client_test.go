package client

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

func TestWritesTakeTurnsWhileReadsAndUploadsPass(t *testing.T) {
	const count = 20
	arrived, release := make(chan struct{}, count), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/comments") {
			arrived <- struct{}{}
			<-release
		}
		_, _ = io.WriteString(w, "[]")
	}))
	defer server.Close()
	task := Task{Client: Client{URL: server.URL}, ID: "task"}
	var writes sync.WaitGroup
	for range count {
		writes.Go(func() {
			if err := task.AddComment(t.Context(), "Loaded."); err != nil {
				t.Error(err)
			}
		})
	}
	for range maxWritesAtOnce {
		<-arrived
	}
	if _, err := task.Comments(t.Context()); err != nil {
		t.Error(err)
	}
	if err := task.Upload(t.Context(), "rows.csv", "text/csv", strings.NewReader("1"), 1); err != nil {
		t.Error(err)
	}
	if len(arrived) > 0 {
		t.Errorf("%d further writes arrived", len(arrived))
	}
	close(release)
	writes.Wait()
}
