package report

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const maxPathsNamed = 3

var (
	// pathInText is a quoted path, or a bare one.
	pathInText = lazily(`['"‘]((?:\.\.?)?/[^'"’\n]+|[^'"’\s]+)['"’]|(?:^|[\s(=])([^\s'"‘’():,;=]+)`)
	// A line that tells of a file that could not be opened, and one that tells that it could not be written.
	accessError = lazily(
		`(?i)no such file|permission denied|read-only|not permitted|not found|not exist|nonexistent|resource busy|cannot |can't |unable to|\bE(?:NOENT|ACCES|ROFS|PERM|BUSY)\b`,
	)
	writeError = lazily(`(?i)read-only|resource busy|creat|writ|mkdir|touch|remov|renam|chang|\bE(?:ROFS|BUSY)\b`)
	// networkError is how the usual clients report a host that they could not reach.
	networkError = lazily(
		`(?i)network is unreachable|connection refused|couldn't connect|name resolution|could not resolve|ENETUNREACH|ECONNREFUSED|EAI_AGAIN|connect EACCES|(?:socket|connect).*permission denied`,
	)
)

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// refusalHint names what the sandbox is known to have refused a failed run. It starts with a space, or is empty.
func refusalHint(plan spec.Resolved, network spec.NetworkNotes, stderr string) (hint string) {
	words := strings.FieldsFunc(stderr,
		func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	isUnmentioned := func(name string) bool { return len(name) < 2 || !slices.Contains(words, name) }
	if missed := slices.DeleteFunc(slices.Clone(plan.Withheld), isUnmentioned); len(missed) > 0 {
		hint = fmt.Sprintf(" A confined command does not inherit %s: add it to inheritEnv.", strings.Join(missed, ", "))
	}
	sandbox := plan.Job.Command.Sandbox
	if sandbox == nil {
		return hint
	}
	var refused []string
	// The run has shown that this works.
	_ = plan.Job.Command.User.Do(func() { refused = append(refusedByGit(plan, stderr), refusedPaths(plan, stderr)...) })
	for _, sentence := range refused[:min(len(refused), maxPathsNamed)] {
		hint += " " + sentence
	}
	if len(network.Refused) > 0 {
		hint += fmt.Sprintf(" The sandbox refused %s: add host:port to sandbox.network.", strings.Join(network.Refused, ", "))
	}
	if network.StandInInBody {
		hint += " The stand-in for a key in sandbox.secrets went out in a request's body, where the key is never put." +
			" Send it in a header or in the URL."
	}
	if len(network.Failed) > 0 {
		hint += fmt.Sprintf(" An allowed host could not be reached: %s.", strings.Join(network.Failed, ", "))
	}
	if len(network.Refused)+len(network.Failed) == 0 && sandbox.Network != spec.NetworkAll &&
		networkError().MatchString(stderr) {
		hint += fmt.Sprintf(" Its sandbox.network is %s.", plan.Network)
	}
	return hint
}

// refusedByGit covers the failures in which git does not say what it looked for.
func refusedByGit(plan spec.Resolved, stderr string) (sentences []string) {
	spec := plan.Job.Command.Sandbox
	if strings.Contains(stderr, "Please tell me who you are") {
		sentences = append(sentences,
			"Git has no identity here: add ~/.gitconfig to sandbox.read, or set its user.name and user.email.")
	}
	for dir := plan.Job.Command.Cwd; strings.Contains(stderr, "not a git repository") && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil && !spec.CanRead(filepath.Join(dir, ".git")) {
			return append(sentences, fmt.Sprintf("The repository %s is outside the sandbox: add it to sandbox.write.", dir))
		}
	}
	return sentences
}

// refusedPaths has a sentence for each path in an error message that the machine has and the sandbox withholds.
func refusedPaths(plan spec.Resolved, stderr string) (sentences []string) {
	for line := range strings.Lines(stderr) {
		if !accessError().MatchString(line) {
			continue
		}
		for _, match := range pathInText().FindAllStringSubmatch(line, -1) {
			sentence := whyRefused(plan, cmp.Or(match[1], match[2]), line)
			if sentence != "" && !slices.Contains(sentences, sentence) {
				sentences = append(sentences, sentence)
			}
		}
	}
	return sentences
}

func whyRefused(plan spec.Resolved, mentioned, line string) string {
	sandbox := plan.Job.Command.Sandbox
	mentioned = strings.Replace(mentioned, filepath.Join(plan.Job.Dir.Path, spec.HomeName), "~", 1)
	path, err := paths.Real(plan.Anchors().Absolute(mentioned))
	if err != nil || paths.Within(path, "/proc") || slices.Contains(spec.Devices, path) {
		return ""
	}
	isWrite := writeError().MatchString(line)
	info, err := os.Lstat(path)
	if err != nil {
		// A file that the command meant to create. Any word would name one in the working directory.
		denied := isWrite || strings.Contains(strings.ToLower(line), "permission denied")
		path, isWrite = filepath.Dir(path), true
		if !denied || !strings.Contains(mentioned, "/") || path == "/" || path == plan.Home {
			return ""
		}
		if info, err = os.Lstat(path); err != nil {
			return ""
		}
	}
	// Shells and interpreters put their own path, or the script's, before a message.
	isProgram := info.Mode().IsRegular() && info.Mode()&0o111 != 0 && strings.HasPrefix(line, mentioned)
	switch {
	case paths.Within(path, sandbox.Deny...) && paths.Within(path, "/etc") && !plan.HasDeny:
		return fmt.Sprintf("The sandbox hides %s, which not every user may read: add it to sandbox.read.", path)
	case paths.Within(path, sandbox.Deny...):
		return fmt.Sprintf("The sandbox hides %s (sandbox.deny).", path)
	case sandbox.CanWrite(path),
		sandbox.CanRead(path) && (isProgram || !isWrite && sandbox.Namespaces),
		path == "/tmp" && sandbox.Locate(path) != path:
		return ""
	case paths.Within(path, sandbox.ReadOnly...):
		return fmt.Sprintf("The sandbox protects %s (sandbox.readOnly).", path)
	case sandbox.CanRead(path) && !isWrite && !strings.Contains(strings.ToLower(line), "permission denied"):
		return ""
	case path == "/tmp" && !sandbox.Namespaces:
		return "This machine gives the basic sandbox, which has no /tmp of its own: have the command use $TMPDIR."
	case isWrite || sandbox.CanRead(path):
		return fmt.Sprintf("The sandbox does not let it write %s: add it to sandbox.write.", path)
	default:
		return fmt.Sprintf("The sandbox does not let it read %s: add it to sandbox.read.", path)
	}
}
