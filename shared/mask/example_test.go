package mask_test

import (
	"fmt"
	"maps"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

func Example() {
	m := mask.New("made-up-token").
		WithGuesses(maps.All(map[string]string{"DB_PASS": "warehouse", "SORT_KEY": "created_at"}))
	fmt.Println(m.Text("made-up-token warehouse created_at"))
	fmt.Println(string(m.JSON([]byte(`{"warehouse": "the warehouse"}`))))
	// Output:
	// *** *** created_at
	// {"warehouse": "the ***"}
}
