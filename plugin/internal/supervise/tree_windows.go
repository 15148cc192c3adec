package supervise

import (
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// JobObject holds a process and all its descendants. Closing it kills them.
type JobObject struct {
	noFilters
	handle     windows.Handle
	leader     int
	terminated bool
}

// accounting is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION.
type accounting struct {
	userTime, kernelTime, _, _ int64
	_, _, activeProcesses, _   uint32
}

var resumeProcess = windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess")

// startInJob starts cmd suspended, so that it can have no child before it is in the job.
func startInJob(cmd *exec.Cmd) (job *JobObject, err error) {
	job = &JobObject{}
	if job.handle, err = windows.CreateJobObject(nil, nil); err != nil {
		return job, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job.handle, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		cmd.SysProcAttr.CreationFlags = windows.CREATE_SUSPENDED | windows.CREATE_NEW_PROCESS_GROUP
		err = cmd.Start()
	}
	if err == nil {
		if err = job.adopt(cmd.Process.Pid); err != nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	}
	if err != nil {
		job.Close()
	}
	return job, err
}

func (j *JobObject) adopt(pid int) error {
	j.leader = pid
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE|windows.PROCESS_SUSPEND_RESUME,
		false, uint32(pid))
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(process) }()
	if err := windows.AssignProcessToJobObject(j.handle, process); err != nil {
		return err
	}
	if status, _, _ := resumeProcess.Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

func (j *JobObject) accounting() (a accounting) {
	_ = windows.QueryInformationJobObject(j.handle, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&a)), uint32(unsafe.Sizeof(a)), nil)
	return a
}

// Totals returns the CPU time and the peak memory so far.
func (j *JobObject) Totals() usage {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	_ = windows.QueryInformationJobObject(j.handle, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)), nil)
	a := j.accounting()
	return usage{
		CPU:    time.Duration(a.userTime+a.kernelTime) * 100 * time.Nanosecond,
		Memory: int64(limits.PeakJobMemoryUsed),
	}
}

// Empty implements Tree.
func (j *JobObject) Empty() bool { return j.accounting().activeProcesses == 0 }

// Terminate sends Ctrl-Break, the nearest thing to SIGTERM. It reaches only programs that share this console, and
// without one the tree is killed.
func (j *JobObject) Terminate(syscall.Signal) {
	if !j.terminated && windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(j.leader)) != nil {
		j.Kill()
	}
	j.terminated = true
}

// Kill implements Tree.
func (j *JobObject) Kill() { _ = windows.TerminateJobObject(j.handle, 1) }

// Close kills what is left.
func (j *JobObject) Close() { _ = windows.CloseHandle(j.handle) }
