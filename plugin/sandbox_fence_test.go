//go:build linux

package plugin

import (
	"os"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSandboxFences(t *testing.T) {
	inEachNamespace(t, func(k *kit) {
		for _, name := range []string{".env", "a/b/secret/f", "c/d/scripts/job", "real/f", "../shared/secret", "../shared/open", "../out/keep"} {
			k.write(name, "text")
		}
		k.must(os.Symlink("real", k.work+"/linked"))
		k.tries(object{
			"read":  []string{"../shared"},
			"write": []string{"../out", "c/d/scripts/job"},
			"deny": []string{
				".env",
				"a/b/secret",
				"../shared/secret",
			},
			"readOnly": []string{"c/d/scripts", "linked", "../out/keep"},
		}, nil, guard{
			`open("../shared/open"); open("c/d/scripts/job"); open("linked/f"); open("a/b/new", "w"); os.rename("a/b/new", "c/new")`,
			true,
		}, guard{`open(".env")`, false}, guard{`open(".env", "a")`, false}, guard{`open("a/b/secret/f")`, false},
			guard{`open("a/b/secret/new", "w")`, false}, guard{`open("../shared/secret")`, false},
			guard{`os.link(".env", "../out/hard")`, false}, guard{`os.link("c/d/scripts/job", "hard")`, false},
			guard{`open("c/d/scripts/job", "a")`, false}, guard{`os.chmod("c/d/scripts/job", 0o700)`, false},
			guard{`open("real/f", "a")`, false}, guard{`open("x", "w"); os.rename("x", "../out/keep")`, false},
			guard{`os.rename(".env", "../out/env")`, false}, guard{`os.remove("linked")`, false},
			guard{`os.rename("a/b", "a/moved")`, false}, guard{`os.rename("a", "moved")`, false},
			guard{`os.rename("c/d/scripts", "../out/scripts")`, false}, guard{`os.rename("c", "../out/c")`, false})
	})
}

func TestSandboxFencesPathsThatDoNotExist(t *testing.T) {
	inEachNamespace(t, func(k *kit) {
		fences := object{"sandbox.deny": ".env", "sandbox.readOnly": "hooks\na/b/config"}
		for _, line := range []string{"echo > .env", "mkdir -p hooks && echo > hooks/f", "rmdir hooks", "mkdir -p a/b && echo > a/b/config", "mv a c", "ln -sT /tmp hooks"} {
			k.sh(line, fences).fails(shared.CodeExitNonzero)
		}
		k.sh("ls -A").prints("")

		// A run that ends must not take the fence from one that goes on.
		k.execute(k.Context(), k.request(shell("mkfifo go; echo ready; cat go; rm go; ! touch hooks/f && ! rmdir hooks", fences)), func(string) {
			k.sh("echo kept > a/b/mine", fences).succeeds()
			k.must(os.WriteFile(k.work+"/go", nil, 0))
		}).
			succeeds()
		k.sh("find . -mindepth 1").prints("./a\n./a/b\n./a/b/mine\n")
	})
}

func TestSandboxFencesExplainThemselves(t *testing.T) {
	k := inNamespaces(t)
	secret, script := k.write("secret", "text"), k.write("job", "")
	fences := object{"sandbox.deny": "secret", "sandbox.readOnly": "job\nabsent"}
	r := k.sh(`echo '{"attachments":["secret"]}'; cat secret; echo > job`, fences).
		fails(shared.CodeExitNonzero, "hides "+secret+" (sandbox.deny)", "protects "+script+" (sandbox.readOnly)")
	contains(t, "the warnings", r.warnings, "Not attaching "+secret+": it is outside the sandbox")
	k.sh("touch new", object{"sandbox.readOnly": "."}).fails(shared.CodeExitNonzero, "Read-only")
	k.refuses(shell("true", object{"sandbox.deny": ".."}), shared.CodeInvalidConfig, "would hide")
	k.refuses(shell("true", object{"sandbox.deny": "*.env"}), shared.CodeInvalidConfig, "takes no globs")

	k.setPolicy(object{"sandbox": object{"deny": []string{secret}, "readOnly": []string{"job"}}})
	k.sh("! cat secret && ! touch job", object{"sandbox": object{"deny": []string{}, "readOnly": []string{}, "write": []string{"job", "secret"}}}).
		prints("")
}

func TestSandboxWithoutNamespacesRefusesWhatNeedsThem(t *testing.T) {
	k := newBox(t, newestABI, false)
	k.write("secret", "")
	for _, more := range []object{{"sandbox.deny": "secret"}, {"sandbox.readOnly": "secret"}} {
		k.refuses(shell("true", more), shared.CodeSandboxUnavailable, "needs user namespaces", "the test has none")
	}
	k.sh("true", object{"sandbox.deny": "/var/log", "sandbox.readOnly": "/etc"}).succeeds()
}

func TestSandboxProtectsTheHostsFiles(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		req := k.request(shell("cat secrets.env; echo >> agent.json && echo edited", sandboxed))
		req.Protected = shared.Protected{
			ReadOnly: []string{k.write("agent.json", ""), k.write("../far.json", "")},
			Hidden:   []string{k.write("secrets.env", "read\n")},
		}
		if k.kernel().Namespaces {
			r := k.send(req)
			equal(k.T, "stdout and the warnings", r.out+r.warnings, "")
			return
		}
		k.send(req).fails(shared.CodeSandboxUnavailable, "could read the host's private "+k.work+"/secrets.env")
		req.Protected.Hidden = nil
		k.send(req).fails(shared.CodeSandboxUnavailable, "could edit "+k.work+"/agent.json")
		req.Protected.ReadOnly = req.Protected.ReadOnly[1:]
		k.send(req).prints("read\nedited\n")
	})
}

const git = "git -c user.name=job -c user.email=job@example.com"

func TestSandboxCommitsInAWorktree(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		k.sh("git init -q ../repo && cd ../repo && touch private && " + git + " commit -q --allow-empty -m first && git worktree add -q ../tree && git worktree add -q ../other").
			succeeds()
		inTree := object{"sandbox": true, "cwd": "../tree"}
		r := k.sh("touch f && git add f && "+git+" commit -qm second && git checkout -qb next && git log --format=%s", inTree)
		equal(k.T, "stderr", r.prints("second\nfirst\n").err, "")
		refused := []string{
			"touch ../repo/.git/hooks/post-commit", "git config core.pager evil", "cat ../repo/private",
			"touch ../repo/.git/commondir", "touch ../repo/.git/worktrees/other/HEAD",
		}
		if k.kernel().Namespaces {
			refused = append(refused, "echo > .git", "echo > ../repo/.git/worktrees/tree/commondir")
		}
		for _, line := range refused {
			k.sh(line, inTree).fails(shared.CodeExitNonzero)
		}
		k.write(".git", "gitdir: ../repo/.git/worktrees/tree\n")
		k.sh("cat ../repo/.git/HEAD", sandboxed).fails(shared.CodeExitNonzero)

		k.setPolicy(object{"sandbox": object{"network": "all"}, "allowCwd": []string{k.dir + "/tree"}})
		contains(k.T, "the warnings", k.sh("git status", inTree).fails(shared.CodeExitNonzero).warnings,
			"neither allowCwd nor sandbox.write")
		k.setPolicy(object{"sandbox": object{"network": "all"}, "allowCwd": []string{k.dir + "/tree", k.dir + "/repo"}})
		k.sh(git+" commit -q --allow-empty -m third", inTree).succeeds()
	})
}
