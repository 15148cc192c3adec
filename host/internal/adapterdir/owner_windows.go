package adapterdir

import "os"

func giveToOwner(*os.Root, ...string) error { return nil }
