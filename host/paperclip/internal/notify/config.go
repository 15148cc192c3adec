// Package notify tells a webhook of tasks that need a person. An event waits on disk until the webhook has taken it:
//
//	runs/alerts/RUN.json    an Event
//	runs/alerts/lock        locked by the host that sends
//	runs/alerts/failure     why the last attempt failed, until one succeeds
package notify

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

var kinds = []string{"failed", "stuck", "asking"}

// config is notify.json.
type config struct {
	url string
	on  []string
}

// readConfig returns fs.ErrNotExist if there is no file. No error of its quotes the URL, which is a secret.
func readConfig(path string) (config, error) {
	const maxBytes = 64 << 10
	file, err := os.Open(path)
	if err != nil {
		return config{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBytes))
	c, invalid := parseConfig(text)
	if err = cmp.Or(err, shared.CheckTrusted(filepath.Dir(path)), shared.CheckTrusted(path), invalid); err != nil {
		return config{}, fmt.Errorf("%s cannot be used: %w", path, err)
	}
	return c, nil
}

func parseConfig(text []byte) (config, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(text, &members); err != nil || members == nil {
		if syntax, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax && len(text) > 0 {
			return config{}, fmt.Errorf(
				"line %d is not JSON, which takes only straight double quotes, and no comment or trailing comma",
				1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")))
		}
		return config{}, errors.New(`it must hold an object such as {"version": 1, "url": "https://..."}`)
	}
	c, keys, seen := config{on: kinds[:2]}, []string{"version", "url", "on", "$schema"}, map[string]bool{}
	for name, value := range gjson.ParseBytes(text).ForEach {
		key := agentconfig.Spelling(name.Str, keys)
		switch {
		case key == "":
			return config{}, fmt.Errorf("it has the unknown key %.20q%s; it takes version, url and on", name.Str,
				agentconfig.Suggestion(name.Str, keys))
		case seen[key]:
			return config{}, fmt.Errorf("%s is set twice; keep one", key)
		case key == "version" && value.String() != "1":
			return config{}, fmt.Errorf("version is %.20s, and this release reads only 1", value.Raw)
		case key == "url":
			c.url = strings.TrimSpace(value.Str)
		case key == "on" && value.Type != gjson.Null:
			c.on = nil
			for _, item := range value.Array() {
				c.on = append(c.on, strings.Fields(strings.ToLower(strings.ReplaceAll(item.String(), ",", " ")))...)
			}
		}
		seen[key] = true
	}
	for _, kind := range c.on {
		if !slices.Contains(kinds, kind) {
			return config{}, fmt.Errorf("on has %.20q%s, and takes only failed, stuck and asking", kind,
				agentconfig.Suggestion(kind, kinds))
		}
	}
	if address, err := url.Parse(c.url); err != nil || address.Host == "" ||
		address.Scheme != "http" && address.Scheme != "https" {
		return config{}, errors.New("url must be set, and start with https:// or http://")
	}
	return c, nil
}
