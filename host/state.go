package host

import (
	"os"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
)

// State returns what an agent with "state": true has kept under Paperclip. It is empty at first.
func (h *Host) State(agentID string) ([]byte, error) {
	return adapterdir.AgentState{Dir: h.runs.Dir(), ID: agentID}.Read()
}

// SetState replaces that in one step. It fails while a run of the agent is under way.
func (h *Host) SetState(agentID string, data []byte) error {
	if _, err := h.runs.PrivateDir(); err != nil && os.Geteuid() != 0 {
		return err
	}
	return adapterdir.AgentState{Dir: h.runs.Dir(), ID: agentID}.Set(data)
}
