package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/test/checker"
)

// The least traffic that makes a run count. A busy machine gives far more.
const (
	minHoldsPerSecond = 5
	minSuccesses      = 10 // of each method, and of each kind of lock
)

func problemf(format string, args ...any) checker.Problem {
	return checker.Problem{Text: fmt.Sprintf(format, args...)}
}

func compareHolds(holds []checker.Hold) checker.Comparison {
	return checker.Compare(holds, func(int) int { return permits })
}

// check returns all that is wrong with the run.
func (h *history) check() []checker.Problem {
	c := compareHolds(h.holds)
	overlaps := c.Overlaps
	if h.mode != asPromised {
		overlaps = nil
	}
	return slices.Concat(overlaps, c.Disorders, h.checkTickets(), h.checkStore(), h.checkLiveness(),
		h.checkAftermath(), h.checkCoverage(c))
}

// checkTickets finds tickets that were adopted twice, also one after the other.
// Only a node that restarted or failed over, and so lost its receipt, can rightly allow that.
func (h *history) checkTickets() (problems []checker.Problem) {
	takers := map[time.Duration]checker.Hold{}
	for _, hold := range h.holds {
		if hold.Kind != checker.Adopted {
			continue
		}
		first, twice := takers[hold.Issued]
		takers[hold.Issued] = hold
		restarted := func(i injection) bool {
			return i.kind.restarts > 0 && i.to >= hold.Issued && i.from <= max(first.Acquired, hold.Acquired)
		}
		if twice && !slices.ContainsFunc(h.injections, restarted) {
			problems = append(problems, checker.Problem{Text: "a ticket was adopted twice", Holds: []checker.Hold{first, hold}})
		}
	}
	return problems
}

func (h *history) checkStore() (problems []checker.Problem) {
	for _, a := range h.store.clobbers {
		problems = append(problems, checker.Problem{Text: fmt.Sprintf("the store lost an update to a write of %v", a.Values[:a.Hold.Span]), Holds: []checker.Hold{a.Hold}})
	}
	return problems
}

func (h *history) checkAftermath() (problems []checker.Problem) {
	for slot, recovered := range h.recovered {
		if !recovered {
			problems = append(problems, problemf("the client in slot %d did not get every lock after the faults", slot))
		}
	}
	for _, text := range slices.Concat(h.leftovers, h.complaints) {
		problems = append(problems, checker.Problem{Text: text})
	}
	return problems
}

// checkCoverage fails a run that would pass because too little happened.
func (h *history) checkCoverage(c checker.Comparison) (problems []checker.Problem) {
	need := func(what string, n, least int) {
		if n < least {
			problems = append(problems, problemf("too little traffic: %d %s, need %d", n, what, least))
		}
	}
	need("holds", len(h.holds), int(h.length.Seconds()*minHoldsPerSecond))
	for _, method := range methods {
		need("successes of "+method, h.calls[Call{method, succeeded}], minSuccesses)
	}
	for k := range checker.Kinds {
		need(k.String()+" holds", h.countHolds(func(x checker.Hold) bool { return x.Kind == k }), minSuccesses)
	}
	need("contended holds", h.countHolds(func(x checker.Hold) bool { return x.Contended }), minSuccesses)
	need("updates", h.store.accepted, minSuccesses)
	need("readers that joined another", c.SharedReads, 1)
	need("holds that took a last permit", c.LastPermits, 1)
	need("kept holds that outlasted two TTLs", h.countHolds(func(x checker.Hold) bool { return x.Kept && x.End()-x.Start() > 2*ttl }), 1)
	if h.store.refusedWrites == 0 {
		problems = append(problems, problemf("the store never had a late write to refuse"))
	}
	// A holder that renews can learn that its key is gone before its rival gets in.
	if h.mode != asPromised && len(c.Overlaps) == 0 {
		problems = append(problems, problemf("no holds overlap, in spite of %s", h.mode))
	}
	for _, k := range kindsFor(h.mode) {
		if h.faultCount(k) == 0 {
			problems = append(problems, problemf("this fault never took effect: %s", k.name))
		}
	}
	return problems
}
