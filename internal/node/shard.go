package node

import (
	"cmp"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	tick       = 50 * time.Millisecond
	quietTicks = 10 // without a request, before idle workers retire
	sweepGap   = 250 * time.Millisecond

	maxWriteOffs = 6 // after so many, the time that a request gets stops doubling
)

// shard is the queue, the workers and the health of one server. It runs no
// goroutine while it is not in use.
type shard struct {
	node     *node
	master   *redis.Client // nil for a plain server, and until go-redis has found a cluster's shards
	routedAt time.Time     // guarded by the node's mutex

	mu       sync.Mutex // guards all below, and is never held while calling out
	queue    queue
	health   health
	reported bool // as down
	closed   bool
	lastKey  string // on a cluster, takes a probe to this shard
	workers  workers

	ticking   bool
	idleTicks int
	sweptAt   time.Time
}

func newShard(n *node, master *redis.Client) *shard {
	s := &shard{node: n, master: master, health: health{timeout: n.timeout, connections: maxConnections}}
	s.workers.wake.L = &s.mu
	return s
}

// send queues r, or says why the shard refuses it. It calls nobody, so it is safe
// under any lock.
func (s *shard) send(r *request, d demand, now time.Time) error {
	op := &r.round.op
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastKey, s.idleTicks = op.Key, 0
	err := s.health.trouble(now, op.Timeout)
	if err != nil {
		if s.health.advance(now); s.health.waits(d, now, op.Timeout) {
			err = nil
		}
		s.probeIfDue(d, now)
	}
	r.late = err != nil
	if err == nil && r.round.verb == create {
		op.Footprint.note(s.node.index, trace{unanswered: 1})
	}
	if err == nil || r.owed(s.node.index, now) {
		s.queue.push(r)
		s.callWorker()
	}
	s.keepTicking()
	return err
}

// trouble says why the shard is unlikely to answer within timeout, if it is.
func (s *shard) trouble(now time.Time, timeout time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health.trouble(now, timeout)
}

// unanswered says why a request has had no answer within timeout.
func (s *shard) unanswered(now time.Time, timeout time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health.unanswered(now, timeout)
}

// visit reports whether a cluster's shard has a request for key, and whether it is healthy and
// has nothing to do. So any call to a cluster has a shard that is down probed. A probe goes by
// key, and thus also ends the outage of a master that has been replaced and gets no more calls.
func (s *shard) visit(key string, now time.Time) (hasKey, atRest bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.health.state != healthy && !s.closed {
		s.probeIfDue(wanted, now)
		s.keepTicking()
	}
	return s.queue.lanes[key] != nil, !s.ticking && len(s.queue.lanes) == 0
}

// busy reports whether the shard has requests or workers left.
func (s *shard) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.workers.count > 0 || len(s.queue.lanes) > 0
}

// close makes goroutines end as soon as they run out of work, and gives the
// clean-ups that are owed one last try.
func (s *shard) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.workers.wake.Broadcast()
	s.queue.wakeAll()
	s.proceed(time.Now())
}

// proceed starts what the queue and the health call for, and reports a change of health.
func (s *shard) proceed(now time.Time) {
	s.callWorker()
	if s.health.cause != nil && len(s.queue.ready) > 0 {
		s.probeIfDue(owed, now)
	}
	if down := s.health.state != healthy; down != s.reported {
		s.reported = down
		s.node.monitor.shardChanged(down, cmp.Or(s.health.cause, ErrTimeout))
	}
}

// expired reports whether a queued request is no longer worth sending. The caller must then drop it.
func (s *shard) expired(r *request, now time.Time) bool {
	if r.late = r.late || now.After(r.round.op.Deadline); r.late {
		r.done(s.node.index, result{}, now)
	}
	return r.late && !r.owed(s.node.index, now)
}

func (s *shard) keepTicking() {
	if !s.ticking && !s.closed {
		s.ticking = true
		time.AfterFunc(tick, s.onTick)
	}
}

// onTick runs for as long as the shard has anything to do.
func (s *shard) onTick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ticking = false; s.closed {
		return
	}
	now := time.Now()
	if now.Sub(s.sweptAt) >= sweepGap {
		s.sweptAt = now
		s.queue.sweep(now, func(r *request) bool { return s.expired(r, now) })
	}
	for _, p := range slices.Clone(s.health.overtaken) {
		if s.health.lost(p, now) {
			s.writeOff(p, now)
		}
	}
	s.health.advance(now)
	s.health.connections = min(s.health.connections+1, maxConnections)
	s.probeIfDue(unwanted, now)
	s.proceed(now)
	if s.idleTicks++; s.idleTicks >= quietTicks {
		s.workers.wake.Broadcast()
	}
	if s.workers.count+len(s.queue.lanes)+s.health.probes > 0 {
		s.keepTicking()
	} else {
		s.queue = queue{}
	}
}

// writeOff gives up on a pipeline whose connection is probably dead. Its requests are sent
// again, and another worker may take the place of its own.
func (s *shard) writeOff(p *pipeline, now time.Time) {
	s.health.returned(p, os.ErrDeadlineExceeded, now)
	if p.writtenOff = true; p.probe {
		return
	}
	for _, r := range p.requests {
		again := *r // the old worker may still read the original
		again.repeated, again.writeOffs = true, min(r.writeOffs+1, maxWriteOffs)
		r.lane.again = append(r.lane.again, &again)
	}
	s.queue.giveBack(p.lanes, s.closed)
	s.workers.count--
}

func (s *shard) probeIfDue(d demand, now time.Time) {
	if s.closed { // no tick will come to do it later
		d = needed
	}
	if s.health.probeDue(d, now) {
		s.sendProbes(now)
	}
}

func (s *shard) sendProbes(now time.Time) {
	count := 1
	if s.health.cause == nil {
		// A firewall may have forgotten every connection. The pool hands them out one by
		// one, so only a probe on each, and one more, is sure to reach a new one.
		client := s.node.client
		if s.master != nil {
			client = s.master
		}
		count += idleConnections(client)
	}
	for range min(count, maxProbes-s.health.probes) {
		p := &pipeline{probe: true, requests: []*request{{round: &Round{op: Op{Key: s.lastKey}}}}}
		s.health.sent(p, now)
		go s.deliver(p)
	}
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
