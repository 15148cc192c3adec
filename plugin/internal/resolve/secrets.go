package resolve

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	secretSuffixes = []string{"KEY", "TOKEN", "SECRET", "PASSWORD"}
	// Connection strings often fail url.Parse, such as those with several hosts, a jdbc: prefix or a raw "#".
	urlPasswords = []*regexp.Regexp{
		regexp.MustCompile(`://[^:/@\s]*:([^/\s]+)@`),
		regexp.MustCompile(`://[^:/@\s]*:([^@\s\d][^@\s]*|\d+[^@/\s\d][^@\s]*)@`),
		regexp.MustCompile(`(?i)[?&;]password=([^&;\s]+)`),
	}
)

// secretsOf lists the values to mask: those that the host names, and those of env that look the part.
func secretsOf(req shared.Request, env map[string]string) []string {
	secrets := append(slices.Clone(req.Secrets), req.AuthToken)
	for name, value := range env {
		if IsSecretName(name) {
			secrets = append(secrets, value)
		}
		if !strings.Contains(value, "://") {
			continue
		}
		for _, pattern := range urlPasswords {
			for _, match := range pattern.FindAllStringSubmatch(value, -1) {
				decoded, _ := url.PathUnescape(match[1])
				secrets = append(secrets, match[1], decoded)
			}
		}
	}
	return secrets
}

// IsSecretName reports whether a variable's name says that it holds a secret.
func IsSecretName(name string) bool {
	name = strings.ToUpper(name)
	return slices.ContainsFunc(secretSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}
