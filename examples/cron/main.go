// Cron runs a short job once per tick on three replicas whose timers differ.
//
// A plain lock would not do: the first replica is done before the second one's
// timer fires. WithMinHold keeps the lock taken until all have had their turn.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

const (
	replicas = 3
	ticks    = 2
	skew     = 200 * time.Millisecond // from one replica's timer to the next
	minHold  = 2 * time.Second        // above the widest skew, and below the period less that skew
	period   = 3 * time.Second
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	nodes, err := redlocktest.Start(5)
	if err != nil {
		return err
	}
	defer nodes.Close()

	var runs [ticks]atomic.Int64
	errs := make([]error, replicas)
	start := time.Now()
	var wg sync.WaitGroup
	for id := range replicas {
		locks, err := redlock.New(nodes.Clients(), redlock.WithNodeTimeout(2*time.Second))
		if err != nil {
			return err
		}
		defer locks.Close()
		mu := locks.NewMutex("cron:invoices", redlock.WithMinHold(minHold))
		wg.Go(func() {
			for tick := range ticks {
				time.Sleep(time.Until(start.Add(time.Duration(tick)*period + time.Duration(id)*skew)))
				ran, err := once(ctx, mu, func(context.Context) { runs[tick].Add(1) })
				fmt.Printf("tick %d, replica %d: ran the job: %v\n", tick+1, id+1, ran)
				errs[id] = errors.Join(errs[id], err)
			}
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}

	for tick := range ticks {
		if n := runs[tick].Load(); n != 1 {
			return fmt.Errorf("the job ran %d times in tick %d", n, tick+1)
		}
	}
	fmt.Println("the job ran once per tick")
	return nil
}

// once runs job, unless another replica has taken this tick.
func once(ctx context.Context, mu *redlock.Mutex, job func(context.Context)) (ran bool, err error) {
	switch err := mu.TryLock(ctx); {
	case errors.Is(err, redlock.ErrTaken):
		return false, nil
	case err != nil:
		return false, err // an outage: perhaps no replica ran it
	}
	defer func() { err = mu.Unlock(ctx) }() // does not wait for the minimum hold
	job(mu.KeepAlive(ctx))
	return true, nil
}
