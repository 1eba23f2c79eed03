package simulation

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/random"
	"github.com/redlock/redlock/redlocktest"
)

// run is a world while it runs.
type run struct {
	*world
	start     time.Time
	servers   *redlocktest.Nodes
	admin     []*redis.Client // with no delay, for looking at the nodes
	processes []*process
	busy      sync.WaitGroup // the callers, the faults and the watch for stray keys
	traffic   traffic

	mu      sync.Mutex
	history *history
	spent   map[string]*call // by token, the holds that have been released
}

// process is a Redlock with clients and links of its own.
type process struct {
	*redlock.Redlock
	clients []*redis.Client
	ctx     context.Context // ends when the callers stop, or with a crash
	cancel  context.CancelFunc
	crashed atomic.Bool
}

// simulate runs a world, and returns what happened in it, with all its problems.
func simulate(t *testing.T, w *world) *history {
	defer random.Seed(w.seed)()
	h := &history{world: w}
	func() {
		// synctest panics if goroutines are blocked for good, and would not say in which world.
		defer func() {
			if cause := recover(); cause != nil {
				h.report(problem{check: rest, text: fmt.Sprint(cause)})
			}
		}()
		synctest.Test(t, func(t *testing.T) { newRun(t, h).play() })
	}()
	h.check()
	return h
}

func newRun(t *testing.T, h *history) *run {
	r := &run{world: h.world, history: h, servers: redlocktest.New(t, h.nodes), spent: map[string]*call{}}
	r.admin = r.servers.Clients()
	for _, trips := range r.trips {
		p := &process{clients: r.servers.Clients()}
		var err error
		p.Redlock, err = redlock.New(p.clients, r.options()...)
		require.NoError(t, err)
		t.Cleanup(func() { _ = p.Close() })
		if r.warm {
			require.NoError(t, p.NewMutex("warm").Do(t.Context(), func(context.Context) error { return nil }))
			synctest.Wait()
		}
		for n, client := range p.clients {
			r.servers.Delay(trips[n], client)
			client.AddHook(&r.traffic)
		}
		r.processes = append(r.processes, p)
	}
	return r
}

func (w *world) options() []redlock.Option {
	ttl := w.longestTTL()
	opts := []redlock.Option{redlock.WithTTL(ttl), redlock.WithNodeTimeout(w.nodeTimeout(ttl))}
	switch w.guard {
	case noGuard:
		opts = append(opts, redlock.WithoutRestartGuard())
	case strictGuard:
		opts = append(opts, redlock.WithRestartGuard(ttl))
	case defaultGuard:
	}
	return opts
}

func (r *run) now() time.Duration { return time.Since(r.start) }

func (r *run) sleepUntil(at time.Duration) { time.Sleep(at - r.now()) }

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (r *run) report(p problem) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.report(p)
}

func (r *run) play() {
	if len(r.faultsWhere(func(f fault) bool { return f.kind == failover })) > 0 {
		r.bystanderTries() // so that the replicas have the guard's record
	}
	r.start = time.Now()
	ctx, stopCallers := context.WithCancel(context.Background())
	for _, p := range r.processes {
		p.ctx, p.cancel = context.WithCancel(ctx)
	}
	d := newDice(r.seed, 1)
	for _, l := range r.locks {
		for _, g := range l.groups {
			r.startCallers(ctx, d, g)
		}
	}
	for _, f := range r.faults {
		r.busy.Go(func() { r.inject(f) })
	}
	r.busy.Go(func() { r.watchForStrays(ctx) })

	r.sleepUntil(r.length)
	stopCallers()
	if r.awaitCallers() {
		r.checkRest()
	}
}

// awaitCallers reports whether all calls return. If one hangs, timers may well keep the
// fake clock going for ever.
func (r *run) awaitCallers() bool {
	done := make(chan struct{})
	go func() {
		r.busy.Wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(time.Minute):
		r.report(problem{check: rest, text: "a call has not returned a minute after its context ended"})
		return false
	}
}

func (r *run) inject(f fault) {
	r.sleepUntil(f.from)
	if f.kind == revoke {
		r.revoke(f)
		return
	}
	var mends []func()
	for _, n := range f.nodes {
		switch node := r.servers.Node(n); f.kind {
		case stop:
			node.Stop()
			mends = append(mends, node.Restart)
		case failover:
			node.PauseReplication()
			mends = append(mends, node.Failover)
		case freeze:
			node.Freeze()
			mends = append(mends, node.Thaw)
		case cut:
			for _, p := range f.processes {
				mends = append(mends, r.servers.Partition(r.processes[p].clients[n]))
			}
		case slow:
			for _, p := range f.processes {
				client := r.processes[p].clients[n]
				r.servers.Delay(f.roundTrip, client)
				mends = append(mends, func() { r.servers.Delay(r.trips[p][n], client) })
			}
		case crash:
			r.crash(r.processes[f.processes[0]])
		case revoke:
		}
	}
	// The callers stop first, so that no guard is needed for the last restarts.
	r.sleepUntil(f.to + time.Microsecond)
	for _, mend := range mends {
		mend()
	}
	if f.kind == failover {
		time.Sleep(noticedWithin)
		r.bystanderTries()
	}
}

// crash makes a process vanish as its machine would. The nodes hear no more of it, and
// still count it as subscribed.
func (r *run) crash(p *process) {
	if p.crashed.Swap(true) {
		return
	}
	r.servers.Partition(p.clients...)
	p.cancel()
	_ = p.Close()
	for _, client := range p.clients {
		_ = client.Close()
	}
}
