package node

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// go-redis pools ten connections for pipelines, and all may have died together. Dead ones
	// fail at once, so failures that go on for longer mean that the server is down.
	maxBreaks    = 10
	maxBreakTime = 150 * time.Millisecond
	// A pool or a server that has no connection to give is asked again after connectionPause,
	// for half a node timeout but no longer than maxFullTime.
	connectionPause = 10 * time.Millisecond
	maxFullTime     = 3 * time.Second

	staleAfter  = 300 * time.Millisecond // a failure that is older may be out of date
	pingGap     = 100 * time.Millisecond // between pings
	hungPingGap = time.Second            // between pings, while the last one has no answer
	maxPings    = 32                     // in flight
)

// breaker is a sender's circuit breaker. A server that is down, or has been silent for a node
// timeout, gets pings in place of requests, so that it costs little. Any answer brings it back.
type breaker struct {
	down     error // why it is down; nil while it is up
	reported bool  // onChange has been told that it is down or silent
	refusing bool  // it has refused a request since its last answer

	answeredAt time.Time
	roundTrip  time.Duration // of that answer
	answered   int           // the number of requests in it

	// These describe the failures since that answer.
	failure   error // the latest, or nil
	failedAt  time.Time
	breaks    int           // how many were broken connections
	breakTime time.Duration // spent on those
	fullTime  time.Duration // spent waiting for a free connection

	pings    int // in flight
	pingedAt time.Time
}

// record notes how p has ended, and reports whether the server is down as a result.
func (s *sender) record(p *pipeline, err error, now time.Time) bool {
	if err == nil {
		s.recordAnswer(p, now)
		return false
	}
	tryAnother := s.down == nil && connectionFailed(err) // it broke or was not to be had
	if tryAnother {                                      // the server or the pool may allow no more connections than are in use
		s.limit = max(1, len(s.pipelines)-s.pings)
	}
	if noConnectionFree(err) { // each try for one more connection delays its requests by several round trips
		s.limitedUntil = now.Add(time.Second)
	}
	// An older pipeline that has not failed probably has a working connection. A newer one may not
	// have connected yet, so it proves that the server is up only once it is answered.
	olderInFlight := len(s.pipelines) > 0 && !s.pipelines[0].start.After(p.start)
	switch {
	case !p.newerAnsweredAt.IsZero(), tryAnother && olderInFlight:
		return false
	case tryAnother && s.keepsTrying(p, err, now):
		return false
	}
	s.failure, s.failedAt = err, now
	s.down = err
	s.report(err)
	return true
}

// keepsTrying counts a failed connection, and reports whether to try another before the server counts as down.
func (s *sender) keepsTrying(p *pipeline, err error, now time.Time) bool {
	var spent time.Duration // only the time spent trying counts, since an idle hour shows nothing
	if s.failure == nil {
		s.breaks, s.breakTime, s.fullTime = 0, 0, 0
	} else {
		spent = min(now.Sub(p.start), now.Sub(s.failedAt))
	}
	if s.failure, s.failedAt = err, now; noConnectionFree(err) { // one that is in use is likely to come free
		s.fullTime += spent
		return s.fullTime < min(max(s.node.timeout/2, maxBreakTime), maxFullTime)
	}
	s.breaks, s.breakTime = s.breaks+1, s.breakTime+spent
	return s.breaks <= maxBreaks && s.breakTime < maxBreakTime
}

func (s *sender) recordAnswer(p *pipeline, now time.Time) {
	for _, other := range s.pipelines {
		if other.newerAnsweredAt.IsZero() && !other.start.After(p.start) {
			other.newerAnsweredAt = now
		}
	}
	if s.down != nil || s.refusing {
		s.sendBacklog()
	}
	s.down, s.failure, s.refusing = nil, nil, false
	s.answeredAt, s.roundTrip, s.answered = now, now.Sub(p.start), len(p.entries)
	if s.roundTrip <= s.node.timeout { // so a server that is always too slow is reported once
		s.report(nil)
	}
}

// report tells onChange that the server is down for cause, or up if that is nil, unless it knows.
func (s *sender) report(cause error) {
	if down := cause != nil; down != s.reported {
		s.reported = down
		s.node.monitor.serverChanged(cause)
	}
}

// silence is how long the server has left a pipeline unanswered, and answered no other either.
func (s *sender) silence(now time.Time) time.Duration {
	for _, p := range s.pipelines {
		if p.newerAnsweredAt.IsZero() {
			return min(now.Sub(p.start), now.Sub(s.answeredAt))
		}
	}
	return 0
}

// trouble says why the server is unlikely to answer within timeout, if it is.
func (s *sender) trouble(now time.Time, timeout time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.troubleLocked(now, timeout)
}

func (s *sender) troubleLocked(now time.Time, timeout time.Duration) error {
	if s.down == nil && s.silence(now) > timeout {
		return ErrTimeout
	}
	return s.down
}

// timeoutCause says why a request has had no answer within timeout.
func (s *sender) timeoutCause(now time.Time, timeout time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if noConnectionFree(s.failure) && now.Sub(s.failedAt) < timeout {
		return s.failure
	}
	return cmp.Or(s.down, ErrTimeout)
}

// refusal says why a new request is refused, if it is. A server that is down or silent is pinged.
// The request waits for the outcome only if the server is needed, or if its last failure is old.
func (s *sender) refusal(now time.Time, timeout time.Duration, needed bool) error {
	err := s.troubleLocked(now, timeout)
	if err == nil {
		return nil
	}
	// A failure does not age while a ping is out. A dial can take half a second to fail, and would hold up every split vote.
	mayBeBack := s.down != nil && now.Sub(s.failedAt)-s.silence(now) > staleAfter && s.silence(now) <= timeout
	if s.down != nil || s.silence(now) > 2*s.roundTrip { // a server that is just far away needs no ping
		s.ping(now, needed)
	}
	if needed || mayBeBack {
		return nil
	}
	s.refusing = true
	return err
}

// checkPipelines looks for dead connections, such as those that a firewall has forgotten. Each
// would otherwise hold up its keys until go-redis times out, and so cost holders their locks.
//
// If a pipeline is overdue, the server is pinged. If that or any other newer pipeline is answered,
// the server is up and the older one's connection is probably dead, so its requests are resent.
func (s *sender) checkPipelines(now time.Time) {
	silence := s.silence(now)
	for _, p := range slices.Clone(s.pipelines) {
		overdueAfter := max(p.timeout, 2*s.roundTrip)
		if p.newerAnsweredAt.IsZero() {
			if s.down == nil && silence > overdueAfter {
				s.ping(now, false)
			}
		} else if now.Sub(p.start) > overdueAfter && !s.mayBeOnItsWay(p, now) {
			s.resend(p)
		}
	}
	if silence > s.node.timeout {
		s.report(cmp.Or(s.down, ErrTimeout))
	}
	if s.down != nil || silence > tick { // requests that nobody waits for would pile up
		s.dropUnsent(now, func(r *request) bool { return r.isObsolete(s.node.index, now) })
	}
}

// mayBeOnItsWay reports whether p may yet be answered, although a newer pipeline has been.
func (s *sender) mayBeOnItsWay(p *pipeline, now time.Time) bool {
	// A server that was paused answers all pipelines together, in any order.
	if now.Sub(p.newerAnsweredAt) < tick {
		return true
	}
	// On a narrow link 500 requests take far longer than a ping, and a copy would add to the jam.
	// But a renewal must be resent while half of its time is left.
	inFlight := 0
	for _, other := range s.pipelines {
		inFlight += len(other.entries)
	}
	expected := s.roundTrip * time.Duration(inFlight) / time.Duration(max(s.answered, 1))
	return now.Sub(p.start) <= min(2*expected, p.deadline.Sub(p.start)/2)
}

// resend gives up on p, and puts its requests before the unsent ones.
func (s *sender) resend(p *pipeline) {
	const mostDoublings = 6
	if s.remove(p); p.ping {
		return
	}
	var again []*request
	for i := range p.entries {
		r := *p.entries[i].request // a copy, since p's worker may still read the original
		r.mayHaveRun, r.resent = true, min(r.resent+1, mostDoublings)
		again = append(again, &r)
	}
	s.freeKeys(p, again)
}

// failUnsent fails all unsent requests, since the server is down. It releases the mutex to tell their rounds.
func (s *sender) failUnsent(cause error, now time.Time) {
	failed := slices.Clone(s.unsent)
	s.dropUnsent(now, func(*request) bool { return true })
	if errors.Is(cause, redis.ErrClosed) { // a closed client never works again
		s.backlog.cleanups = nil
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	for _, r := range failed {
		r.round.receive(s.node.index, Reply{Err: cause})
	}
}

func (s *sender) dropUnsent(now time.Time, drop func(*request) bool) {
	s.unsent = slices.DeleteFunc(s.unsent, func(r *request) bool {
		if !drop(r) {
			return false
		}
		s.forget(r)
		s.giveUp(r, now)
		return true
	})
}

// ping asks whether the server answers, unless it has just been asked. An urgent ping is held
// back only while the last one is unanswered.
func (s *sender) ping(now time.Time, urgent bool) {
	gap := pingGap
	if unanswered := s.pings > 0 && s.pingedAt.After(s.answeredAt); unanswered {
		gap = hungPingGap
	} else if urgent {
		gap = 0
	}
	if gap > 0 && now.Sub(s.pingedAt) < gap {
		return
	}
	count := 1
	if s.down == nil {
		// A firewall may have forgotten every connection. The pool hands them out one by
		// one, so only a ping on each, and one more, is sure to reach a new one.
		client := s.node.client
		if s.master != nil {
			client = s.master
		}
		count += idleConnections(client)
	}
	for range min(count, maxPings-s.pings) {
		p := &pipeline{ping: true, start: now}
		p.add(&request{round: &Round{op: Op{Key: s.lastKey}}, order: new(keyOrder)})
		s.pipelines, s.pings, s.pingedAt = append(s.pipelines, p), s.pings+1, now
		go func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.deliver(p)
		}()
	}
	s.keepTicking()
}

// idleConnections counts the idle connections in both of a client's pools.
func idleConnections(client redis.UniversalClient) int {
	if _, plain := client.(interface{ Options() *redis.Options }); !plain {
		return maxBreaks // a guess: to count them, a cluster client would load its slots over the network
	}
	stats := client.PoolStats()
	if stats.PipelineStats != nil {
		return int(stats.IdleConns + stats.PipelineStats.IdleConns)
	}
	return int(stats.IdleConns)
}
