package main

import (
	"runtime"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/testenv"
)

const (
	healthyRate  metric = "healthy pairs/s"
	ofHealthy    metric = "frozen ÷ healthy"
	moreRoutines metric = "more goroutines"
	heapGrowth   metric = "heap growth, kB"
	recovery     metric = "calls work again after, s"
	heapPeak     metric = "peak heap, MiB"
	heapTrend    metric = "heap, second half ÷ first"
	heapIdle     metric = "idle heap, MiB"
	cpuIdle      metric = "idle CPU, % of a core"
)

// outageLoads have nodes or connections that fail.
func outageLoads() []load {
	hasty := tuning{failFast: true, contextTimeout: true}
	hastyTry := tuning{failFast: true, contextTimeout: true, oneTry: true}
	forgetful, slow := scenario(forgetConnections), scenario(slowPair)
	return []load{{
		name: "frozen", title: "Two nodes frozen, 16 callers", stretch: 4,
		about: "The callers run pairs on healthy nodes, and then while two are stopped with SIGSTOP. Goroutines are counted " +
			"before the freeze and at its end. The heap is weighed after a third of it and at its end.",
		metrics: []metric{pairRate, healthyRate, ofHealthy, moreRoutines, heapGrowth}, summary: []metric{pairRate}, chart: pairRate,
		rows: scenario(frozenPair).versus(hasty),
		targets: []target{
			value(ofHealthy, ours).must(atLeast, 0.8),
			value(moreRoutines, ours).must(below, 100),
			value(heapGrowth, ours).must(below, 256),
		},
	}, {
		name: "forgotten", title: "A firewall forgets all connections", once: 12 * time.Second,
		about: "Open connections fall silent and new ones work. One client keeps 100 holds, and 16 callers of another try free locks. " +
			"Calls work again after the last pair that failed or took over 500 ms; the round's length is the most that this can show.",
		metrics: []metric{recovery, lost}, summary: []metric{recovery},
		rows:    []row{forgetful.row(ours, libraryWith((*redlock.Mutex).TryLock)), forgetful.redsync(tuned, hastyTry)},
		targets: []target{value(lost, ours).must(atMost, 0), value(recovery, ours).must(atMost, 1.5).aimAt(0.7)},
	}, {
		name: "slow", title: "Two nodes slower than the load, 256 callers", once: 20 * time.Second,
		about: "The links to two nodes carry 200 kB/s. The heap is the live heap's peak, less what it was before the round. " +
			"One that grows steadily is twice as large in the second half.",
		metrics: []metric{heapPeak, heapTrend, pairRate},
		rows:    []row{slow.row(ours, library()), slow.redsync(tuned, hasty)},
		targets: []target{value(heapTrend, ours).must(atMost, 1.25), value(heapPeak, ours).must(below, noFloor).aimAt(50)},
	}, {
		name: "dead", title: "Two nodes die under 100,000 holds", once: 15 * time.Second,
		about:   "The nodes stay dead and the holds are released. Heap and CPU time are measured 12 s later, when every TTL has passed.",
		metrics: []metric{heapIdle, cpuIdle},
		rows:    []row{plain(ours, deadPair)},
		targets: []target{value(heapIdle, ours).must(below, 20), value(cpuIdle, ours).must(below, 3), failedCalls(ours).must(atMost, 0)},
	}}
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

// forgetConnections times how long calls are disturbed once all open connections fall
// silent. The holder is another client, or the callers would meet the dead connections
// before its renewals do.
func forgetConnections(t *trial, c contender) {
	addrs := t.linked(0)
	lock, holder := t.open(c, addrs), t.open(c, addrs)
	t.fillPools(lock, holder)
	kept := t.keep(holder, 100)
	t.warmUp()

	t.eachLink((*testenv.Link).Forget)
	round := &span{time.Now(), time.Now().Add(t.window)}
	disturbed := []float64{0}
	for range 16 {
		t.callers.Go(func() {
			for t.sleep(10*time.Millisecond) && round.open() {
				start := time.Now()
				err := pair(t.ctx, lock)
				if err != nil && round.open() || round.overlap(start) > ttl/20 {
					t.record(&disturbed, round.overlap(round.from))
				}
			}
		})
	}
	t.sleep(t.window)
	t.eachLink((*testenv.Link).Cut) // ends the reads that still hang, since go-redis ignores their contexts
	t.eachLink((*testenv.Link).Heal)
	t.release(kept)
	t.stop()
	t.values[recovery] = quantile(disturbed, 1) / 1000
}

// fillPools makes calls overlap on slow links, so that the clients open as many
// connections as they would in a busy moment.
func (t *trial) fillPools(clients ...locker) {
	t.eachLink(func(l *testenv.Link) { l.Delay(30*time.Millisecond, 0) })
	t.each(100, func(i int) {
		t.sleep(time.Duration(i) * 5 * time.Millisecond)
		t.ok(pair(t.ctx, clients[i%len(clients)]))
	})
	t.eachLink((*testenv.Link).Heal)
}

// slowPair watches the heap while two nodes get only a part of what the callers send.
func slowPair(t *trial, c contender) {
	addrs := t.addrs()
	addrs[0], addrs[1] = t.link(addrs[0]).Addr, t.link(addrs[1]).Addr
	before, _ := memory()
	lock := t.open(c, addrs)
	t.limitLinks(narrowLink)
	defer t.eachLink((*testenv.Link).Heal)

	pairs := t.startPairs(lock, 256)
	from, start := pairs(), time.Now()
	first, second := t.peakHeap(t.window/2)-before, t.peakHeap(t.window/2)-before
	t.values[pairRate] = float64(pairs()-from) / time.Since(start).Seconds()
	t.values[heapPeak], t.values[heapTrend] = max(first, second)/mebibyte, second/first
}

// deadPair measures what an idle client still spends on the releases that two dead nodes never took.
func deadPair(t *trial) {
	before, _ := memory()
	kept := t.keep(t.open(library(), t.addrs()), t.shrink(100_000))
	t.kill(0)
	t.kill(1)
	t.release(kept)
	t.sleep(t.window * 4 / 5)
	t.values[cpuIdle] = 100 * t.rate(t.window/5, t.cpuTime) / float64(time.Second)
	after, _ := memory()
	t.values[heapIdle] = (after - before) / mebibyte
}
