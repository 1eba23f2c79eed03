package main

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
)

const (
	perWaiter    metric = "B/waiter"
	perLock      metric = "B/lock"
	lost         metric = "lost"
	routinesLeft metric = "goroutines left"
	retired      metric = "gone after, ms"
)

// park has perName goroutines wait on each of so many names, which a foreign
// holder keeps for good. It returns the memory per waiter.
func (t *trial) park(lock locker, names, perName int) float64 {
	keys := make([]string, names)
	for i := range keys {
		keys[i] = freshName()
	}
	for _, c := range t.admins {
		pipe := c.Pipeline()
		for _, key := range keys {
			pipe.Set(t.ctx, key, "foreign", time.Hour)
		}
		_, err := pipe.Exec(t.ctx)
		t.must(err)
	}

	heap, stacks := memory()
	var started sync.WaitGroup
	started.Add(names * perName)
	for i := range names * perName {
		t.callers.Go(func() {
			started.Done()
			if _, err := lock(t.ctx, keys[i%names]); t.acquired(err) {
				t.abort(errTwoHolders)
			}
		})
	}
	started.Wait()
	queued := func() bool { return t.admins[0].DBSize(t.ctx).Val() >= int64(2*names) } // a lock and a queue each
	if !waitFor(t.ctx, setupLimit, queued) {
		t.must(errors.New("the waiters did not queue"))
	}
	t.warmUp()
	return growthSince(heap, stacks) / float64(names*perName)
}

func growthSince(heap, stacks float64) float64 {
	heapNow, stacksNow := memory()
	return heapNow - heap + stacksNow - stacks
}

// crowd has goroutines of one client wait for one name.
func crowd(waiters int) func(*trial) {
	return func(t *trial) {
		each := t.park(t.open(library(), t.addrs()), 1, waiters)
		if waiters > 1 { // for one, it would be the cost of the subscriptions
			t.values[perWaiter] = each
		}
		t.values[commandRate] = t.rate(t.window, t.commands())
	}
}

// bystander times a free lock in a client that has a waiter on each of so many names.
func bystander(names int) func(*trial) {
	return func(t *trial) {
		lock := t.open(library(), t.addrs())
		if names > 0 {
			t.values[perWaiter] = t.park(lock, names, 1)
		}
		t.measureLatency(lock, 1, 2*time.Millisecond)
	}
}

// keptAlive holds locks for the round. Only one that outlasts the TTL shows that they are renewed.
func keptAlive(locks int) func(*trial) {
	return func(t *trial) {
		r := t.redlock(t.addrs())
		mutexes, jobs := make([]*redlock.Mutex, locks), make([]context.Context, locks)
		goroutines := runtime.NumGoroutine()
		quiet := func() bool { return runtime.NumGoroutine() <= goroutines }
		// Connections are opened first, so that their buffers do not count as the locks'.
		t.each(1000, func(int) { t.ok(pair(t.ctx, redlockLocker(r))) })
		waitFor(t.ctx, 3*time.Second, quiet)
		heap, stacks := memory()

		t.each(locks, func(i int) {
			if m := r.NewMutex(freshName()); t.acquired(m.Lock(t.ctx)) {
				mutexes[i], jobs[i] = m, m.KeepAlive(t.ctx)
			}
		})
		t.values[commandRate] = t.rate(t.window, t.commands())
		t.values[perLock] = growthSince(heap, stacks) / float64(locks)

		var losses atomic.Int64
		t.each(locks, func(i int) {
			if mutexes[i] == nil {
				return
			}
			err := errors.Join(context.Cause(jobs[i]), mutexes[i].Unlock(t.ctx))
			if !t.ok(err) && errors.Is(err, redlock.ErrLost) {
				losses.Add(1)
			}
		})
		if t.window > ttl {
			t.values[lost] = float64(losses.Load())
		}
		start := time.Now()
		if waitFor(t.ctx, 3*time.Second, quiet) {
			t.values[retired] = time.Since(start).Seconds() * 1000
		}
		t.values[routinesLeft] = float64(max(0, runtime.NumGoroutine()-goroutines))
	}
}

// each calls fn for 0 to n-1 from a few goroutines, and waits for them.
func (t *trial) each(n int, fn func(int)) {
	const workers = 32
	var all sync.WaitGroup
	for w := range workers {
		all.Go(func() {
			for i := w; i < n && t.running(); i += workers {
				fn(i)
			}
		})
	}
	all.Wait()
}
