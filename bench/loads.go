package main

import (
	"slices"
	"time"

	"github.com/redlock/redlock"
)

// The names of rows that several loads have.
const (
	ours      = "redlock"
	theirs    = "redsync, default"
	best      = "redsync, best"
	pipelined = "redsync, AutoPipeline"
	sockets   = "bare sockets"
)

// The configurations of redsync from which the best is picked for each load.
var (
	forOneCaller = []tuning{{}, {failFast: true}, {contextTimeout: true}, {failFast: true, contextTimeout: true}}
	forMany      = []tuning{
		{}, {pool: 8}, {pool: 64}, {pool: 256}, {pool: 64, contextTimeout: true},
		{failFast: true}, {failFast: true, pool: 64}, {failFast: true, pool: 256},
	}
	forPipelines = []tuning{
		{autoPipeline: true}, {autoPipeline: true, failFast: true},
		{autoPipeline: true, fullDuplex: true}, {autoPipeline: true, fullDuplex: true, failFast: true},
	}
	forFlood  = []tuning{{pool: 256}, {timeoutFactor: 0.5}, {timeoutFactor: 0.5, pool: 64}}
	forFrozen = []tuning{{failFast: true}, {failFast: true, contextTimeout: true}, {failFast: true, contextTimeout: true, pool: 4}}
	forWaits  = []tuning{
		{}, {retry: 2 * time.Millisecond}, {retry: 10 * time.Millisecond}, {retry: 50 * time.Millisecond},
		{failFast: true, retry: 10 * time.Millisecond},
	}
	forFaults = []tuning{
		{failFast: true, contextTimeout: true},
		{failFast: true, contextTimeout: true, timeoutFactor: 0.002},
		{failFast: true, contextTimeout: true, timeoutFactor: 0.002, retry: 50 * time.Millisecond},
	}
)

func plain(name string, run func(*trial)) row { return row{name, []variant{{run: run}}} }

func (s scenario) row(name string, contenders ...contender) row {
	r := row{name: name}
	for _, c := range contenders {
		r.variants = append(r.variants, variant{c.name, func(t *trial) { s(t, c) }})
	}
	return r
}

func (s scenario) redsync(name string, tunings ...tuning) row {
	var contenders []contender
	for _, c := range tunings {
		contenders = append(contenders, c.contender())
	}
	return s.row(name, contenders...)
}

// versus returns the rows of this library, default redsync and the best redsync, then more.
func versus(s scenario, tunings []tuning, more ...row) []row {
	return append([]row{s.row(ours, library()), s.redsync(theirs, tuning{}), s.redsync(best, tunings...)}, more...)
}

func allLoads() []load { return slices.Concat(freeLoads(), costLoads(), waitingLoads(), scaleLoads()) }

var pairMetrics = []metric{pairRate, allocations, allocated}

func freeLoads() []load {
	const at256 = "redlock, 256 callers"
	many, flood := throughput(256, nodes), throughput(2560, nodes)
	return []load{{
		name: "one", title: "One caller", metrics: pairMetrics, chart: pairRate,
		rows:    versus(throughput(1, nodes), forOneCaller, plain(sockets, bare(1))),
		targets: []target{ratio(pairRate, ours, theirs).must(atLeast, 1.2).aimAt(1.5)},
	}, {
		name: "many", title: "256 callers", metrics: pairMetrics, chart: pairRate,
		rows: versus(many, forMany, many.redsync(pipelined, forPipelines...), plain(sockets, bare(256))),
		targets: []target{
			ratio(pairRate, ours, best).must(atLeast, 6).aimAt(10),
			ratio(pairRate, ours, pipelined).must(atLeast, 6).aimAt(10),
			ratio(allocations, ours, theirs).must(below, 1).aimAt(0.5),
			ratio(allocated, ours, theirs).must(below, 1).aimAt(0.5),
		},
	}, {
		name: "flood", title: "2,560 callers", stretch: 2, metrics: pairMetrics,
		rows: versus(flood, forFlood,
			flood.redsync(pipelined, forPipelines[0], forPipelines[2]), many.row(at256, library())),
		targets: []target{ratio(pairRate, ours, at256).must(atLeast, 0.8), failedCalls(ours).must(atMost, 0)},
	}, {
		name: "far", title: "Nodes 20 ms away, 8 callers", metrics: []metric{lockMedian, lockP99}, lowIsGood: true, chart: lockMedian,
		rows:    versus(farNodes, forOneCaller[:2]),
		targets: []target{ratio(lockMedian, ours, theirs).must(atMost, 1.15)},
	}, {
		name: "frozen", title: "Two nodes frozen, 16 callers", stretch: 4, chart: pairRate,
		metrics: []metric{pairRate, healthyRate, ofHealthy, moreRoutines, heapGrowth},
		rows:    versus(frozenPair, forFrozen),
		targets: []target{
			value(ofHealthy, ours).must(atLeast, 0.8),
			value(moreRoutines, ours).must(below, 100),
			value(heapGrowth, ours).must(below, 256),
		},
	}}
}

func costLoads() []load {
	single := func(name, title string, s scenario) load {
		return load{name: name, title: title, metrics: pairMetrics, rows: []row{s.row(ours, library()), s.row("bsm/redislock", bsm)}}
	}
	// The guard keeps new servers from voting for one TTL, so that is short here.
	const guardTTL = 2 * time.Second
	short, timeout := redlock.WithTTL(guardTTL), redlock.WithNodeTimeout(ttl/20)
	extras := func(name, title string, s scenario) load {
		return load{name: name, title: title, metrics: pairMetrics, rows: []row{
			s.row(ours, library(short, timeout)),
			s.row("redlock, restart guard", library(short, timeout, redlock.WithRestartGuard(guardTTL))),
			s.row("redlock, Fence", fenced(short, timeout)),
		}}
	}
	return []load{
		single("single-one", "One node, one caller", throughput(1, 1)),
		single("single-many", "One node, 256 callers", throughput(256, 1)),
		extras("extras-one", "Restart guard and Fence, one caller", throughput(1, nodes)),
		extras("extras-many", "Restart guard and Fence, 256 callers", throughput(256, nodes)),
	}
}

func waitingLoads() []load {
	const hasty, patient = "redlock, 500 ms deadlines", "redlock, no deadlines"
	metrics := []metric{busy, holdRate, leastShare, waitP99}
	faulty := func(name, title string, c contention) load {
		return load{
			name: name, title: title, stretch: 6, metrics: metrics, rows: versus(c.run, forFaults),
			targets: []target{value(busy, ours).must(atLeast, 60)},
		}
	}
	overload := func(deadline time.Duration) scenario {
		return contention{callers: 50, rtt: 4 * time.Millisecond, deadline: deadline}.run
	}
	return []load{{
		name: "handover", title: "One waiter in another client", stretch: 2, lowIsGood: true, chart: handoverMedian,
		metrics: []metric{handoverMedian, handoverP99, commandRate},
		rows:    versus(handover, forWaits),
		targets: []target{ratio(handoverMedian, theirs, ours).must(atLeast, 30)},
	}, {
		name: "contend", title: "8 clients × 4 callers on one lock", stretch: 6, chart: waitP99,
		metrics: append(metrics, commandRate),
		rows:    versus(contention{callers: 4}.run, forWaits),
		targets: []target{
			value(busy, ours).must(atLeast, 80),
			value(leastShare, ours).must(atLeast, 0.9),
			ratio(waitP99, ours, theirs).must(atMost, 0.2),
		},
	},
		faulty("contend-frozen", "8 × 4 callers, a node frozen", contention{callers: 4, fault: freezeOne}),
		faulty("contend-dead", "8 × 4 callers, a node dead and a waiter cut off", contention{callers: 4, fault: killOneAndCutOff}),
		{
			name: "deadlines", title: "400 waiters, 4 ms round trips", stretch: 2, metrics: []metric{holdRate, busy, expiredRate},
			rows:    []row{overload(500*time.Millisecond).row(hasty, library()), overload(0).row(patient, library())},
			targets: []target{ratio(holdRate, hasty, patient).must(atLeast, 0.8)},
		},
	}
}

func scaleLoads() []load {
	const (
		oneWaiter, someWaiters, manyWaiters = "redlock, 1 waiter", "redlock, 1,000 waiters", "redlock, 10,000 waiters"
		idle, manyNames                     = "redlock, idle", "redlock, 5,000 names"
		someLocks, manyLocks                = "redlock, 1,000 locks", "redlock, 10,000 locks"
	)
	return []load{{
		name: "crowd", title: "Waiters on one name in one client", stretch: 2, metrics: []metric{commandRate, perWaiter},
		rows: []row{plain(manyWaiters, crowd(10_000)), plain(someWaiters, crowd(1000)), plain(oneWaiter, crowd(1))},
		targets: []target{
			ratio(commandRate, manyWaiters, oneWaiter).must(atMost, 1.5),
			ratio(perWaiter, manyWaiters, someWaiters).must(atMost, 1.5),
		},
	}, {
		name: "names", title: "A free lock beside names with a waiter each", stretch: 3, metrics: []metric{lockMedian, lockP99, perWaiter},
		rows:    []row{plain(manyNames, bystander(5000)), plain(idle, bystander(0))},
		targets: []target{ratio(lockMedian, manyNames, idle).must(atMost, 2)},
	}, {
		name: "keepalive", title: "Locks kept alive", stretch: 18, once: true, metrics: []metric{perLock, lost, commandRate, routinesLeft, retired},
		rows: []row{plain(manyLocks, keptAlive(10_000)), plain(someLocks, keptAlive(1000))},
		targets: []target{
			value(lost, manyLocks).must(atMost, 0),
			ratio(perLock, manyLocks, someLocks).must(atMost, 1.5),
			value(routinesLeft, manyLocks).must(atMost, 0),
		},
	}}
}
