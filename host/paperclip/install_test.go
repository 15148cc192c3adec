package paperclip_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
)

func TestInstallWarnsOfAnOldServer(t *testing.T) {
	binaries := testbed.Binaries(t, "1.0.0")
	for release, warns := range map[string]bool{"2026.831.1": true, "2026.916.1": false, "2026.1001.0-canary.1": false, "": false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, cmp.Or(map[string]string{"/api/health": `{"version":"` + release + `"}`}[r.URL.Path], "[]"))
		}))
		var said strings.Builder
		err := paperclip.Installation{
			URL:      server.URL,
			Type:     "process",
			Dir:      testbed.Dir(t),
			Progress: &said,
		}.Install(t.Context(), binaries)
		server.Close()
		if err != nil || strings.Contains(said.String(), "Warning: this is Paperclip "+release) != warns {
			t.Errorf("for %q: %v\n%s", release, err, &said)
		}
	}
}
