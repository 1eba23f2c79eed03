package main

import (
	"slices"
	"time"

	"github.com/redlock/redlock/internal/test/checker"
)

// The liveness check fails the run if a kept hold was lost although nobody revoked it,
// its process ran and a majority with its token was reachable throughout. Whatever is
// in doubt counts for the library, so that a noisy machine makes the check see less
// and does not make it fail.

const (
	beatPeriod = 20 * time.Millisecond

	// A fault lingers: delayed traffic drains, and connections are made anew.
	aftermath = ttl / 3
	// A node that has restarted or failed over has no vote for up to two seconds.
	guardTime = 2*time.Second + aftermath
)

// strain is how much of a renewal's time a fault uses up. A renewal has about half a
// TTL, which must cover both that and the delays of a busy machine.
type strain int

const (
	light strain = iota + 1 // a round trip or two
	heavy                   // most of it: timeouts, new connections or a long queue
)

// tolerance bounds the gaps between beats. Anything beyond it is a stall.
type tolerance struct{ mean, longest time.Duration }

var (
	lenient = tolerance{mean: 50 * time.Millisecond, longest: 150 * time.Millisecond}
	tight   = tolerance{mean: 30 * time.Millisecond, longest: 70 * time.Millisecond} // under heavy strain
)

// pulse is the times, in order, at which something was seen.
type pulse []time.Duration

func (p *pulse) add(t time.Duration) { *p = append(*p, t) }

// steady reports whether beats cover the time between from and to with no stall.
func (p pulse) steady(from, to time.Duration, t tolerance) bool {
	first, _ := slices.BinarySearch(p, from)
	for i := first; i > 0 && i < len(p) && p[i]-p[i-1] <= t.longest; i++ {
		if p[i] >= to {
			return p[i]-p[first-1] <= t.mean*time.Duration(i-first+1)
		}
	}
	return false
}

// within reports whether there is a beat between from and to.
func (p pulse) within(from, to time.Duration) bool {
	i, _ := slices.BinarySearch(p, from)
	return i < len(p) && p[i] <= to
}

// excuse is why a kept hold may rightly have been lost.
type excuse int

const (
	noExcuse excuse = iota
	byRevoke
	byFault
	byStall // of its process or of nodes, be it by a pause or by a busy machine
)

func (h *history) checkLiveness() (problems []checker.Problem) {
	for _, k := range h.losses {
		if h.excuseLoss(k) == noExcuse {
			problems = append(problems, checker.Problem{Text: "a kept hold was lost, although its process ran and a majority with its token was reachable", Holds: []checker.Hold{k.Hold}})
		}
	}
	return problems
}

// excuseLoss judges the time from the start of the last renewal that succeeded,
// which is less than a TTL before Until, to when the holder saw the loss.
func (h *history) excuseLoss(k *keptHold) excuse { return h.excuse(k, k.Until-ttl, k.Released) }

func (h *history) excuse(k *keptHold, from, to time.Duration) excuse {
	if h.mayBeRevoked(k.Hold, to) {
		return byRevoke
	}
	client := h.clients[k.Client]
	down, strains := h.faultsOn(client.slot, from, to)
	// Strains add up: on slow links, it takes too long to replace forgotten connections.
	if len(strains) > 1 || !k.hasMajorityWithout(down, from) {
		return byFault
	}
	t := lenient
	if slices.Contains(strains, heavy) {
		t = tight
	}
	for n, p := range h.nodePulses {
		down[n] = down[n] || !p.steady(from, to, t)
	}
	if !client.pulse.steady(from, to, t) || !k.hasMajorityWithout(down, from) {
		return byStall
	}
	return noExcuse
}

// hasMajorityWithout reports whether a majority surely had k's token when the
// renewal after the one at renewed fell due, not counting the nodes that are down.
func (k *keptHold) hasMajorityWithout(down [nodeCount]bool, renewed time.Duration) bool {
	if down == [nodeCount]bool{} {
		return true // Some majority confirmed the last renewal.
	}
	have := 0
	for n, seen := range k.seen {
		if !down[n] && seen.within(renewed+ttl/6, renewed+ttl/3) {
			have++
		}
	}
	return have >= majority
}

// faultsOn returns the nodes that faults may have put out of reach of the client in
// slot at any time between from and to, and how other faults strained it.
func (h *history) faultsOn(slot int, from, to time.Duration) (down [nodeCount]bool, strains []strain) {
	for _, i := range h.injections {
		end := i.to + aftermath
		if i.kind.restarts > 0 {
			end = i.to + guardTime
		}
		if end < from || i.from > to || i.kind.local && i.slot != slot {
			continue
		}
		for _, n := range i.nodes[:i.kind.down] {
			down[n] = true
		}
		if i.kind.strain != 0 {
			strains = append(strains, i.kind.strain)
		}
	}
	return down, strains
}

// strictPeriods says how much the check saw. It cuts the kept holds into whole TTLs,
// and counts those in which a loss would have had no excuse, wherever the token was.
func (h *history) strictPeriods() (strict, all int) {
	for _, hold := range h.holds {
		for from := hold.Start(); hold.Kept && from+ttl <= hold.End(); from += ttl {
			if all++; h.excuse(&keptHold{Hold: hold}, from, from+ttl) == noExcuse {
				strict++
			}
		}
	}
	return strict, all
}
