package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// maskerFor hides what the host names, and what looks the part among the command's variables and arguments.
func maskerFor(req shared.Request, cfg config.Config, inherited map[string]string) *mask.Masker {
	if cfg.Sandbox != nil {
		req.Secrets = slices.Clip(req.Secrets)
		for name := range cfg.Sandbox.Secrets {
			req.Secrets = append(req.Secrets, cmp.Or(cfg.Env[name], inherited[name]))
		}
	}
	return mask.ForRequest(req).WithGuesses(func(yield func(name, value string) bool) {
		for _, variables := range []map[string]string{inherited, cfg.Env} {
			for name, value := range variables {
				yield(name, value)
			}
		}
		// Other arguments may be code, in which "token=" starts no secret.
		for _, arg := range slices.Concat(cfg.Args, cfg.ExtraArgs) {
			if strings.Contains(arg, "://") && !strings.ContainsAny(arg, " \n") {
				yield("", arg)
			}
		}
	})
}
