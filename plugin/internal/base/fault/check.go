package fault

import (
	"cmp"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The codes of environment checks. The first six are also the built-in adapter's.
const (
	CheckCommandMissing      = "process_command_missing"
	CheckCommandPresent      = "process_command_present"
	CheckCwdValid            = "process_cwd_valid"
	CheckCwdInvalid          = "process_cwd_invalid"
	CheckCommandResolvable   = "process_command_resolvable"
	CheckCommandUnresolvable = "process_command_unresolvable"

	checkConfig        = "process_config_invalid"
	CheckConfigWarning = "process_config_warning"
	CheckTooLarge      = "process_value_too_large"
	checkConfinement   = "process_confinement_unavailable"
	CheckSandbox       = "process_sandbox"
	CheckInherited     = "process_credentials_inherited"
	CheckLimits        = "process_limits"
	CheckUser          = "process_user"
	CheckPolicy        = "process_policy"
	checkPolicyDenied  = "process_policy_denied"
	CheckTarget        = "process_target"
	CheckAdapter       = "process_adapter_version"
)

var usualChecks = map[shared.ErrorCode]string{
	shared.CodeCwdInvalid:           CheckCwdInvalid,
	shared.CodeCommandNotFound:      CheckCommandUnresolvable,
	shared.CodeCommandNotExecutable: CheckCommandUnresolvable,
	shared.CodeSandboxUnavailable:   checkConfinement,
	shared.CodePolicyDenied:         checkPolicyDenied,
}

// Under names the check that reports the fault, where that is not the usual one for its code. f may be nil.
func (f *Fault) Under(check string) *Fault {
	if f != nil {
		f.check = check
	}
	return f
}

// Check returns the code under which an environment test reports the fault.
func (f *Fault) Check() string {
	return cmp.Or(f.check, usualChecks[f.Code], checkConfig)
}
