package agentconfig_test

import (
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

func ExampleReadTask() {
	task, err := agentconfig.ReadTask([]byte(`{"command": "./load.sh", "runOn": "task, timer", "timeoutSec": "90"}`))
	fmt.Println(task.RunOn, task.Timeout, err)
	_, err = agentconfig.ReadTask([]byte(`{"safeToRepeat": "yes"}`))
	fmt.Println(err)
	// Output:
	// [task timer] 1m30s <nil>
	// safeToRepeat is "yes", but must be true or false
}
