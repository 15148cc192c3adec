package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

func TestWritesOfAllRunsTakeTurnsWhileReadsPass(t *testing.T) {
	const runs = 20
	arrived, release := make(chan struct{}, runs), make(chan struct{})
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			arrived <- struct{}{}
			<-release
		}
		fmt.Fprint(w, `{"id":"i"}`)
	}))
	defer api.Close()
	var g API
	if err := g.Listen(); err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	address, _ := url.Parse(api.URL)
	call := func(method, key, body string) {
		defer g.Admit(spec.APIAccess{API: address, TaskID: "i", Tokens: map[string]string{key: realToken}})()
		r, _ := http.NewRequest(method, fmt.Sprint("http://127.0.0.1:", g.Port(), "/api/issues/i/comments"),
			strings.NewReader(body))
		r.Header.Set("Authorization", "Bearer "+key)
		response, err := http.DefaultClient.Do(r)
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			t.Errorf("%s: %v, %v", method, response, err)
		}
	}
	var writes sync.WaitGroup
	for i := range runs {
		writes.Go(func() { call(http.MethodPost, fmt.Sprint("writer-", i), `{"body":"b"}`) })
	}
	for range maxWritesAtOnce {
		<-arrived
	}
	for range runs {
		call(http.MethodGet, "reader", "")
	}
	if len(arrived) > 0 {
		t.Errorf("%d further writes arrived", len(arrived))
	}
	close(release)
	writes.Wait()
}
