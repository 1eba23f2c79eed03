package node

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const maxPipeline = 512 // requests, unless one key has more

// lane holds the unsent requests for one key. It is ready, or taken by one pipeline, which is
// what keeps them in order, or parked while all that it has is postponed.
type lane struct {
	key      string
	requests []*request
	parked   bool // it is not sent until a sweep or a new request wakes it
	// Sweeps pass over the lane until then. That does not keep a ready lane from being sent.
	nextSweep time.Time

	// These belong to the pipeline that has taken it.
	again          []*request // to be sent again
	earlierRepeats bool       // one of those is not merely postponed
}

// queue holds a shard's lanes. The zero value is empty.
type queue struct {
	lanes map[string]*lane
	ready []*lane // oldest first
	spare []*lane // for reuse
}

func (q *queue) push(r *request) {
	key := r.round.op.Key
	l := q.lanes[key]
	if l == nil {
		if q.lanes == nil {
			q.lanes = make(map[string]*lane)
		}
		if last := len(q.spare) - 1; last >= 0 {
			l, q.spare = q.spare[last], q.spare[:last]
		} else {
			l = new(lane)
		}
		l.key, q.lanes[key], q.ready = key, l, append(q.ready, l)
	}
	q.wake(l)
	r.lane, l.requests = l, append(l.requests, r)
}

// wake has the next sweep look at l, and makes it ready if it is parked.
func (q *queue) wake(l *lane) {
	if l.parked {
		q.ready = append(q.ready, l)
	}
	l.parked, l.nextSweep = false, time.Time{}
}

func (q *queue) wakeAll() {
	for _, l := range q.lanes {
		q.wake(l)
	}
}

// take moves the oldest ready lanes into p, and their requests, except those to drop.
// The lanes stay taken until giveBack.
//
// The requests go by rank: the first of each key, then the second, and so on.
// Within a rank their order does not matter, so they can be merged.
func (q *queue) take(p *pipeline, drop func(*request) bool) {
	for _, l := range q.ready {
		if len(p.requests) >= maxPipeline {
			break
		}
		for rank, r := range slices.DeleteFunc(l.requests, drop) {
			r.rank, r.postponed = int32(rank), false
			p.add(r)
		}
		p.lanes, l.requests = append(p.lanes, l), emptied(l.requests)
	}
	q.ready = slices.Delete(q.ready, 0, len(p.lanes))
	slices.SortStableFunc(p.requests, func(a, b *request) int { return cmp.Compare(a.rank, b.rank) })
}

// giveBack ends a take. The requests to send again go before any that came since. If final,
// those that are postponed are dropped.
func (q *queue) giveBack(lanes []*lane, final bool) {
	for _, l := range lanes {
		again := slices.DeleteFunc(l.again, func(r *request) bool { return final && r.postponed })
		l.requests, l.again, l.earlierRepeats = slices.Insert(l.requests, 0, again...), nil, false
		q.wake(l) // the pipeline may have changed what is owed
		switch {
		case len(l.requests) == 0:
			delete(q.lanes, l.key)
			q.spare = append(q.spare, l)
		case slices.ContainsFunc(l.requests, func(r *request) bool { return !r.postponed }):
			q.ready = append(q.ready, l)
		default: // for a quarter of the clean-up's age, so that it is sent ever more rarely
			l.parked, l.nextSweep = true, time.Now().Add(time.Since(l.requests[0].round.start)/4)
		}
	}
}

// sweep wakes the lanes that are due, and removes their requests to drop. drop must be true
// of every late request that is not an owed clean-up.
//
// A dead node can be owed 100,000 clean-ups. To look at each in every sweep would hold the
// shard's mutex for so long that all calls stall, so a lane is not due while it has nothing to drop.
func (q *queue) sweep(now time.Time, drop func(*request) bool) {
	for _, l := range q.lanes {
		if !now.Before(l.nextSweep) {
			q.wake(l)
			l.requests = slices.DeleteFunc(l.requests, drop)
			l.nextSweep = l.owedUntil()
		}
	}
	q.ready = slices.DeleteFunc(q.ready, func(l *lane) bool {
		if len(l.requests) == 0 {
			delete(q.lanes, l.key)
		}
		return len(l.requests) == 0
	})
	// Give up the memory of an earlier burst, which a map would keep for good.
	if cap(q.ready) > 4*(len(q.lanes)+maxPipeline) {
		*q = queue{lanes: maps.Collect(maps.All(q.lanes)), ready: slices.Clone(q.ready)}
	}
}

// owedUntil returns when the first TTL ends among the owed clean-ups that a sweep has left in l.
// It is zero if l also has a request that is not late.
func (l *lane) owedUntil() (first time.Time) {
	for _, r := range l.requests {
		if !r.late {
			return time.Time{}
		}
		if end := r.round.start.Add(r.round.op.Footprint.ttl); first.IsZero() || end.Before(first) {
			first = end
		}
	}
	return first
}
