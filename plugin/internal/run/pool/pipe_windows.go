package pool

import "os"

func readRemainder(*os.File, []byte, func(int)) {}
