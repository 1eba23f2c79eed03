package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/test/checker"
	"github.com/redlock/redlock/internal/test/testenv"
)

// The phases of a run, as its clients hear of them.
const (
	faulty   int32 = iota
	calm           // get every lock once, then work on
	stopping       // finish the work
)

// run is the parent process: it owns the servers, the links, the clients and the store.
type run struct {
	options
	epoch time.Duration // the reading of systemTime at which clock starts
	clock clock
	abort context.CancelCauseFunc // for a failure of the run's own machinery

	nodes []*testenv.Pair
	admin []*redis.Client              // straight to the masters
	links [clientCount][]*testenv.Link // by slot, then node
	// A slot is a client's place. When it is killed, a new process takes it.
	slots     [clientCount]atomic.Pointer[process]
	started   atomic.Int32
	processes sync.WaitGroup

	visitors chan *visitor // ready only while a staged fault waits
	phase    atomic.Int32
	dismiss  chan struct{} // closed to let the clients close and exit

	mu      sync.Mutex // guards these, and what each process says that it guards
	history *history
	kept    map[checker.ID]*keptHold // those that are going on
}

// execute carries out a run and returns what it recorded.
func execute(ctx context.Context, o options) (*history, error) {
	r := &run{
		options: o, visitors: make(chan *visitor), dismiss: make(chan struct{}),
		history: newHistory(o.mode), kept: map[checker.ID]*keptHold{},
	}
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	defer r.close()
	if err := r.start(); err != nil {
		return nil, err
	}
	defer r.attendNodes(ctx)()
	await(ctx, patience, func() bool { return !r.hasNewcomer() })
	r.injectFaults(ctx)
	r.windDown(ctx)
	return r.history, context.Cause(ctx)
}

func (r *run) start() (err error) {
	if r.epoch, err = systemTime(); err != nil {
		return err
	}
	if r.clock, err = newClock(r.epoch); err != nil {
		return err
	}
	for range nodeCount {
		node, err := testenv.StartPair()
		if err != nil {
			return err
		}
		r.nodes = append(r.nodes, node)
	}
	r.admin = r.newClients()
	for slot := range clientCount {
		for _, node := range r.nodes {
			l, err := node.StartLink()
			if err != nil {
				return err
			}
			r.links[slot] = append(r.links[slot], l)
		}
		if err := r.startClient(slot); err != nil {
			return err
		}
	}
	return nil
}

// newClients returns a client for each node that reaches its master past the links.
func (r *run) newClients() (clients []*redis.Client) {
	for _, node := range r.nodes {
		clients = append(clients, node.NewClient())
	}
	return clients
}

// attendNodes watches every node and skews its fences, past the links, until stop is called.
func (r *run) attendNodes(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var attendants sync.WaitGroup
	// Failed dials make a client hold back for a while, so these are not the faults' clients.
	clients := r.newClients()
	for n, client := range clients {
		attendants.Go(func() { r.watch(ctx, n, client) })
		if r.mode != noGuard && r.mode != hideFailovers { // A node that has lost a counter would vote while that is still ahead.
			attendants.Go(func() { skewFences(ctx, client) })
		}
	}
	return func() {
		cancel()
		for _, client := range clients {
			_ = client.Close()
		}
		attendants.Wait()
	}
}

func (r *run) injectFaults(ctx context.Context) {
	const (
		// A busy machine can make a fault miss, so the first of each kind is repeated.
		firstTries = 8
		// Without a rest between rounds, restarts would keep a majority guarded.
		rest = 200 * time.Millisecond
	)
	kinds := kindsFor(r.mode)
	began, rounds := r.clock.now(), 0
	for round := range schedule(r.seed, kinds) {
		tries := 1
		if rounds++; rounds <= len(kinds) {
			tries = firstTries
		} else if r.longEnough(r.clock.now() - began) {
			break
		}
		// The wait for a replica comes before the round, so that it excuses no lost hold.
		for _, f := range round {
			r.syncReplicas(ctx, f.failedOver())
		}
		if !await(ctx, stageLimit, func() bool { return r.mayInject(ctx, round) }) && ctx.Err() == nil {
			continue
		}
		var faults sync.WaitGroup
		for _, f := range round {
			faults.Go(func() {
				for try := 0; try < tries && ctx.Err() == nil && !r.inject(ctx, f); {
					try++
				}
			})
		}
		faults.Wait()
		if !sleep(ctx, rest) {
			break
		}
	}
	r.history.length = r.clock.now() - began
}

// longEnough reports whether the faults can stop. A busy machine gets overtime, so
// that the run does not fail for having proved too little.
func (r *run) longEnough(length time.Duration) bool {
	if length < r.duration {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.history
	h.length = length
	// The clone keeps the holds in their places, where later reports will look for them.
	return length >= r.duration+overtime || len(h.checkCoverage(compareHolds(slices.Clone(h.holds)))) == 0
}

func (r *run) inject(ctx context.Context, f fault) bool {
	i := injection{fault: f, from: r.clock.now()}
	i.tookEffect = f.kind.inject(r, ctx, f)
	i.to = r.clock.now()
	if r.verbose {
		fmt.Println(i)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.injections = append(r.history.injections, i)
	return i.tookEffect
}

// windDown lets the clients prove that they have recovered, and looks at what they leave.
func (r *run) windDown(ctx context.Context) {
	r.phase.Store(calm)
	// A killed client, or a SET on a broken connection, may rightly leave a key
	// for a TTL. The work goes on until those have expired.
	sleep(ctx, 3*ttl)
	r.phase.Store(stopping)
	if r.awaitClients(ctx, "finish its work", func(p *process) bool { return p.idle.Load() || p.exited.Load() }) {
		r.history.leftovers = leftovers(ctx, r.admin, r.ranSmoothly(), patience)
	}
	close(r.dismiss)
	r.awaitClients(ctx, "exit", func(p *process) bool { return p.exited.Load() })
}

// ranSmoothly reports whether the keys that are on the nodes now come from a time with
// no stall. In a stall, a client may give up on a connection, whose SET then comes
// after the release and rightly leaves a key for a TTL.
func (r *run) ranSmoothly() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	pulses := slices.Clone(r.history.nodePulses[:])
	for slot := range r.slots {
		pulses = append(pulses, r.history.clients[r.slots[slot].Load().number].pulse)
	}
	to := r.clock.now() - lenient.longest // the latest beats are still on their way
	return !slices.ContainsFunc(pulses, func(p pulse) bool { return !p.steady(to-ttl*3/2, to, lenient) })
}

// awaitClients reports whether all clients got done. One that hangs is made to print its stacks.
func (r *run) awaitClients(ctx context.Context, what string, done func(*process) bool) bool {
	allDone := func() bool {
		for slot := range r.slots {
			if !done(r.slots[slot].Load()) {
				return false
			}
		}
		return true
	}
	// They are only slow for as long as holds still come. A client's own patience ends first.
	for holds := -1; holds < r.holdCount(); {
		holds = r.holdCount()
		if await(ctx, 2*patience, allDone) {
			return true
		}
	}
	for slot := range r.slots {
		if p := r.slots[slot].Load(); !done(p) && ctx.Err() == nil {
			p.complain("did not " + what)
			_ = p.os.Signal(syscall.SIGQUIT)
		}
	}
	return false
}

func (r *run) holdCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.history.holds)
}

// close stops all that start has started. After it, nothing changes the history.
func (r *run) close() {
	for slot := range r.slots {
		if p := r.slots[slot].Load(); p != nil {
			p.kill()
		}
	}
	r.processes.Wait()
	for _, c := range r.admin {
		_ = c.Close()
	}
	for _, node := range r.nodes {
		node.Close()
	}
}
