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
	pairRate     metric = "pairs/s"
	allocations  metric = "allocs/pair"
	allocated    metric = "B/pair"
	lockMedian   metric = "median Lock, ms"
	lockP99      metric = "p99 Lock, ms"
	healthyRate  metric = "healthy pairs/s"
	ofHealthy    metric = "frozen ÷ healthy"
	moreRoutines metric = "more goroutines"
	heapGrowth   metric = "heap growth, kB"
)

// scenario measures one contender for one round.
type scenario func(*trial, contender)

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
	waitFor(t.ctx, t.window, func() bool { return pairs.Load() >= int64(callers) })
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

// frozenPair freezes two nodes under 16 callers. It weighs the heap after a third
// of the freeze, which by default is past the node timeout, and at its end.
func frozenPair(t *trial, c contender) {
	pairs := t.startPairs(t.open(c, t.addrs()), 16)
	t.warmUp()
	healthy := t.rate(t.window/3, pairs)
	goroutines := runtime.NumGoroutine()

	t.servers[0].Freeze()
	t.servers[1].Freeze()
	first := t.rate(t.window/3, pairs)
	early, _ := memory()
	rest := t.rate(t.window*2/3, pairs)
	t.values[moreRoutines] = float64(runtime.NumGoroutine() - goroutines)
	late, _ := memory()

	t.values[pairRate], t.values[healthyRate] = (first+2*rest)/3, healthy
	t.values[ofHealthy] = t.values[pairRate] / healthy
	t.values[heapGrowth] = (late - early) / 1000
}

func farNodes(t *trial, c contender) {
	const rtt = 20 * time.Millisecond
	t.measureLatency(t.open(c, t.distant(rtt)), 8, 2*rtt)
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
