package host_test

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func TestMain(m *testing.M) {
	status := testbed.Main(m)
	if err := goleak.Find(); err != nil && status == 0 {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}
