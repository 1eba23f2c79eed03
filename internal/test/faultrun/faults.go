package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/redlock/redlock/internal/test/testenv"
)

// The faults in this file strike at whatever is going on. Where those of one round
// share a target, the first to end may end the other too.

// outage takes nodes down for a time, and reports whether that took effect.
type outage func(r *run, ctx context.Context, nodes []int, length time.Duration) bool

func onNodes(inject outage) func(*run, context.Context, fault) bool {
	return func(r *run, ctx context.Context, f fault) bool {
		return inject(r, ctx, f.nodes[:f.kind.down], f.length)
	}
}

func (r *run) restart(ctx context.Context, nodes []int, downtime time.Duration) bool {
	for _, n := range nodes {
		r.nodes[n].Master().Kill()
	}
	sleep(ctx, downtime)
	for _, n := range nodes {
		if err := r.nodes[n].Master().Restart(); err != nil {
			r.abort(err)
			return false
		}
	}
	return true
}

// fromSnapshots has the nodes that a fault restarts come back as they were before it began.
// They then lack the newest keys, and have some that were released.
func fromSnapshots(inject func(*run, context.Context, fault) bool) func(*run, context.Context, fault) bool {
	return func(r *run, ctx context.Context, f fault) bool {
		const age = ttl / 10
		for _, n := range f.restarted() {
			defer func() { _ = os.Remove(filepath.Join(r.nodes[n].Master().Dir, "dump.rdb")) }()
			// Another fault may have the node down for a while.
			if !await(ctx, stageLimit, func() bool { return r.admin[n].Save(ctx).Err() == nil }) {
				return false
			}
		}
		return sleep(ctx, age) && inject(r, ctx, f)
	}
}

func (r *run) freeze(ctx context.Context, nodes []int, length time.Duration) bool {
	for _, n := range nodes {
		r.nodes[n].Master().Freeze()
		defer r.nodes[n].Master().Thaw()
	}
	return sleep(ctx, length)
}

// refuseWrites makes nodes answer every write with an error that passes.
func (r *run) refuseWrites(ctx context.Context, nodes []int, length time.Duration) bool {
	needReplicas := func(count string) (done bool) {
		for _, n := range nodes {
			// Another fault may have the node down for a while.
			done = await(ctx, patience, func() bool {
				return r.admin[n].ConfigSet(ctx, "min-replicas-to-write", count).Err() == nil
			})
			if !done {
				r.abort(fmt.Errorf("node %d does not take CONFIG SET", n))
			}
		}
		return done
	}
	defer needReplicas("0")
	return needReplicas("2") && sleep(ctx, length) // a node has one
}

func (r *run) flushScripts(ctx context.Context, f fault) (flushed bool) {
	for _, n := range f.nodes {
		flushed = r.admin[n].ScriptFlush(ctx).Err() == nil || flushed
		sleep(ctx, f.length/(2*nodeCount))
	}
	return flushed
}

// cut cuts a client from nodes until heal is called.
func (r *run) cut(slot int, nodes []int) (heal func()) {
	for _, n := range nodes {
		r.links[slot][n].Cut()
	}
	return func() {
		for _, n := range nodes {
			r.links[slot][n].Heal()
		}
	}
}

func (r *run) cutLink(ctx context.Context, f fault) bool {
	defer r.cut(f.slot, f.nodes[:1])()
	return sleep(ctx, f.length)
}

func (r *run) isolateClient(ctx context.Context, f fault) bool {
	defer r.cut(f.slot, f.nodes[:majority])()
	return sleep(ctx, f.length)
}

// delayClient gives round trips from a few milliseconds to about the node timeout.
func (r *run) delayClient(ctx context.Context, f fault) bool {
	for rank, n := range f.nodes {
		r.links[f.slot][n].Delay(time.Duration(rank)*nodeTimeout/10, nodeTimeout/10)
		defer r.links[f.slot][n].Heal()
	}
	return sleep(ctx, f.length)
}

// delayNode gives round trips on both sides of the node timeout.
func (r *run) delayNode(ctx context.Context, f fault) bool {
	for _, links := range r.links {
		links[f.nodes[0]].Delay(0, nodeTimeout)
		defer links[f.nodes[0]].Heal()
	}
	return sleep(ctx, f.length)
}

// slowLinks puts every round trip above the node timeout of kept holds, for longer
// than a TTL. A renewal that waits for its answers has time to spare, and one that
// stops at the node timeout loses the hold.
func (r *run) slowLinks(ctx context.Context, f fault) bool {
	const roundTrip = keptTimeout * 3 / 2
	if !await(ctx, stageLimit, r.keptHoldsAreClear) {
		return false
	}
	for _, links := range r.links {
		for _, l := range links {
			l.Delay(roundTrip/2, 0)
			defer l.Heal()
		}
	}
	return sleep(ctx, ttl+f.length/4)
}

// narrowLinks leaves a client a fraction of the bandwidth that its workers would use.
func (r *run) narrowLinks(ctx context.Context, f fault) bool {
	const bytesPerSecond = 200_000
	for _, l := range r.links[f.slot] {
		l.Limit(bytesPerSecond)
		defer l.Heal()
	}
	return sleep(ctx, f.length)
}

// onLinks strikes once at all of a client's links, and gives it time to notice.
func onLinks(strike func(*testenv.Link)) func(*run, context.Context, fault) bool {
	return func(r *run, ctx context.Context, f fault) bool {
		for _, l := range r.links[f.slot] {
			strike(l)
		}
		return sleep(ctx, f.length)
	}
}

// loseReplies lets scripts run on a majority, and drops connections in place of their replies.
func (r *run) loseReplies(ctx context.Context, f fault) bool {
	const volleys = 20
	links := r.links[f.slot]
	lost := func() (n int) {
		for _, l := range links {
			n += l.Lost()
		}
		return n
	}
	before := lost()
	for range volleys {
		for _, n := range f.nodes[:majority] {
			links[n].LoseReply("eval")
		}
		sleep(ctx, f.length/volleys)
	}
	for _, n := range f.nodes[:majority] {
		links[n].Heal()
	}
	return lost() > before
}

func (r *run) pauseClient(ctx context.Context, f fault) bool {
	p := r.slots[f.slot].Load()
	testenv.Pause(p.os)
	defer testenv.Resume(p.os)
	return sleep(ctx, f.length)
}

func (r *run) killClient(ctx context.Context, f fault) bool {
	return r.replace(r.slots[f.slot].Load()) && sleep(ctx, f.length/2)
}

// burst has a client start many callers at once, beside its kept holds.
func (r *run) burst(ctx context.Context, f fault) bool {
	p := r.slots[f.slot].Load()
	p.burst.Store(true)
	await(ctx, stageLimit, func() bool { return !p.burst.Load() || p.killed.Load() })
	return !p.burst.Swap(false) && sleep(ctx, f.length)
}
