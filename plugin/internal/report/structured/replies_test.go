package structured

import (
	"fmt"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// replies maps an output to "provider model session | summary | error | tokens in, out and cached | cost".
var replies = map[string]string{
	`{"type":"result","subtype":"success","is_error":false,"num_turns":2,"result":"Done.","session_id":"s-1","total_cost_usd":0.25,
"usage":{"input_tokens":4,"cache_creation_input_tokens":10,"cache_read_input_tokens":100,"output_tokens":7},"modelUsage":{
"small":{"inputTokens":1,"outputTokens":2},"large":{"inputTokens":4,"outputTokens":7,"cacheReadInputTokens":100,"cacheCreationInputTokens":10}}}`: "anthropic large s-1 | Done. |  | {15 9 100} | 0.25",
	`{"type":"system","subtype":"init","session_id":"s-1"}
{"type":"assistant","message":{"type":"message","usage":{"input_tokens":1}}}
{"type":"result","is_error":false,"result":"Done.","total_cost_usd":0,"usage":{"input_tokens":4,"cache_creation_input_tokens":10,"output_tokens":7}}`: "anthropic   | Done. |  | {14 7 0} | 0",
	`{"type":"result","subtype":"success","is_error":true,"result":"Credit balance is too low","total_cost_usd":0}`:    "anthropic   | Credit balance is too low | Credit balance is too low | - | 0",
	`{"type":"result","subtype":"error_max_turns","is_error":false,"total_cost_usd":1.5}`:                              "anthropic   |  | error_max_turns | - | 1.5",
	`{"type":"result","subtype":"error_during_execution","is_error":true,"errors":["One.","Two."],"total_cost_usd":1}`: "anthropic   |  | One. Two. | - | 1",

	`{"type":"thread.started","thread_id":"t-1"}
{"type":"error","message":"Reconnecting... 1/5"}
{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Looking."}}
{"type":"item.completed","item":{"id":"2","type":"agent_message","text":"Done."}}
{"type":"item.completed","item":{"id":"3","type":"reasoning","text":"Hm."}}
{"type":"turn.completed","usage":{"input_tokens":40,"cached_input_tokens":30,"output_tokens":7}}`: "openai  t-1 | Done. |  | {40 7 30} | -",
	`{"type":"thread.started","thread_id":"t-1"}
{"type":"turn.failed","error":{"message":"Quota exceeded."}}`: "openai  t-1 |  | Quota exceeded. | - | -",

	`{
  "session_id": "g-1", "response": "Done.",
  "stats": {"models": {"lite": {"tokens": {"prompt": 5, "candidates": 1}}, "pro-2.5": {"tokens": {"prompt": 40, "candidates": 7, "thoughts": 2, "cached": 30}}}}
}`: "google pro-2.5 g-1 | Done. |  | {45 10 30} | -",
	`{"session_id":"g-1","error":{"type":"FatalAuthenticationError","message":"Log in.","code":41}}`: "google  g-1 |  | Log in. | - | -",
	`{"type":"init","timestamp":"t","session_id":"g-1","model":"pro"}
{"type":"message","timestamp":"t","role":"user","content":"Hi"}
{"type":"message","timestamp":"t","role":"assistant","content":"Do","delta":true}
{"type":"message","timestamp":"t","role":"assistant","content":"ne.","delta":true}
{"type":"result","timestamp":"t","status":"success","stats":{"total_tokens":47,"input_tokens":40,"output_tokens":7,"cached":3}}`: "google pro g-1 | Done. |  | {40 7 3} | -",

	`{"object":"chat.completion","created":1,"model":"m","choices":[{"message":{"content":"Done."}}],"usage":{"prompt_tokens":40,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":3}}}`:                                     "openai m  | Done. |  | {40 7 3} | -",
	`{"object":"response","model":"m","error":null,"output":[{"type":"reasoning"},{"type":"message","content":[{"text":"Do"},{"text":"ne."}]}],"usage":{"input_tokens":40,"output_tokens":7,"input_tokens_details":{"cached_tokens":3}}}`: "openai m  | Done. |  | {40 7 3} | -",
	`{"object":"response","status":"failed","error":{"code":"server_error","message":"It broke."},"output":[],"usage":null}`:                                                                                                              "openai   |  | It broke. | - | -",
	`{"error":{"message":"Bad key.","type":"invalid_request_error","param":null,"code":"invalid_api_key"}}`:                                                                                                                               "openai   |  | Bad key. | - | -",
	`{"type":"message","role":"assistant","model":"m","content":[{"type":"thinking"},{"type":"text","text":"Done."}],"stop_reason":"end_turn","usage":{"input_tokens":40,"output_tokens":7,"cache_read_input_tokens":3}}`:                 "anthropic m  | Done. |  | {40 7 3} | -",
	`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`:                                                                                                                                                         "anthropic   |  | Overloaded | - | -",

	`{"error":{"type":"ValidationError","message":"Just data."}}`: "",
	`{"type":"result","result":"Just data."}`:                     "",
	`{"type":"error","message":"Just data."}`:                     "",
	`{"response":"Just data.","stats":{"rows":5}}`:                "",
}

func TestReplies(t *testing.T) {
	for stdout, want := range replies {
		got := ""
		if document := find("starting\n" + stdout + "\nbye\n"); document != "" {
			report, err := Parse([]byte(document), Printed, mask.New())
			if err != nil || len(report.Warnings) > 0 {
				t.Fatalf("%s gave %+v, %v", stdout, report, err)
			}
			r := report.Result
			got = fmt.Sprintf("%s %s %s | %s | %s | %s | %s", r.Provider, r.Model, r.SessionID, r.Summary, r.ErrorMessage, orDash(r.Usage), orDash(r.CostUSD))
		}
		if got != want {
			t.Errorf("%s\n got %q\nwant %q", stdout, got, want)
		}
		if got := find(result + "\n" + stdout); got != result {
			t.Errorf("%s displaced the command's own result", stdout)
		}
	}
}

func orDash[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}
