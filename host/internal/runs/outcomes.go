package runs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// outcomesName is the file that has what the journal has rotated out.
const outcomesName = "agents.json"

// AgentOutcomes are the times at which an agent's runs last ended in each way. Its JSON form is stored.
type AgentOutcomes struct {
	Name        string    `json:"name"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	LastFailure time.Time `json:"lastFailure,omitzero"`
}

type storedOutcomes struct {
	Version int                      `json:"v"`
	Agents  map[string]AgentOutcomes `json:"agents"`
}

// Outcomes returns those of every agent that has had a run, by its id. dir is runs/.
func Outcomes(dir string) map[string]AgentOutcomes {
	// In this order, a rotation in between loses nothing.
	records := readJournal(runsDir(dir))
	return runsDir(dir).outcomesWith(records)
}

func (d runsDir) outcomesWith(records map[key]record) map[string]AgentOutcomes {
	var stored storedOutcomes
	data, _ := os.ReadFile(d.path(outcomesName)) // There is none before the second rotation.
	if json.Unmarshal(data, &stored) != nil || stored.Agents == nil {
		stored.Agents = map[string]AgentOutcomes{}
	}
	for _, run := range oldestFirst(records) {
		agent := stored.Agents[run.AgentID]
		agent.Name = cmp.Or(run.AgentName, agent.Name)
		last := &agent.LastSuccess
		if run.ErrorCode != "" || run.Delivery == Failed {
			last = &agent.LastFailure
		}
		if run.State == Ended && run.ErrorCode != shared.CodeCancelled && run.EndedAt.After(*last) {
			*last = run.EndedAt
		}
		if run.AgentID != "" {
			stored.Agents[run.AgentID] = agent
		}
	}
	return stored.Agents
}

// keepOutcomes comes before the older file of the journal is replaced.
func (d runsDir) keepOutcomes() {
	if records := readFiles(d, oldJournalName); len(records) > 0 {
		data, _ := json.Marshal(storedOutcomes{formatVersion, d.outcomesWith(records)}) // It holds plain values.
		_ = adapterdir.WriteFile(d.path(outcomesName), bytes.NewReader(data), 0o600)    // No run depends on it.
	}
}
