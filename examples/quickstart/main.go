// Quickstart has several workers guard a counter with one lock while a node dies.
//
// It runs on in-memory nodes. To use real ones, which it never stops, list them:
//
//	REDLOCK_NODES=host1:6379,host2:6379,rediss://:password@host3:6380
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

const (
	lockName = "redlock-quickstart"
	workers  = 4
	rounds   = 25
	want     = workers * rounds
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	clients, err := parseNodes(os.Getenv("REDLOCK_NODES"))
	if err != nil {
		return err
	}
	midway := func() {}
	if clients == nil {
		nodes, err := redlocktest.Start(5)
		if err != nil {
			return err
		}
		defer nodes.Close()
		clients = nodes.Clients()
		midway = func() {
			nodes.Node(0).Stop()
			fmt.Println("halfway: a node died, and the other four carry on")
		}
		fmt.Println("using 5 in-memory nodes")
	} else {
		fmt.Printf("using %d nodes from REDLOCK_NODES\n", len(clients))
		if err := probe(clients); err != nil {
			return err
		}
	}

	// Read, pause, write: unless the lock excludes the others, updates get lost.
	var counter atomic.Int64
	increment := func(ctx context.Context) error {
		n := counter.Load() + 1
		time.Sleep(2 * time.Millisecond)
		if ctx.Err() != nil { // the lock was lost, or time is up
			return context.Cause(ctx)
		}
		counter.Store(n)
		if n == want/2 {
			midway()
		}
		return nil
	}

	fmt.Printf("%d workers each add 1 to a counter, %d times\n", workers, rounds)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for i := range workers {
		wg.Go(func() { errs[i] = work(ctx, clients, increment) })
	}
	wg.Wait()
	if err := cmp.Or(errs...); err != nil {
		return err
	}

	fmt.Printf("counter is %d, want %d\n", counter.Load(), want)
	if counter.Load() != want {
		return errors.New("updates were lost: the lock had two holders")
	}
	return nil
}

// work stands for one process, so it has a Redlock of its own.
func work(ctx context.Context, clients []*redis.Client, job func(context.Context) error) error {
	locks, err := redlock.New(clients)
	if err != nil {
		return err
	}
	defer locks.Close()

	mu := locks.NewMutex(lockName)
	for range rounds {
		// Do waits for the lock, renews it while job runs, and releases it.
		if err := mu.Do(ctx, job); err != nil {
			return err
		}
	}
	return nil
}

// probe fails quickly if no majority answers. Do would keep trying for 10 s.
func probe(clients []*redis.Client) error {
	locks, err := redlock.New(clients, redlock.WithNodeTimeout(2*time.Second))
	if err != nil {
		return fmt.Errorf("REDLOCK_NODES: %w", err)
	}
	defer locks.Close()
	if _, err := locks.Inspect(context.Background(), lockName); err != nil {
		return fmt.Errorf("cannot use a majority of REDLOCK_NODES: %w", err)
	}
	return nil
}
