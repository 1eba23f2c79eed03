package main

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	pairRate    metric = "pairs/s"
	allocations metric = "allocs/pair"
	allocated   metric = "B/pair"
	lockMedian  metric = "median Lock, ms"
	lockP99     metric = "p99 Lock, ms"
)

var pairMetrics = []metric{pairRate, allocations, allocated}

// speedLoads take free locks on healthy nodes.
func speedLoads() []load {
	const (
		at256   = "redlock, 256 callers"
		limited = "redlock, smallest ACL"
		about   = "Callers of one client run pairs without a pause, each on a new name. Allocations are those of the whole process."
	)
	one, many, flood := throughput(1, nodes), throughput(256, nodes), throughput(2560, nodes)
	single := func(name, title string, s scenario) load {
		return load{
			name: name, title: title, about: about, metrics: pairMetrics, summary: []metric{pairRate},
			rows: []row{s.row(ours, library()), s.bsm(redisLock, tuning{})},
		}
	}
	return []load{{
		name: "one", title: "One caller", about: about,
		metrics: pairMetrics, summary: []metric{pairRate, allocated}, chart: pairRate,
		rows: append(one.versus(tuning{failFast: true}), plain(sockets, bare(1))),
		targets: []target{
			ratio(pairRate, ours, theirs).must(atLeast, 1.2).aimAt(1.5),
			ratio(pairRate, ours, tuned).must(atLeast, 0.85).aimAt(1.1),
		},
	}, {
		name: "many", title: "256 callers", about: about,
		metrics: pairMetrics, summary: []metric{pairRate}, chart: pairRate,
		rows: []row{
			many.row(ours, library()),
			many.row(limited, smallestUser),
			many.redsync(theirs, tuning{}),
			many.redsync(tuned, tuning{failFast: true}, tuning{pool: 64}),
			many.redsync(pipelined, tuning{autoPipeline: true}, tuning{autoPipeline: true, failFast: true}),
			plain(sockets, bare(256)),
		},
		targets: []target{
			ratio(pairRate, ours, tuned).must(atLeast, 6).aimAt(10),
			ratio(pairRate, ours, pipelined).must(atLeast, 2.3).aimAt(3),
			ratio(pairRate, limited, pipelined).must(atLeast, 1.9).aimAt(2.2),
			ratio(allocations, ours, theirs).must(below, 1).aimAt(0.5),
			ratio(allocated, ours, theirs).must(below, 1).aimAt(0.5),
			value(allocated, ours).must(atMost, 4500).aimAt(3000),
		},
	}, {
		name: "flood", title: "2,560 callers", about: about, stretch: 2, metrics: pairMetrics,
		rows:    []row{flood.row(ours, library()), many.row(at256, library()), flood.redsync(pipelined, tuning{autoPipeline: true})},
		targets: []target{ratio(pairRate, ours, at256).must(atLeast, 0.8), failedCalls(ours).must(atMost, 0)},
	}, {
		name: "spin", title: "One caller beside four goroutines that spin", stretch: 3, metrics: []metric{pairRate},
		about: "The spinning goroutines keep every core busy, so each switch between goroutines waits for the scheduler.",
		rows:  scenario(besideSpinners).versus(),
	}, {
		name: "far", title: "Nodes 20 ms away, 8 callers",
		about:   "A proxy before each node adds the delay. Callers pause for up to 40 ms at random between pairs.",
		metrics: []metric{lockMedian, lockP99}, summary: []metric{lockMedian}, chart: lockMedian,
		rows:    scenario(farNodes).versus(),
		targets: []target{ratio(lockMedian, ours, theirs).must(atMost, 1.15)},
	},
		single("single-one", "One node, one caller", throughput(1, 1)),
		single("single-many", "One node, 256 callers", throughput(256, 1)),
	}
}

// startPairs has callers lock and unlock without a pause, and returns their count
// of pairs. Each pair has a new name, so that no key left by the last is in its way.
func (t *trial) startPairs(lock locker, callers int) func() int64 {
	var pairs atomic.Int64
	for range callers {
		t.callers.Go(func() {
			ctx, cancel := context.WithCancel(t.ctx) // a shared one would be contended
			defer cancel()
			for ctx.Err() == nil {
				if h, err := lock(ctx, freshName()); t.acquired(err) && t.ok(h.Unlock(context.Background())) {
					pairs.Add(1)
				}
			}
		})
	}
	// The first pairs pay for the connections. An overloaded contender may never get that far.
	waitFor(t.ctx, min(t.window, 2*time.Second), func() bool { return pairs.Load() >= int64(callers) })
	return pairs.Load
}

func (t *trial) measurePairs(pairs func() int64) {
	t.warmUp()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	from := pairs()
	t.values[pairRate] = t.rate(t.window, pairs)
	runtime.ReadMemStats(&after)
	if n := float64(pairs() - from); n > 0 {
		t.values[allocations] = float64(after.Mallocs-before.Mallocs) / n
		t.values[allocated] = float64(after.TotalAlloc-before.TotalAlloc) / n
	}
}

func throughput(callers, nodes int) scenario {
	return func(t *trial, c contender) {
		t.measurePairs(t.startPairs(t.open(c, t.addrs()[:nodes]), callers))
	}
}

// besideSpinners runs one caller beside four goroutines that never block.
func besideSpinners(t *trial, c contender) {
	lock := t.open(c, t.addrs())
	var stop atomic.Bool
	defer stop.Store(true)
	for range 4 {
		t.callers.Go(func() {
			for !stop.Load() {
				continue
			}
		})
	}
	t.measurePairs(t.startPairs(lock, 1))
}

func farNodes(t *trial, c contender) {
	const rtt = 20 * time.Millisecond
	t.measureLatency(t.open(c, t.linked(rtt)), 8, 2*rtt)
}

// measureLatency times Lock for callers that pause at random, up to pause, between pairs.
func (t *trial) measureLatency(lock locker, callers int, pause time.Duration) {
	var times []float64
	var warm atomic.Bool
	var started sync.WaitGroup
	started.Add(callers)
	for range callers {
		t.callers.Go(func() {
			t.ok(pair(context.Background(), lock))
			started.Done()
			for t.sleep(rand.N(pause)) {
				counts, start := warm.Load(), time.Now()
				h, err := lock(context.Background(), freshName())
				if !t.ok(err) {
					continue
				}
				if counts {
					t.record(&times, time.Since(start))
				}
				t.ok(h.Unlock(context.Background()))
			}
		})
	}
	started.Wait()
	t.warmUp()
	warm.Store(true)
	t.sleep(t.window)
	t.stop()
	t.values[lockMedian], t.values[lockP99] = quantile(times, 0.5), quantile(times, 0.99)
}
