package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"

	"github.com/redlock/redlock/internal/test/testenv"
)

const (
	overlaps      metric = "overlaps"
	jobsLost      metric = "jobs lost"
	olderOverlaps metric = "overlaps of older jobs"
	olderLost     metric = "older jobs lost"

	// Several masters fail over side by side, since each failover takes seconds.
	masters, failoversEach = 25, 4
	// A replica is this old when it is promoted, and the jobs go on for this long afterwards.
	// Both outlast the restart guard's wait, so a replica is never held back for its uptime.
	pastTheGuard = jobTTL + 3*time.Second
)

func failoverLoads() []load {
	rowOf := func(name string, open jobLibrary) row {
		r := plain(name, func(t *trial) { failovers(t, open, name != ours) })
		r.peer = name != ours
		return r
	}
	return []load{{
		name: "failover", title: fmt.Sprint("One master and its replica, ", masters*failoversEach, " failovers that lose a lock"), once: pastTheGuard,
		about: fmt.Sprintf("The replica stops following, a job takes its lock, and within a third of the TTL the master dies and its address moves to the replica. "+
			"That is the worst case, so an older job, whose lock the replica has, runs beside it. Each job has a waiting rival in another client, "+
			"and goes on for the round's length after the failover. An overlap is a rival that starts before the job has been told to stop. "+
			"All have a TTL of %v and renew after a third of it, and a peer's job stops when a renewal fails. %d pairs of servers run side by side.", jobTTL, masters),
		metrics: []metric{overlaps, jobsLost, olderOverlaps, olderLost}, summary: []metric{overlaps, jobsLost},
		rows: []row{
			rowOf(ours, redlockJobs), rowOf(theirs, redsyncJobs()),
			rowOf("redsync, SetNXOnExtend", redsyncJobs(redsync.WithSetNXOnExtend())), rowOf(redisLock, bsmJobs),
		},
		targets: []target{value(jobsLost, ours).must(atMost, 0), value(olderLost, ours).must(atMost, 0)},
	}}
}

// failovers ends the run if this library overlaps. A peer's overlaps are only counted.
func failovers(t *trial, open jobLibrary, peer bool) {
	t.values = map[metric]float64{overlaps: 0, jobsLost: 0, olderOverlaps: 0, olderLost: 0}
	count, each := masters, failoversEach
	if t.quick {
		count, each = 1, 1
	}
	for range count {
		servers, err := testenv.StartPair()
		t.must(err)
		t.cleanup(servers.Close)
		link, err := servers.StartLink()
		t.must(err)
		holder, rival := open(t, link.Addr), open(t, link.Addr)
		t.callers.Go(func() {
			for range each {
				t.failOver(servers, holder, rival)
			}
		})
	}
	t.callers.Wait()
	if n := t.values[overlaps] + t.values[olderOverlaps]; n > 0 && !peer {
		t.abort(fmt.Errorf("%w: %v overlaps in %d failovers", errTwoHolders, n, count*each))
	}
}

func (t *trial) failOver(servers *testenv.Pair, holder, rival jobRunner) {
	t.must(servers.Sync(t.ctx, t.shorten(pastTheGuard)))
	older := t.startJob(holder, rival)
	t.must(servers.Sync(t.ctx, 0))
	t.must(servers.Detach())
	newer := t.startJob(holder, rival)
	t.sleep(rand.N(t.shorten(jobTTL / 3)))
	t.must(servers.FailOver())
	t.sleep(t.window)
	t.finish(newer, overlaps, jobsLost)
	t.finish(older, olderOverlaps, olderLost)
}

// contestedJob is a running job, and a rival that waits for its lock.
type contestedJob struct {
	job        context.Context // ends when the job is told to stop, or has finished
	finish     context.CancelFunc
	both       sync.WaitGroup
	overlapped bool
}

func (t *trial) startJob(holder, rival jobRunner) *contestedJob {
	name, started := freshName(), make(chan struct{})
	c := new(contestedJob)
	c.both.Add(2)
	t.callers.Go(func() {
		defer c.both.Done()
		t.runJob(holder, name, func(ctx context.Context) {
			c.job, c.finish = context.WithCancel(ctx)
			close(started)
			<-c.job.Done()
		})
	})
	select {
	case <-started:
	case <-t.ctx.Done():
		t.must(context.Cause(t.ctx))
	}
	t.callers.Go(func() {
		defer c.both.Done()
		t.runJob(rival, name, func(context.Context) {
			c.overlapped = c.job.Err() == nil
			<-c.job.Done() // A rival that left at once would let the job take its lock back unawares.
		})
	})
	return c
}

// runJob asks for the lock until work has run once. A rival that never got in would
// overlap with nobody, so that ends the run.
func (t *trial) runJob(run jobRunner, name string, work func(context.Context)) {
	var err error
	ran := waitFor(t.ctx, setupLimit, func() (ran bool) {
		ctx, cancel := context.WithTimeout(t.ctx, setupLimit)
		defer cancel()
		err = run(ctx, name, func(job context.Context) {
			ran = true
			work(job)
		})
		return ran
	})
	if !ran {
		t.abort(errors.Join(errors.New("a job never got its lock"), err))
	}
}

// finish ends the job, waits until the rival has had its turn, and counts what went wrong.
func (t *trial) finish(c *contestedJob, overlaps, lost metric) {
	stopped := !t.ok(context.Cause(c.job))
	c.finish()
	c.both.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	if stopped {
		t.values[lost]++
	}
	if c.overlapped {
		t.values[overlaps]++
	}
}
