package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/redlock/redlock"
)

// The guard counts from when some client notices a failover. Callers may pause for long, so a
// bystander does, after this time.
const noticedWithin = 300 * ms

// withFailovers adds failovers where the guard promises exclusion. A node that restarts has none,
// since its replica might then lack the guard's record too.
func (w *world) withFailovers() *world {
	d := newDice(w.seed, 3)
	for range d.count(1, 6) {
		f := fault{kind: failover, nodes: d.some(pick(d, 1, 1+d.IntN(w.nodes), w.nodes), w.nodes)}
		f.from = d.between(rampUp, w.length*3/4)
		f.to = min(f.from+d.duration(ms, 3*time.Second), w.length)
		restarts := slices.ContainsFunc(w.faults, func(other fault) bool { return other.kind == stop && other.sharesNodeWith(f) })
		if w.guardCoversTTLs() && !restarts && !slices.ContainsFunc(w.faults, f.clashesWith) {
			w.faults = append(w.faults, f)
		}
	}
	return w
}

// bystanderTries has a new process that is next to the nodes try a lock of its own.
func (r *run) bystanderTries() {
	locks, err := redlock.New(r.admin, r.options()...)
	if err != nil {
		r.report(problem{check: rest, text: err.Error()})
		return
	}
	defer locks.Close()
	_ = locks.NewMutex("bystander").TryDo(context.Background(), func(context.Context) error { return nil })
	time.Sleep(ms) // for the guard's records on the nodes that the verdict did not need
}
