package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// span is a stretch of time.
type span struct{ from, to time.Duration }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// fault is something that goes wrong between some processes and some nodes.
type fault struct {
	span
	kind      faultKind
	nodes     []int
	processes []int         // nil for all
	roundTrip time.Duration // of slow links
	name      int           // of the lock that is revoked
}

type faultKind string

const (
	stop   faultKind = "stop, and then restart empty"
	freeze faultKind = "freeze"
	cut    faultKind = "are cut off"
	slow   faultKind = "are slow"
	crash  faultKind = "see a crash"
	revoke faultKind = "see a Revoke"

	failover faultKind = "have replicas that lag, and then fail over"
)

func (f fault) String() string {
	s := fmt.Sprintf("%v to %v: nodes %v %s", short(f.from), short(f.to), f.nodes, f.kind)
	if f.kind == slow {
		s += fmt.Sprintf(" (%v)", short(f.roundTrip))
	}
	if f.processes != nil {
		s += fmt.Sprint(" for processes ", f.processes)
	}
	return s
}

func (f fault) strikes(process int) bool {
	return f.processes == nil || slices.Contains(f.processes, process)
}

func (w *world) drawFaults(d dice) {
	count := pick(d, 0, 0, 0, 1, 2, 3, d.count(3, 8))
	// Most faults excuse something. Those that leave a majority alone do not, and so show more.
	mild := w.nodes > 2 && d.oneIn(2)
	if mild {
		count *= 3
	}
	for range count {
		f := w.drawFault(d, mild)
		if f.kind == stop && !w.guardCovers(f) {
			f.to = w.length // they come back only when the callers have gone
		}
		if !slices.ContainsFunc(w.faults, f.clashesWith) && (!mild || w.leavesMajority(f)) {
			w.faults = append(w.faults, f)
		}
	}
	slices.SortFunc(w.faults, func(a, b fault) int { return cmp.Compare(a.from, b.from) })
}

func (w *world) drawFault(d dice, mild bool) fault {
	f := fault{kind: pick(d, stop, stop, freeze), nodes: d.some(1, w.nodes)}
	f.from = d.between(rampUp, w.length*3/4)
	f.to = min(f.from+pick(d, d.duration(10*ms, 3*time.Second), d.duration(time.Second, time.Minute)), w.length)
	if mild {
		return f
	}
	f.kind = pick(d, stop, stop, freeze, freeze, cut, cut, slow, crash)
	f.nodes = d.some(pick(d, 1+d.IntN(w.nodes), w.nodes), w.nodes)
	switch f.kind {
	case cut, slow:
		f.processes = d.some(d.count(1, min(len(w.trips), 10)), len(w.trips))
		f.roundTrip = d.duration(w.roundTrip, 3*time.Second)
	case crash:
		f.processes, f.nodes, f.to = d.some(1, len(w.trips)), d.Perm(w.nodes), f.from
	case stop, freeze, revoke, failover:
	}
	slices.Sort(f.nodes)
	return f
}

// leavesMajority reports whether f and the faults around it leave a majority alone.
func (w *world) leavesMajority(f fault) bool {
	return !slices.ContainsFunc(w.locks, func(l *lock) bool {
		return w.untouched(append(w.troubles(l, w.aftermath(f, l)), f)) < w.majority()
	})
}

// clashesWith reports whether the end of one fault would also end the other.
func (f fault) clashesWith(other fault) bool {
	bothOfNodes := f.processes == nil && other.processes == nil
	return f.sharesNodeWith(other) && f.overlaps(other.span) && (bothOfNodes || f.kind == slow && other.kind == slow)
}

func (f fault) sharesNodeWith(other fault) bool {
	return slices.ContainsFunc(f.nodes, func(n int) bool { return slices.Contains(other.nodes, n) })
}

// guardCoversTTLs reports whether every client waits for as long as a hold of its lock can last.
func (w *world) guardCoversTTLs() bool {
	mixed := slices.ContainsFunc(w.locks, func(l *lock) bool {
		return slices.ContainsFunc(l.groups, func(g *group) bool { return g.ttl != l.longestTTL() })
	})
	return w.guard == strictGuard || w.guard == defaultGuard && !mixed
}

// guardCovers reports whether exclusion is promised if these nodes restart too.
func (w *world) guardCovers(restart fault) bool {
	if w.guard != defaultGuard || !w.guardCoversTTLs() {
		return w.guardCoversTTLs()
	}
	// A process that first meets a majority of restarted nodes takes them for a new set.
	return w.warm || w.untouched(append(w.faultsWhere(func(f fault) bool { return f.kind == stop }), restart)) > w.nodes-w.majority()
}

func (w *world) faultsWhere(match func(fault) bool) []fault {
	return slices.DeleteFunc(slices.Clone(w.faults), func(f fault) bool { return !match(f) })
}

// untouched counts the nodes that none of these faults involves.
func (w *world) untouched(faults []fault) int {
	touched := map[int]bool{}
	for _, f := range faults {
		for _, n := range f.nodes {
			touched[n] = true
		}
	}
	return w.nodes - len(touched)
}

// recovery is how long a client may take to notice that a node is back: it pings a silent
// one every second, on a new connection.
func (w *world) recovery() time.Duration { return 1200*ms + 8*w.roundTrip }

// outage is the time in which f may keep its nodes from voting on l for its processes.
func (w *world) outage(f fault, l *lock) span {
	end := f.to + w.recovery()
	switch f.kind {
	case slow:
		end += f.roundTrip // for what is still on its way
	case failover:
		f.to += noticedWithin
		fallthrough
	case stop:
		// A restarted node has no vote for a TTL and its drift, counted in whole seconds.
		ttl := l.longestTTL()
		if w.guard == strictGuard {
			ttl = w.longestTTL()
		}
		end = max(end, f.to+ttl*102/100+2*time.Second+8*w.roundTrip)
	case freeze, cut, crash, revoke:
	}
	return span{f.from, end}
}

// aftermath is f's outage, and the time in which it may leave l's keys in the way. A key
// stays for a TTL if its process has died, or if its SET arrives after go-redis has given
// up the connection, or after the taker of a handoff has finished.
func (w *world) aftermath(f fault, l *lock) span {
	const readTimeout = 3 * time.Second // go-redis's is at least this
	s := w.outage(f, l)
	handsOff := slices.ContainsFunc(l.groups, func(g *group) bool { return g.handoff })
	if f.kind == crash || f.kind == revoke || f.kind != stop && (s.to-s.from > readTimeout || handsOff) {
		s.to += l.longestTTL()
	}
	return s
}

// troubles returns the faults whose aftermath for l overlaps s.
func (w *world) troubles(l *lock, s span) []fault {
	return w.faultsWhere(func(f fault) bool { return w.aftermath(f, l).overlaps(s) })
}

// calm returns the times at which l's callers should get on as usual. Those include the
// time in which a minority of the nodes is down, once the clients have noticed.
func (w *world) calm(l *lock) []span {
	calm := []span{{rampUp + 10*w.roundTrip, w.length}}
	for _, f := range w.faults {
		s := w.aftermath(f, l)
		if f.processes != nil || w.untouched(w.troubles(l, s)) < w.majority() {
			calm = without(calm, s)
			continue
		}
		calm = without(calm, span{f.from, f.from + 2*w.nodeTimeout(w.longestTTL())})
		if f.kind == freeze {
			calm = without(calm, span{f.to, s.to})
		}
	}
	return calm
}

func without(spans []span, gap span) (rest []span) {
	for _, s := range spans {
		for _, part := range []span{{s.from, min(s.to, gap.from)}, {max(s.from, gap.to), s.to}} {
			if part.from < part.to {
				rest = append(rest, part)
			}
		}
	}
	return rest
}
