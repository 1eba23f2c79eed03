package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/test/checker"
)

// The bounds on progress apply in calm times, and none depends on the number of callers or
// on their deadlines. So neither a crowd nor an overload may slow a lock down. They leave
// room for bad luck, since wake-ups and fairness are only a best effort.

// handOver is the longest that a lock should stay free if all goes well. The release and
// the wake-up take a round trip, a poll and an attempt one each, and a split vote three more.
// A MultiMutex needs no more for many names than for two.
func (w *world) handOver(l *lock) time.Duration {
	if l.names > 1 {
		return 12 * w.roundTrip
	}
	return 6 * w.roundTrip
}

// maxStall is the longest that a lock may stay free while somebody waits. A wake-up can go to
// a process that no longer wants it, the key of a writer that gave up lasts for two polls and
// a node timeout, and then polls can collide a few times.
func (w *world) maxStall(l *lock) time.Duration {
	return 5*(l.poll+w.handOver(l)) + w.nodeTimeout(l.longestTTL())
}

// maxIdle is how long a lock may stay free for each hold, on average. One hand-over in four
// may have to wait for a poll. All may where holds end by expiry, which wakes nobody.
func (w *world) maxIdle(l *lock) time.Duration {
	if slices.ContainsFunc(l.groups, func(g *group) bool { return g.minHold > 0 || g.overruns() }) {
		return w.handOver(l) + l.poll
	}
	return w.handOver(l) + l.poll/4
}

// maxPasses is how many turns may go to others while one caller has waited longest. If that
// one loses a race in four, it loses so many in a row once in a million times.
const maxPasses = 10

// passGap is the least time between two turns that count as passes. It lets all the holds
// that began together end, and a far waiter hear of it.
func (w *world) passGap(l *lock) time.Duration {
	return l.longest(func(g *group) time.Duration { return g.hold }) + 2*w.roundTrip
}

func (h *history) checkProgress(l *lock) {
	u := usage{lock: l, passGap: h.passGap(l)}
	calls, calm := h.callsOf(l), h.calm(l)
	for _, s := range calm {
		u.follow(calls, s)
	}
	// Each calm time may begin with a stall of all permits.
	allowed := time.Duration(u.holds)*h.maxIdle(l) + time.Duration(len(calm)*l.capacity())*h.maxStall(l)/2
	stall := u.stall.to - u.stall.from
	h.figures = append(h.figures, fmt.Sprintf("%v: %d holds in calm times, idle %v of %v, longest stall %v of %v, %d passes of %d",
		l, u.holds, short(u.idle), short(allowed), short(stall), short(h.maxStall(l)), u.passes, maxPasses))

	if stall > h.maxStall(l) {
		h.report(problem{stalls, fmt.Sprintf("%v was free and wanted from %v to %v, where %v is allowed",
			l, short(u.stall.from), short(u.stall.to), short(h.maxStall(l))), l, u.stall.to})
	}
	if u.idle > allowed {
		h.report(problem{rate, fmt.Sprintf("%v was free and wanted for %v in all, where %d holds allow %v",
			l, short(u.idle), u.holds, short(allowed)), l, calm[len(calm)-1].to})
	}
	if u.passes > maxPasses {
		h.report(problem{fairness, fmt.Sprintf("the longest waiter was passed over %d times: %v", u.passes, u.passed), l, u.passed.returned})
	}
}

// usage is what the calls of one lock show of its progress.
type usage struct {
	lock    *lock
	passGap time.Duration

	holds  int
	idle   time.Duration // in which it was free and wanted, summed over the permits
	stall  span          // the longest such time in which no hold began
	passes int           // the most that one caller suffered
	passed *call
}

// event is a change in who waits or holds.
type event struct {
	at           time.Duration
	call         *call
	waits, holds int // 1 if it begins to, and -1 if it ceases
}

// events returns the changes within s, in order. What goes on at its start begins there.
func events(calls []*call, s span) (list []event) {
	add := func(during span, e event) {
		if from, to := max(during.from, s.from), min(during.to, s.to); from < to {
			list = append(list, event{from, e.call, e.waits, e.holds}, event{to, e.call, -e.waits, -e.holds})
		}
	}
	for _, c := range calls {
		if c.waits() {
			add(span{c.began, c.returned}, event{call: c, waits: 1})
		}
		if c.Acquired != 0 && c.Kind != checker.Adopted { // a giver's time includes its taker's
			add(span{c.Acquired, max(c.freed, c.Acquired+1)}, event{call: c, holds: 1})
		}
	}
	slices.SortStableFunc(list, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	return list
}

// follow adds what happened within s. The calls are in the order in which they began.
func (u *usage) follow(calls []*call, s span) {
	var (
		now, stalledAt = s.from, s.from
		state          occupancy
		line           []*call // the oldest first; only the first is sure to be waiting still
		passes         int
		passedAt       time.Duration
	)
	for _, e := range events(calls, s) {
		if free := state.wanted(u.lock); free == 0 {
			stalledAt = e.at
		} else {
			u.idle += time.Duration(free) * (e.at - now)
			if e.at-stalledAt > u.stall.to-u.stall.from {
				u.stall = span{stalledAt, e.at}
			}
		}
		now = e.at
		state.apply(e)

		if e.waits > 0 {
			line = append(line, e.call)
		}
		for len(line) > 0 && line[0].returned <= now {
			line, passes = line[1:], 0
		}
		if e.holds <= 0 {
			continue
		}
		u.holds, stalledAt = u.holds+1, now
		if len(line) > 0 && overtakes(e.call, line[0]) && now-passedAt >= u.passGap {
			if passes, passedAt = passes+1, now; passes > u.passes {
				u.passes, u.passed = passes, line[0]
			}
		}
	}
}

// overtakes reports whether c took the name that waiter wants. A MultiMutex is promised no
// entry in the queue of a name until it has the names before it, so it is never passed over.
func overtakes(c, waiter *call) bool {
	return waiter.Span == 1 && c.Name <= waiter.Name && waiter.Name < c.Name+c.Span
}

// occupancy counts who waits for a lock and who holds it.
type occupancy struct{ waiters, holders, writers int }

func (o *occupancy) apply(e event) {
	o.waiters += e.waits
	o.holders += e.holds
	if e.call.Kind != checker.Reader {
		o.writers += e.waits + e.holds
	}
}

// wanted returns how many of the waiters could hold now, with all readers counting as one.
// Several names count as one lock, since a MultiMutex keeps some while it waits for others.
func (o *occupancy) wanted(l *lock) int {
	if o.writers == 0 {
		return min(o.waiters, 1)
	}
	return min(o.waiters, max(l.capacity()-o.holders, 0))
}
