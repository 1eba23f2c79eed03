package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

const (
	handoverMedian metric = "median hand-over, ms"
	handoverP99    metric = "p99 hand-over, ms"
	commandRate    metric = "commands/s"
	busy           metric = "busy, %"
	holdRate       metric = "holds/s"
	leastShare     metric = "least share"
	waitP99        metric = "p99 wait, ms"
	expiredRate    metric = "deadlines passed/s"
)

// handover times from the start of one client's Unlock to the return of another's
// Lock. Eight names run side by side, for enough samples.
func handover(t *trial, c contender) {
	holder, waiter := t.open(c, t.addrs()), t.open(c, t.addrs())
	var times []float64
	for range 8 {
		t.callers.Go(func() {
			for t.running() {
				t.handOver(holder, waiter, &times)
			}
		})
	}
	t.values[commandRate] = t.rate(t.window, t.commands())
	t.stop()
	t.values[handoverMedian], t.values[handoverP99] = quantile(times, 0.5), quantile(times, 0.99)
}

// handOver outlasts the trial if need be, so that slow hand-overs count too.
func (t *trial) handOver(holder, waiter locker, times *[]float64) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*ttl)
	defer cancel()
	name := freshName()
	first, err := holder(ctx, name)
	if !t.ok(err) {
		return
	}
	var released atomic.Pointer[time.Time]
	t.callers.Go(func() {
		// Random, so that the release falls anywhere between a waiter's polls.
		time.Sleep(50*time.Millisecond + rand.N(250*time.Millisecond))
		released.Store(new(time.Now()))
		t.ok(first.Unlock(context.Background()))
	})
	second, err := waiter(ctx, name)
	if !t.ok(err) {
		return
	}
	if at := released.Load(); at != nil {
		t.record(times, time.Since(*at))
	} else {
		t.abort(errTwoHolders)
	}
	t.ok(second.Unlock(ctx))
}

// contention is eight clients whose callers all want one lock, for 5 ms at a time.
type contention struct {
	callers  int // in each client
	rtt      time.Duration
	deadline time.Duration // of each Lock; 0 for none
	fault    func(*trial, contender, string)
}

// span is the measured part of a trial.
type span struct{ from, to time.Time }

// overlap returns how much of the time from start until now lies in s.
func (s span) overlap(start time.Time) time.Duration {
	return max(0, min(time.Since(s.from), s.to.Sub(s.from))-max(start.Sub(s.from), 0))
}

func (s span) open() bool { now := time.Now(); return now.After(s.from) && now.Before(s.to) }

func (c contention) run(t *trial, who contender) {
	name, addrs := freshName(), t.distant(c.rtt)
	clients := make([]locker, 8)
	for i := range clients {
		clients[i] = t.open(who, addrs)
	}
	if c.fault != nil {
		c.fault(t, who, name)
	}
	from := time.Now().Add(t.window/8 + c.deadline)
	measured := span{from, from.Add(t.window)}

	var (
		guarded           section
		occupied, expired atomic.Int64
		waits             []float64
		holds             = make([]int, len(clients)*c.callers)
	)
	for i := range holds {
		t.callers.Go(func() {
			for t.running() {
				start := time.Now()
				h, late, err := c.lock(t.ctx, clients[i%len(clients)], name)
				// A wait that failed or that the end cut short counts, or starvation would not show.
				if start.Before(measured.to) && time.Now().After(measured.from) {
					t.record(&waits, min(time.Since(start), measured.to.Sub(start)))
				}
				if late && measured.open() {
					expired.Add(1)
				}
				if late || !t.acquired(err) {
					continue
				}
				if measured.open() {
					holds[i]++
				}
				start = time.Now()
				t.abort(guarded.occupy(5 * time.Millisecond))
				occupied.Add(int64(measured.overlap(start)))
				t.ok(h.Unlock(context.Background()))
			}
		})
	}
	t.sleep(time.Until(measured.from))
	if c.fault == nil { // else not every server can be asked
		t.values[commandRate] = t.rate(t.window, t.commands())
	}
	t.sleep(time.Until(measured.to))
	t.stop()

	var total float64
	for _, n := range holds {
		total += float64(n)
	}
	t.values[busy] = 100 * float64(occupied.Load()) / float64(t.window)
	t.values[holdRate] = total / t.window.Seconds()
	t.values[leastShare] = float64(slices.Min(holds)*len(holds)) / total
	t.values[waitP99] = quantile(waits, 0.99)
	t.values[expiredRate] = float64(expired.Load()) / t.window.Seconds()
}

// lock also reports whether the call failed because its own deadline passed.
func (c contention) lock(ctx context.Context, lock locker, name string) (h held, late bool, err error) {
	if c.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.deadline)
		defer cancel()
	}
	h, err = lock(ctx, name)
	return h, err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded), err
}

func freezeOne(t *trial, _ contender, _ string) { t.servers[0].Freeze() }

// killOneAndCutOff kills a node, and adds a waiter that reaches only two of the
// others. Its calls must fail, so they are not counted.
func killOneAndCutOff(t *trial, c contender, name string) {
	addrs := t.addrs()
	a, b := t.link(addrs[1]), t.link(addrs[2])
	addrs[1], addrs[2] = a.Addr, b.Addr
	lock := t.open(c, addrs)
	a.Cut()
	b.Cut()
	t.servers[0].Kill()
	t.cleanup(func() { t.abort(t.servers[0].Restart()) })
	t.callers.Go(func() {
		for t.running() {
			if _, err := lock(t.ctx, name); err == nil {
				t.abort(errors.New("a client that reaches two nodes got the lock"))
			}
		}
	})
}
