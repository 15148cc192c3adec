package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/adaptertest"
)

func TestConformance(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "http-check")
	if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/up", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "all is well") })
	routes.HandleFunc("/slow", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	server := httptest.NewServer(routes)
	defer server.Close()
	at := func(path string) string { return fmt.Sprintf(`{"url":%q}`, server.URL+path) }

	adaptertest.Run(t, adaptertest.Suite{
		Adapter: adapter{}, Binary: binary,
		Succeeds: at("/up"), Output: "all is well",
		Fails:   at("/missing"),
		Blocks:  at("/slow"),
		Invalid: `{"url":"nowhere"}`,
	})
}
