//go:build linux

package plugin

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const modelKey = "made-up/Key+7Hq2Zp9Lw4Xc"

// site is a web server that notes what it was sent.
type site struct {
	*httptest.Server
	mu   sync.Mutex
	seen string
}

func (s *site) got() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen
}

// site speaks TLS if it is to be trusted or distrusted, and else plain HTTP. The host's environment names the trusted.
func (k *kit) site(trust string, handle http.HandlerFunc) *site {
	s := &site{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, password, _ := r.BasicAuth()
		s.mu.Lock()
		s.seen += fmt.Sprintf("%s host=%s header=%s query=%s basic=%s body=%s\n", r.Proto, r.Host, r.Header.Get("X-Key"),
			r.URL.Query().Get("key"), password, body)
		s.mu.Unlock()
		if handle != nil {
			handle(w, r)
		}
	}))
	k.Cleanup(s.Close)
	s.Config.ErrorLog, s.EnableHTTP2 = log.New(io.Discard, "", 0), true
	if trust == "" {
		s.Start()
		return s
	}
	s.StartTLS()
	if file := k.write("roots.pem",
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))); trust == "trusted" {
		k.Setenv("SSL_CERT_FILE", file)
	}
	return s
}

func brokered(origin string, more ...object) object {
	box := object{"secrets": object{"K": origin}}
	for _, keys := range more {
		for key, value := range keys {
			box[key] = value
		}
	}
	return object{
		"sandbox": box,
		"env":     object{"K": modelKey, "URL": origin, "COPY": "Bearer " + modelKey},
		"stdin":   modelKey,
		"args":    []string{modelKey},
	}
}

func TestAKeyIsAddedOnTheWayOut(t *testing.T) {
	k := inBestSandbox(t)
	api := k.site("trusted", nil)
	k.sh(`{ env; cat; echo "$1"; cat /proc/*/environ /proc/*/cmdline "$(dirname "$PAPERCLIP_CONTEXT_FILE")"/*; } > seen 2>&1; printf %s "$K" > standin
		curl -fsS --http2 -H "X-Key: a $K" -H "Host: other.test" -u "me:$K" -d "$K" "$URL/?key=$K"
		python3 -c 'import os, urllib.request as r; r.urlopen(r.Request(os.environ["URL"], headers={"X-Key": os.environ["K"]}))'
		node -e 'fetch(process.env.URL, { headers: { "X-Key": process.env.COPY } })'`, brokered(api.URL, object{"network": "none"})).
		succeeds()
	lacks(t, "what the command can read", k.read(k.work+"/seen"), modelKey)
	host := "HTTP/2.0 host=" + api.Listener.Addr().String()
	equal(t, "the requests", api.got(), fmt.Sprintf(
		"%s header=a %s query=%[2]s basic=%[2]s body=%s\n%[1]s header=%[2]s query= basic= body=\n%[1]s header=Bearer %[2]s query= basic= body=\n",
		host,
		modelKey,
		k.read(k.work+"/standin"),
	))
}

func TestAKeyGoesToNoOtherServer(t *testing.T) {
	k := inBestSandbox(t)
	other, second := k.site("", nil), k.site("", nil)
	api := k.site("", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, other.URL+"/?key="+url.QueryEscape(r.Header.Get("X-Key")), http.StatusFound)
	})
	config := brokered(api.URL,
		object{"network": []string{other.Listener.Addr().String()}, "secrets": object{"K": api.URL, "L": second.URL}})
	config["env"].(object)["L"], config["args"] = "another-made-up-key", []string{other.URL, second.URL}
	k.sh(`set -e; curl -fsSL -H "X-Key: $K" "$URL"; curl -fsS -H "X-Key: $K" -H "Host: ${URL#http://}" "$1"; curl -fsS -H "X-Key: $K $L" "$2"
		curl -sS -H "X-Key: $K" --proxy "$URL" "$1"`, config).
		succeeds()
	equal(t, "the origin's requests", strings.Count(api.got(), modelKey), 2)
	equal(t, "the other's requests", strings.Count(other.got(), "\n"), 2)
	lacks(t, "what others got", other.got()+second.got(), modelKey)
	contains(t, "what the second origin got", second.got(), "another-made-up-key")

	// What the config has the command trust is nothing to the broker.
	impostor := k.site("distrusted", nil)
	config = brokered(impostor.URL)
	config["env"].(object)["SSL_CERT_FILE"] = k.work + "/roots.pem"
	k.sh(`curl -fsS -H "X-Key: $K" "$URL"`, config).fails(shared.CodeExitNonzero, "502", "certificate")
	equal(t, "what the impostor got", impostor.got(), "")
}

func TestAnEchoOfAKeyIsReplaced(t *testing.T) {
	k := inBestSandbox(t)
	api := k.site("trusted", func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Key")
		w.Header().Set("Link", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "X-Last")
		defer w.Header().Set("X-Last", key)
		var out io.Writer = w
		if encoding := r.URL.Query().Get("as"); encoding != "" {
			w.Header().Set("Content-Encoding", encoding)
			packed := gzip.NewWriter(w)
			defer packed.Close()
			out = packed
		}
		for _, letter := range strings.Join([]string{"echo", key, url.QueryEscape(key), strings.ReplaceAll(key, "/", `\/`), r.Header.Get("Authorization")}, " ") {
			fmt.Fprint(out, string(letter))
			w.(http.Flusher).Flush()
		}
	})
	k.sh(`for as in "" gzip br; do curl -sS -i --compressed -H "X-Key: $K" -u "me:$K" "$URL/?as=$as"; done > seen; printf %s "$K" > standin`, brokered(api.URL)).
		succeeds()
	seen := k.read(k.work + "/seen")
	lacks(t, "the answers", seen, "7Hq2Zp9Lw4Xc", base64.StdEncoding.EncodeToString([]byte("me:" + modelKey))[4:20])
	equal(t, "the answers with a body", strings.Count(seen, "echo "+k.read(k.work+"/standin")+" x"), 2)
	contains(t, "the answers", seen, `packed as "br"`)
}

func TestNoRangeShowsAPieceOfAKey(t *testing.T) {
	k := inBestSandbox(t)
	padding := strings.Repeat("-", 200)
	api := k.site("", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(padding+modelKey+padding))
	})
	k.sh(`for at in $(seq 195 3 228); do curl -fsS -r $at-$((at + 2)) "$URL"; done > pieces
curl -fsS -r 200-204,205-230 "$URL" > several; curl -fsS -r -210 "$URL" > suffix; curl -fsS -r 210- "$URL" > rest
printf %s "$K" > standin; curl -s -o /dev/null -w '%{http_code}' -r 430- "$URL"`, brokered(api.URL)).prints("416")
	whole := padding + k.read(k.work+"/standin") + padding
	for name, want := range map[string]string{
		"pieces": whole[195:231], "several": whole, "suffix": whole[len(whole)-210:], "rest": whole[210:],
	} {
		equal(t, name, k.read(k.work+"/"+name), want)
	}
}

func TestAPackedAnswerKeepsItsBytesUpToAnEcho(t *testing.T) {
	k := inBestSandbox(t)
	pack := func(name, end string) []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		w.Name = name
		for i := range 100_000 {
			fmt.Fprintln(w, "made", i*i)
		}
		fmt.Fprint(w, end)
		_ = w.Close()
		return packed.Bytes()
	}
	files := map[string][]byte{"/clean": pack("", ""), "/late": pack("", modelKey), "/named": pack(modelKey, "")}
	api := k.site("", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(files[r.URL.Path]))
	})
	k.sh(`curl -fsS -o clean "$URL/clean"; curl -fsS -o named "$URL/named"; curl -fs -o late "$URL/late" || echo cut
{ gzip -dc late; gzip -dc named; cat named; } > seen 2> /dev/null; curl -s -o /dev/null -w '%{http_code}' -r 5000-5010 "$URL/late"`,
		brokered(api.URL)).prints("cut\n502")
	equal(t, "whether the clean file is whole", k.read(k.work+"/clean") == string(files["/clean"]), true)
	lacks(t, "the others", k.read(k.work+"/seen"), modelKey[5:])
}

func TestAStandInLooksLikeItsKey(t *testing.T) {
	k := inBestSandbox(t)
	var path atomic.Value
	api := k.site("", func(_ http.ResponseWriter, r *http.Request) { path.Store(r.URL.Path) })
	for key, pattern := range map[string]string{"ghp_madeUp81HvT0pLw4Xc7RbN2yUe5s": "ghp_*", "reader:made-up/password": "??????:*"} {
		config := brokered(api.URL)
		config["env"].(object)["K"] = key
		k.sh(`case $K in `+pattern+`) curl -fsS "$URL/bot$K/send" ;; *) exit 1 ;; esac`, config).succeeds()
		equal(t, "the path", path.Load(), any("/bot"+key+"/send"))
	}
	config := brokered(api.URL)
	config["env"].(object)["K"] = "reader:made-up/password"
	k.sh(`curl -fsS -u "$K" "$URL"`, config).succeeds()
	contains(t, "the requests", api.got(), "basic=made-up/password")
	k.sh(`curl -fsS -d "secret=$K" "$URL"; exit 1`, config).fails(shared.CodeExitNonzero, "stand-in", "body")
}

func TestABrokeredReplyStreams(t *testing.T) {
	k := inBestSandbox(t)
	wasRead := make(chan struct{})
	api := k.site("trusted", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "first\n")
		w.(http.Flusher).Flush()
		<-wasRead
		fmt.Fprint(w, "made")
	})
	release := sync.OnceFunc(func() { close(wasRead) })
	k.execute(t.Context(), k.request(shell(`curl -sSN "$URL"`, brokered(api.URL))), func(string) { release() }).
		prints("first\nmade")

	api = k.site("", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	k.sh(`curl -sS "$URL"`, brokered(api.URL)).fails(shared.CodeExitNonzero, "curl: (18)")
	api.Close()
	k.sh(`curl -fsS "$URL"`, brokered(api.URL)).fails(shared.CodeExitNonzero, "connection refused")
}

func TestAWebSocketIsBrokered(t *testing.T) {
	k := inBestSandbox(t)
	api := k.site("", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		key := r.Header.Get("X-Key")
		// The key comes in two fragments around a ping, and the message ends as a key would begin.
		fmt.Fprintf(
			conn,
			"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x01\x05%s\x89\x00\x80%c%s made",
			key[:5],
			len(key),
			key[5:],
		)
		reply, _ := bufio.NewReader(conn).ReadString('\n')
		fmt.Fprintf(conn, "\x82\x7f\x00\x00\x00\x00\x00\x01\x00\x00%65536s", reply)
	})
	k.write("client.py", `import os, socket
s = socket.create_connection(("127.0.0.1", int(os.environ["URL"].split(":")[2]))); f = s.makefile("rb")
s.sendall(f"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Key: {os.environ['K']}\r\n\r\n".encode())
while f.readline().strip(): pass
def message(data=b""):
    head, size = f.read(2)
    part = f.read(size if size < 126 else int.from_bytes(f.read(2 if size == 126 else 8), "big"))
    return message(data) if head & 8 else data + part if head & 128 else message(data + part)
print(message().decode().replace(os.environ["K"], "STAND-IN")); s.sendall(b"thanks\n"); last = message(); print(len(last), last.strip())`)
	k.sh("python3 client.py", brokered(api.URL)).prints("STAND-IN made\n65536 b'thanks'\n")
	contains(t, "the request", api.got(), modelKey)
}

func TestKeysThatCannotBeKeptRefuseTheRun(t *testing.T) {
	const origin = "https://api.example.test"
	k := inBestSandbox(t)
	k.refuses(shell("true", brokered(origin, object{"network": "all"})), shared.CodeSandboxUnavailable, `"all"`)
	for secrets, want := range map[string]string{
		"L " + origin: "L, which has no value", "K api.example.test": "https://", "K " + origin + "/v1": "more than a host", "K https://*.example.test": "one host",
		modelKey: "entry 1", "K " + origin + " http://api.example.test:443": "both http and https", "PAPERCLIP_ATTEMPT " + origin: "8 bytes",
	} {
		k.refuses(shell("true", brokered(origin, object{"secrets": secrets})), shared.CodeInvalidConfig, want)
	}
	_, lines := k.check(shell("true", brokered(origin, object{"secrets": "K: HTTPS://API.example.test/\r\n"})))
	contains(t, "the test", lines, "never holds go to: "+origin)
}

func TestAPolicyRequiresAKeyToBeBrokered(t *testing.T) {
	k := inBestSandbox(t)
	api := k.site("", nil)
	k.setPolicy(object{"sandbox": object{"secrets": object{"K": api.URL}, "network": []string{"*.example.test:443"}}})
	r := k.sh(`env > seen; curl -fsS -H "X-Key: $K" `+api.URL, object{"env": object{"K": modelKey}}).succeeds()
	lacks(t, "what the command has", k.read(k.work+"/seen")+fmt.Sprint(r.invocation), modelKey)
	contains(t, "the request", api.got(), modelKey)
	k.denied(shell("true", brokered("https://a.example.test")), "lets K go only to")
	k.denied(shell("true", brokered("", object{"secrets": "COPY https://elsewhere.test"})),
		"leaves out https://elsewhere.test")

	// The host's own value is withheld, as without the policy's key.
	req := k.request(shell(`echo "[${K-}]"`))
	req.HostEnv = append(os.Environ(), "K="+modelKey)
	k.send(req).prints("[]\n")
}
