package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/redlock/redlock"
)

// printJSON escapes whatever is not printable, as the plain output does. JSON allows
// characters such as U+009B, with which another client's name could act on a terminal.
func printJSON[T reportJSON | statusJSON | []statusJSON](value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var escaped []byte
	for _, r := range string(text) {
		if strconv.IsPrint(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return printText(string(escaped))
}

// The JSON forms of the library's types. Every field is always there, and no list is null.
type (
	reportJSON struct {
		Nodes    []nodeReportJSON `json:"nodes"`
		Problems []problemJSON    `json:"problems"`
	}
	nodeReportJSON struct {
		Addr      string        `json:"addr"`
		Usable    bool          `json:"usable"`
		RoundTrip float64       `json:"round_trip_ms"`
		Version   string        `json:"version"`
		Problems  []problemJSON `json:"problems"`
	}
	problemJSON struct {
		Kind    redlock.ProblemKind `json:"kind"`
		Message string              `json:"message"`
	}
	statusJSON struct {
		Name      string           `json:"name"`
		Held      bool             `json:"held"`
		Owner     string           `json:"owner"`
		Readers   bool             `json:"readers"`
		Remaining int64            `json:"remaining_ms"`
		MinHold   bool             `json:"min_hold"`
		Revoked   bool             `json:"revoked"`
		Waiters   int              `json:"waiters"`
		Permits   int              `json:"permits"`
		Stuck     bool             `json:"stuck"`
		Nodes     []nodeStatusJSON `json:"nodes"`
	}
	nodeStatusJSON struct {
		Addr      string           `json:"addr"`
		State     redlock.KeyState `json:"state"`
		Holder    string           `json:"holder"`
		Owner     string           `json:"owner"`
		Readers   bool             `json:"readers"`
		Remaining int64            `json:"remaining_ms"`
		Err       string           `json:"err"`
	}
)

func newReportJSON(r redlock.Report) reportJSON {
	out := reportJSON{Problems: newProblemsJSON(r.Problems)}
	for _, n := range r.Nodes {
		out.Nodes = append(out.Nodes, nodeReportJSON{
			Addr: n.Addr, Usable: n.Usable, RoundTrip: float64(n.RoundTrip) / float64(time.Millisecond),
			Version: n.Version, Problems: newProblemsJSON(n.Problems),
		})
	}
	return out
}

func newProblemsJSON(problems []redlock.Problem) []problemJSON {
	out := make([]problemJSON, len(problems))
	for i, p := range problems {
		out[i] = problemJSON(p)
	}
	return out
}

func newListJSON(statuses []redlock.Status) []statusJSON {
	out := make([]statusJSON, len(statuses))
	for i, s := range statuses {
		out[i] = newStatusJSON(s)
	}
	return out
}

func newStatusJSON(s redlock.Status) statusJSON {
	out := statusJSON{
		Name: s.Name, Held: s.Held, Owner: s.Owner, Readers: s.Readers,
		Remaining: s.Remaining.Milliseconds(), Stuck: s.Stuck,
		MinHold: s.MinHold, Revoked: s.Revoked, Waiters: s.Waiters, Permits: s.Permits,
	}
	for _, n := range s.Nodes {
		node := nodeStatusJSON{
			Addr: n.Addr, State: n.State, Holder: n.Holder, Owner: n.Owner, Readers: n.Readers,
			Remaining: n.Remaining.Milliseconds(),
		}
		if n.Err != nil {
			node.Err = n.Err.Error()
		}
		out.Nodes = append(out.Nodes, node)
	}
	return out
}
