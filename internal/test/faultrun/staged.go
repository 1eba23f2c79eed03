package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/test/checker"
	"github.com/redlock/redlock/internal/test/testenv"
)

// The faults in this file need a holder at the worst moment, which chance would
// seldom give. They catch one that has read from the store, before it writes. It
// is on a hot name, so that it has rivals.

// stageLimit bounds each wait in a staged fault. It outlasts the restart guard.
const stageLimit = 4 * time.Second

// visitor is a holder that has read from the store, and waits until resume is closed.
type visitor struct {
	process *process
	hold    checker.Hold
	resume  chan struct{}
}

// catch returns the next visitor that has most of its validity left and suits, or
// nil. The caller must resume it.
func (r *run) catch(ctx context.Context, suits func(*visitor) bool) *visitor {
	ctx, cancel := context.WithTimeout(ctx, stageLimit)
	defer cancel()
	for {
		select {
		case v := <-r.visitors:
			if suits(v) && r.left(v.hold) > ttl/2 {
				return v
			}
			close(v.resume)
		case <-ctx.Done():
			return nil
		}
	}
}

func anyVisitor(*visitor) bool { return true }

// left is what remains of h's validity, not counting later extensions.
func (r *run) left(h checker.Hold) time.Duration { return h.Until - r.clock.now() }

// awaitRival reports whether a successor of h comes to the store within limit.
func (r *run) awaitRival(ctx context.Context, h checker.Hold, limit time.Duration) bool {
	return await(ctx, limit, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.history.store.overtaken(h)
	})
}

// pauseHolder stops a holder until another has taken over, so that its write is late.
func (r *run) pauseHolder(ctx context.Context, _ fault) bool {
	v := r.catch(ctx, anyVisitor)
	if v == nil {
		return false
	}
	testenv.Pause(v.process.os)
	defer testenv.Resume(v.process.os)
	defer close(v.resume)
	return r.awaitRival(ctx, v.hold, stageLimit)
}

func (r *run) killHolder(ctx context.Context, _ fault) bool {
	v := r.catch(ctx, anyVisitor)
	if v == nil {
		return false
	}
	defer close(v.resume)
	return r.replace(v.process) && sleep(ctx, r.left(v.hold))
}

// onBareMajority calls strike with a hold that is on the first and the last two of f's
// nodes, and whose client cannot reach the rest. Its rivals reach all five.
func (r *run) onBareMajority(ctx context.Context, f fault, strike func(checker.Hold) bool) bool {
	rest := f.nodes[1:majority]
	defer r.cut(f.slot, rest)()
	v := r.catch(ctx, func(v *visitor) bool {
		suits := v.process.slot == f.slot
		for _, n := range rest {
			suits = suits && errors.Is(r.admin[n].Get(ctx, v.hold.Names()[0]).Err(), redis.Nil)
		}
		return suits
	})
	if v == nil {
		return false
	}
	defer close(v.resume)
	return strike(v.hold)
}

// underHolder has a restart or a failover leave three nodes without the holder's key for
// the rest of its validity. Only the restart guard keeps the rivals out. On a busy machine
// the change of server uses up most of the validity, so any time that is left counts.
//
// If the kind kills, one rival is a new process. It has not seen the change, so only the
// guard's records on the nodes tell it of that. It counts once it is at work.
func underHolder(change outage) func(*run, context.Context, fault) bool {
	return func(r *run, ctx context.Context, f fault) bool {
		return r.onBareMajority(ctx, f, func(h checker.Hold) bool {
			struck := change(r, ctx, f.restarted(), 0)
			if struck && f.kind.kills {
				rival := &r.slots[(f.slot+1)%clientCount]
				struck = r.replace(rival.Load()) && await(ctx, r.left(h), rival.Load().hasHeld.Load)
			}
			inTime := struck && r.left(h) > 0
			return sleep(ctx, r.left(h)) && inTime
		})
	}
}

func (r *run) expireOnOne(ctx context.Context, f fault) bool {
	return r.onBareMajority(ctx, f, func(h checker.Hold) bool { return r.expire(ctx, h, f.nodes[:1]) })
}

func (r *run) expireOnAll(ctx context.Context, f fault) bool {
	v := r.catch(ctx, anyVisitor)
	if v == nil {
		return false
	}
	defer close(v.resume)
	return r.expire(ctx, v.hold, f.nodes)
}

// expire does to h's key what a jump of the nodes' clocks would, and reports
// whether a rival got in before the validity ended.
func (r *run) expire(ctx context.Context, h checker.Hold, nodes []int) bool {
	for _, n := range nodes {
		if r.admin[n].PExpire(ctx, h.Names()[0], time.Millisecond).Err() != nil {
			return false
		}
	}
	return r.awaitRival(ctx, h, r.left(h)) && r.left(h) > 0
}
