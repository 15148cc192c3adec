package shared_test

import (
	"encoding/json"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func ExampleResult() {
	encoded, _ := json.Marshal(shared.Result{ExitCode: new(0), Summary: "Loaded 8 orders.", CostUSD: new(0.08)})
	fmt.Println(string(encoded))
	// Output: {"exitCode":0,"signal":null,"timedOut":false,"summary":"Loaded 8 orders.","costUsd":0.08}
}

func ExampleDescription_Refuses() {
	old := shared.Description{Type: "process", Version: "0.9.0"}
	result, refused := old.Refuses(shared.Request{Requires: []string{shared.CapabilitySandbox}})
	fmt.Println(refused, result.ErrorCode)
	// Output: true sandbox_unavailable
}
