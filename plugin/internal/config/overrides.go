package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// CheckOverrides refuses a task's config that is less confined than its agent's own. Whoever can edit a task can set
// its overrides, and they apply to any agent that is given the task.
func CheckOverrides(agentsOwn []byte, overridden Config) *fault.Fault {
	own, findings := Parse(agentsOwn)
	if findings.Failed() {
		return findings.Faults[0]
	}
	if key := loosenedKey(own, overridden); key != "" {
		return fault.New(shared.CodePolicyDenied, "This task's overrides loosen %s, which confines its agent.", key).
			Remedy("Remove that override from the task, or change the agent's own config.")
	}
	return nil
}

// loosenedKey names a key by which asked lets a command do more than own does, or returns nothing.
func loosenedKey(own, asked Config) string {
	for _, name := range slices.Sorted(maps.Keys(own.Limits)) {
		if asked.Limits[name] == 0 || asked.Limits[name] > own.Limits[name] {
			return "limits." + name
		}
	}
	isRemote := own.Target != "" && own.Target != Local
	switch {
	case !own.IsConfined() && !isRemote:
		return ""
	case own.User != "" && asked.User != own.User:
		return "user"
	case isRemote && asked.Target != own.Target:
		return "target"
	case !isSubset(asked.Files, own.Files) || len(asked.Files) > 0 && asked.FilesFrom != own.FilesFrom:
		return "files"
	case asked.APIAccess == APIFull && own.APIAccess != APIFull:
		return "apiAccess"
	case inheritsMore(own.Inherit, asked.Inherit):
		return "inheritEnv"
	// The command gets a copy of these.
	case asked.AgentFiles.InstructionsFile != own.AgentFiles.InstructionsFile,
		asked.AgentFiles.InstructionsRoot != own.AgentFiles.InstructionsRoot:
		return "the path of the instructions"
	case own.Sandbox == nil:
		return ""
	case asked.Sandbox == nil:
		return "sandbox"
	case asked.Cwd != own.Cwd: // It is writable, and relative grants start there.
		return "cwd"
	default:
		return loosenedSandboxKey(*own.Sandbox, *asked.Sandbox)
	}
}

// loosenedSandboxKey compares paths as they are written, since a link can lead anywhere.
func loosenedSandboxKey(own, asked Sandbox) string {
	network := *cmp.Or(own.Network, &DefaultNetwork)
	_, isCovered := narrow(network, *cmp.Or(asked.Network, &DefaultNetwork))
	switch {
	case !isSubset(asked.Read, slices.Concat(own.Read, own.Write)):
		return "sandbox.read"
	case !isSubset(asked.Write, own.Write):
		return "sandbox.write"
	case asked.Home != "" && asked.Home != own.Home:
		return "sandbox.home"
	case !isSubset(own.Deny, asked.Deny):
		return "sandbox.deny"
	case !isSubset(own.ReadOnly, slices.Concat(asked.ReadOnly, asked.Deny)):
		return "sandbox.readOnly"
	// A name can lead to this machine, which a wildcard never does.
	case !isCovered, !network.All && asked.Network != nil && !isSubset(asked.Network.List, network.List):
		return "sandbox.network"
	case !maps.EqualFunc(asked.Secrets, own.Secrets, isSubset):
		return "sandbox.secrets"
	default:
		return ""
	}
}

// inheritsMore takes nil for the default of a confined command, which is more than an empty list.
func inheritsMore(own, asked *Inheritance) bool {
	if asked == nil {
		return own != nil && !own.All
	}
	own = cmp.Or(own, &Inheritance{})
	return !own.All && (asked.All || !isSubset(asked.Globs, own.Globs))
}

func isSubset[T comparable](part, whole []T) bool {
	has := make(map[T]bool, len(whole))
	for _, item := range whole {
		has[item] = true
	}
	return !slices.ContainsFunc(part, func(item T) bool { return !has[item] })
}
