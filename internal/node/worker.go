package node

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// With fewer pipelines in flight, a request to a far node would wait for
	// another's round trip. go-redis pools ten connections for them.
	maxWorkers = 8
	// A pipeline with this many keys shows that many callers are at work.
	crowded = 4
)

// workers are the goroutines that send a shard's pipelines.
type workers struct {
	count, idle int
	called      bool      // one is on its way to the queue
	wake        sync.Cond // signalled for a ready lane, or to retire
	lastSize    int       // the keys in the latest pipeline
}

func (s *shard) hasWork() bool { return len(s.queue.ready) > 0 && s.health.canSend() }

// callWorker gets one worker under way. What arrives until it is there joins
// its pipeline, so pipelines grow with the load and need no timer.
func (s *shard) callWorker() {
	switch w := &s.workers; {
	case w.called || !s.hasWork():
	case w.idle > 0:
		w.called = true
		w.wake.Signal()
	case w.count < maxWorkers:
		w.called = true
		w.count++
		go s.runWorker()
	}
}

// runWorker and deliver hold no lock. Each of their steps takes the shard's mutex for itself.
func (s *shard) runWorker() {
	var p pipeline
	for !p.writtenOff {
		p.reset()
		ok, busy := s.awaitWork()
		if !ok {
			return
		}
		// Let the callers that can run add to the pipeline. A lone caller is not made
		// to wait, since a yield can take long beside goroutines that never block.
		if busy {
			runtime.Gosched()
		}
		if s.take(&p) {
			s.deliver(&p)
		}
	}
}

// awaitWork returns false if the worker is to retire. busy means that many callers are at work.
func (s *shard) awaitWork() (ok, busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &s.workers
	for w.called = s.hasWork(); !w.called; w.called = s.hasWork() {
		if s.closed || s.idleTicks >= quietTicks {
			w.count--
			return false, false
		}
		w.idle++
		w.wake.Wait()
		w.idle--
	}
	return true, w.lastSize >= crowded || len(s.health.inFlight) > 0
}

// take fills p from the queue, and reports whether there is anything to send.
func (s *shard) take(p *pipeline) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.workers.called = false; !s.hasWork() {
		return false
	}
	now := time.Now()
	s.queue.take(p, func(r *request) bool { return s.expired(r, now) })
	s.workers.lastSize = len(p.lanes)
	if len(p.requests) == 0 {
		s.queue.giveBack(p.lanes, s.closed)
		return false
	}
	s.health.sent(p, now)
	s.callWorker()
	return true
}

// deliver sends a pipeline or a probe, and hands out the replies.
func (s *shard) deliver(p *pipeline) {
	failure := s.returned(p, p.exec(s.node))
	switch {
	case p.writtenOff:
		p.settleLate(s.node.index)
		return
	case !p.probe:
		p.settle(s.node.index)
	}
	for _, round := range s.giveBack(p, failure) {
		round.receive(s.node.index, Reply{Err: failure})
	}
}

// returned returns err if the server has failed with it. From then on p cannot be written off.
func (s *shard) returned(p *pipeline, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.end = time.Now(); p.writtenOff || !s.health.returned(p, err, p.end) {
		return nil
	}
	return err
}

// giveBack frees p's lanes. After a failure it empties the queue of all but the clean-ups
// that are owed, and returns the rounds that must be told.
func (s *shard) giveBack(p *pipeline, failure error) (waiting []*Round) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.giveBack(p.lanes, s.closed) // once closed, it has no tick to send anything later
	if failure != nil {
		final := s.closed || errors.Is(failure, redis.ErrClosed)
		if final { // the owed clean-ups go too, so the sweep must pass over none
			s.queue.wakeAll()
		}
		s.queue.sweep(p.end, func(r *request) bool {
			if !r.late {
				r.late, waiting = true, append(waiting, r.round)
			}
			return s.expired(r, p.end) || final
		})
	}
	s.proceed(p.end)
	return waiting
}
