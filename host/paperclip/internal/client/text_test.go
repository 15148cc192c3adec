package client

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParamsSurvivePaperclip(t *testing.T) {
	text := rapid.Map(rapid.SliceOf(rapid.OneOf(rapid.String(), rapid.SampledFrom(
		[]string{`\`, "n", "r", "\n", "\r", "```", "params", "\n```params\n{}\n```", joiner, `"`, "@", "://"}))),
		func(parts []string) string { return strings.Join(parts, "") })
	paperclip := strings.NewReplacer(`\r\n`, "\n", `\n`, "\n", `\r`, "\n")
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOf(text, text).Draw(t, "params")
		var params json.RawMessage
		if len(want) > 0 {
			params, _ = json.MarshalIndent(want, "", " ")
		}
		description := paperclip.Replace(Describe(text.Draw(t, "description"), params))
		_, found, err := SplitParams(description)
		var got map[string]string
		_ = json.Unmarshal(found, &got)
		if err != nil || !maps.Equal(got, want) {
			t.Fatalf("%q gave %q, %v", description, got, err)
		}
	})
}

func TestEditedParams(t *testing.T) {
	text, params, err := SplitParams("Load.\r\n\r\n```params\r\n{\r\n \"a\": 1}\r\n```\r\nThanks.")
	if strings.Join(strings.Fields(text+string(params)), " ") != `Load. Thanks.{ "a": 1}` || err != nil {
		t.Errorf("got %q, %q, %v", text, params, err)
	}
	if _, _, err := SplitParams("```params\n{\"a\": }\n```"); err == nil {
		t.Error("a broken block passed for none")
	}
}
